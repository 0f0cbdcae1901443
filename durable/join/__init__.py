"""Adding the kit to a Worker project that exists."""
