"""What would keep an app from running or deploying, and how to fix it."""
