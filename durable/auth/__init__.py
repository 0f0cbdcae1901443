"""Tokens and signed URLs, with no I/O."""
