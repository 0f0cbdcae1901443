"""Reading rows, staged or stored."""
