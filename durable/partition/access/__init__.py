"""What an actor is allowed."""
