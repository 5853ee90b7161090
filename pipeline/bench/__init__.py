"""Comparing providers, and finding the limit of one."""
