"""What an app's author touches: the App, and what its hooks are given and return."""

from durable.app.app import App, hooks_of

__all__ = ["App", "hooks_of"]
