"""Estimation of each item's MJD from votes, model scores and text features."""
