"""Filling typed columns from the texts that a folder holds."""
