"""Planning, writing and applying migrations. None of it is deployed."""
