"""Metrics on arrays of true and found boxes, error analysis, and the report."""
