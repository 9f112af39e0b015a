"""A project's output: exports and the report."""
