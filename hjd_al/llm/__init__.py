"""Local and remote language models, with a cache so that each prompt is sent once."""
