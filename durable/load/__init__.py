"""Loading rows into a tenant through the commit path, from files and from plain databases, and writing them out."""
