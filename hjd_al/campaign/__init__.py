"""Orchestration of a running campaign: rounds, polling and administrative operations."""
