"""Statistical routines on arrays, without I/O."""
