"""A simulated search provider."""
