"""Selection of the items for the next round."""
