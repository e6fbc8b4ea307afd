"""The reader's ops. Importing this registers them."""

from ppdet_yolo.data.transforms import colour, geometry, labels, mixup, mosaic, pixels, targets

__all__ = ["colour", "geometry", "labels", "mixup", "mosaic", "pixels", "targets"]
