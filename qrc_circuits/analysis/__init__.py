"""Diagnostics of reservoirs and backends."""
