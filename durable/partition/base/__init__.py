"""What every part of the object stands on: its host, alarm, memory and way into D1."""
