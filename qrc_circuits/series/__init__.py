"""Data sets, and reading and dating a user's own series."""
