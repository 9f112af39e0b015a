"""Analyses of the stored votes: campaign status, annotator statistics, evaluation, prevalence and planning."""
