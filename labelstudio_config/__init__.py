"""Jinja templates of the Label Studio labeling config."""
