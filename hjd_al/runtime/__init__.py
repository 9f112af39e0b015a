"""The objects that a command works with: the project's context, and its provider of models."""
