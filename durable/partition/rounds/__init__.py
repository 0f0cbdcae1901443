"""A sync round: its pushes, and then its pull."""
