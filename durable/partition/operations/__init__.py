"""Commands, queries and watches (REMOTE.md), and commits from the app's own code."""
