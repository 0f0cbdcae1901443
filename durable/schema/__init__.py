"""Declarations, DDL and migration plans, with no I/O."""
