"""The realtime channel (§8), built so that the object can hibernate at any idle moment."""
