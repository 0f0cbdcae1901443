"""SSP2 bytes to values and back, with no I/O. A "§" cites Syncular's SPEC.md."""
