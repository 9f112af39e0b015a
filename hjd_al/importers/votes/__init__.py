"""Parse files of votes, and merge them with the stored ones."""
