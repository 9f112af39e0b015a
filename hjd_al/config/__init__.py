"""User configuration: hjd-al.toml, the prompts, and the paths in a project directory."""
