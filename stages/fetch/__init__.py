"""Sending searches: providers, connections, retries and fallback."""
