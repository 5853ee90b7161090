"""Settings: the file, the checks on options, and the providers and shared state that they name."""
