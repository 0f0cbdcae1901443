"""One TypeScript module for an app, for use with Syncular's client."""
