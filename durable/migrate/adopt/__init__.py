"""Taking over a plain table that an app already has."""
