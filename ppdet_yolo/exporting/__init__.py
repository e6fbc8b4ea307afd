"""A module for each format, and the check against the source."""
