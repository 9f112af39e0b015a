"""Benchmarks on public data. docs/results.md says where to get it and how to run them."""
