"""General-purpose utilities that are independent of the domain model."""
