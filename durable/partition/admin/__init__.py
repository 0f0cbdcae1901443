"""What an operator can do with one partition. None of it brings a partition into being by looking at it."""
