"""The commands, grouped by topic. Each parses its options, calls `Project` and prints the result."""
