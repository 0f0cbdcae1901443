"""A second simulated world, in which devices edit the rows of one table that merges."""
