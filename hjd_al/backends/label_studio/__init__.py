"""Label Studio backend: the private server, the labeling config and the API client."""
