"""Run large lists of search queries at a provider's real rate limit."""
