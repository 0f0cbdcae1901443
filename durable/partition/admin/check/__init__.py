"""Verifying a partition while it serves."""
