"""Scores and features of items from judges, encoders and imported score sets."""
