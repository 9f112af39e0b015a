"""Predictors, which are trained on the MJDs and predict label distributions for other items."""
