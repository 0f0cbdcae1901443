"""The commit path."""
