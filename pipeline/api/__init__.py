"""The Python API: three ways into the one pipeline."""
