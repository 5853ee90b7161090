"""Semantic dedup: finding queries that are the same search in other words. Start at `index.py`."""
