"""Checkpoints, and importers for other people's weights. Arrays in, arrays out."""
