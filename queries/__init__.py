"""Named SQL analyses and sample query lists."""
