"""One update: collect the evidence, estimate the MJDs and retrain the predictor."""
