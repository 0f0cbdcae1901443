"""Exporting, importing and deleting one partition, through a running server's admin API."""
