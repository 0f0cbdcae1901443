"""What roles allow, and what of a row an actor is shown. No I/O."""
