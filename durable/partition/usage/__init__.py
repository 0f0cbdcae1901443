"""How much a partition stores, and how much it may."""
