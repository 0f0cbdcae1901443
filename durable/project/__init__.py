"""An app's folder as the host sees it: its configuration, its tools and what gets deployed."""
