"""The app on local workerd: the miniflare process, and the loader and instruments inside it."""
