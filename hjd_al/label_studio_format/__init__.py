"""Label Studio's annotation format, as its API and its JSON export both use it."""
