"""Local and remote models, whose outputs are cached so that each input is processed once."""
