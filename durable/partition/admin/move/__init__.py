"""Moving a partition to another database while it serves."""
