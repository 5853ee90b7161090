"""One HTTP layer, for providers and pages alike."""
