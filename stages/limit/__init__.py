"""Permits: pacing, quota and money."""
