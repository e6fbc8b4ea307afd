"""Darknet's own models: a cfg's graph under YOLOv3's head."""
