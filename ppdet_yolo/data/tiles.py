"""Square windows on large images: cutting one out, and drawing them for training."""

import math
from typing import Any

import cv2
import numpy as np

from ppdet_yolo.data.dataset import Record, Split
from ppdet_yolo.files import MEGABYTE

USUAL_SIDE = 640  # of the images that detectors are trained on
GREY = 114
_ANYWHERE = 0.15  # the share of crops that ignore the objects, and so show the background
_FEWEST_CROPS = 6  # from an image in an epoch, to be worth its decoding
_POOL_BYTES = 512 * MEGABYTE


def stated_tile(tile: Any, otherwise: int = 0) -> int:
    """A value of the key `tile` as a side, and 0 for whole images."""
    return otherwise if tile in (None, "auto") else int(tile)


def cut_out(pixels: np.ndarray, window: np.ndarray, side: int) -> np.ndarray:
    """A square xyxy window at `side` pixels, and grey where it passes the right or lower border."""
    left, top, right, bottom = window.tolist()
    part = pixels[top:bottom, left:right]
    if right - left != side:
        size = [max(1, round(length * side / (right - left))) for length in part.shape[1::-1]]
        part = cv2.resize(part, size, interpolation=cv2.INTER_AREA)
    margins = 0, side - part.shape[0], 0, side - part.shape[1]
    return cv2.copyMakeBorder(part, *margins, cv2.BORDER_CONSTANT, value=(GREY,) * 3)


def side_for(sizes: np.ndarray, tile: int) -> Any:
    """The side of the crop for objects of these widths and heights. It grows to hold a large one."""
    return np.maximum(tile, np.ceil(1.1 * sizes.max(-1))).astype(int)


def _neighbours(record: Record, tile: int) -> np.ndarray:
    """For each object, how many share its cell in a grid of tiles."""
    box = record.trainable["box"]
    column, row = ((box[:, :2] + box[:, 2:]) // (2 * tile)).T
    _, cell, counts = np.unique(
        row * record.width + column, return_inverse=True, return_counts=True
    )
    return counts[cell]


class Crops:
    """An epoch takes about one crop for each tile that holds an object, a pool of images at a time."""

    def __init__(self, split: Split, tile: int) -> None:
        self.records, self.tile = split.records, tile
        neighbours = [_neighbours(record, tile) for record in split.records]
        occupied = np.array([(1 / counts).sum() for counts in neighbours])
        self.counts = np.rint(occupied / (1 - _ANYWHERE)).astype(int).clip(min=_FEWEST_CROPS)
        # A crowd gets more crops than a lone object, but not as many more as it has objects.
        self.weights = [counts**-0.5 / (counts**-0.5).sum() for counts in neighbours]
        self.image_bytes = 3 * max(record.width * record.height for record in split.records)
        self.pool_size = max(1, _POOL_BYTES // self.image_bytes)

    def pools(self, order: np.ndarray) -> list[np.ndarray]:
        """The images in this order, in groups that fit in memory, each as often as it has crops."""
        groups = np.array_split(order, math.ceil(len(order) / self.pool_size))
        return [group.repeat(self.counts[group]) for group in groups]

    def window(self, index: int, rng: np.random.Generator) -> np.ndarray:
        record, side = self.records[index], self.tile
        size = np.array([record.width, record.height])
        low, high = np.full(2, -side / 2), size - side / 2  # so that the borders get their share
        if len(self.weights[index]) and rng.random() >= _ANYWHERE:
            box = rng.choice(record.trainable["box"], p=self.weights[index])
            side = side_for(box[2:] - box[:2], side)
            low, high = box[2:] - side, box[:2]
        start = np.rint(rng.uniform(low, high)).clip(0, (size - side).clip(min=0)).astype(int)
        return np.append(start, start + side)
