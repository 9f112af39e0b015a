"""Prompt templates for the explainer and the judge."""
