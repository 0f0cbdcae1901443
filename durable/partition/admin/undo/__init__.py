"""Reversing commits with new ones."""
