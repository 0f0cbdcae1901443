"""Declarations and their DDL, with no I/O."""
