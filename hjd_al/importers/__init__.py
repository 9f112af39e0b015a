"""Readers for users' files of items, votes, scores, annotator attributes and reference crowds."""
