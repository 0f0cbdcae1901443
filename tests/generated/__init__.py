"""Apps that Hypothesis makes up, each taken through all that the kit does with a table."""
