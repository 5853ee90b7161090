"""Query lists in, rows out."""
