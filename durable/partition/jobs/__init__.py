"""The work that the alarm runs."""
