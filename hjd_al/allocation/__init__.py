"""Adaptive vote allocation, which `round.top_up = "auto"` turns on."""
