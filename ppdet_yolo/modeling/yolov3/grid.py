"""The geometry of a level's slots (one per cell and anchor), and the box that a slot predicts."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ppdet_yolo import boxes
from ppdet_yolo.config.registry import agreed
from ppdet_yolo.errors import InputError
from ppdet_yolo.modeling.sparse import MAX_LOG_SIZE


class Grids(list[Any]):
    """Each level's anchors, as PaddleDetection passes them from a head to its loss and decoder.

    From our heads they come with the rest of the geometry, so that all three share it.
    """

    def __init__(self, anchors: Any, strides: Any, scales: Any, decoder: Any) -> None:
        super().__init__(anchors)
        self.strides, self.scales, self.decoder = strides, scales, decoder


def per_level(value: Any, levels: int, name: str) -> Any:
    if value is None:
        return None
    values = list(value) if isinstance(value, Sequence) else [value] * levels
    if len(values) < levels:
        raise InputError(f"{name} has {len(values)} values for {levels} output levels.")
    return values[:levels]


def geometry(
    anchors: Any, strides: Any, scale_x_y: Any, owner: str
) -> tuple[list[int], list[float]]:
    """Each level's stride and scale: the head's, with which those that `owner` states must agree."""
    count = len(anchors)
    if isinstance(strides, int):
        strides = [strides >> level for level in range(count)]
    strides = per_level(strides, count, f"{owner}'s stride")
    scales = per_level(scale_x_y, count, f"{owner}.scale_x_y")
    strides = agreed(f"{owner}'s stride", strides, getattr(anchors, "strides", None))
    scales = agreed(f"{owner}.scale_x_y", scales, getattr(anchors, "scales", None))
    return strides or [32 >> level for level in range(count)], scales or [1.0] * count


def slot_frames(height: int, width: int, anchors: np.ndarray, stride: float) -> np.ndarray:
    """[A, H, W, 4]: each slot's cell corner (x, y) and anchor (width, height), in pixels."""
    frames = np.empty((len(anchors), height, width, 4), np.float32)
    frames[..., 0] = np.arange(width) * stride
    frames[..., 1] = np.arange(height)[:, None] * stride
    frames[..., 2:] = anchors[:, None, None]
    return frames


def cell_offset(sigmoid: Any, scale_x_y: Any) -> Any:
    """A centre's place in its cell. A scale above 1 lets it reach the borders and beyond."""
    return (sigmoid - 0.5) * scale_x_y + 0.5


def slot_box(offset: Any, log_size: Any, corner: Any, cell: Any, anchor: Any, xp: Any) -> Any:
    """Corners from (x, y) pairs on the last axis. `corner`, `cell` and `anchor` share one unit."""
    centre = corner + offset * cell
    size = xp.exp(log_size.clip(-MAX_LOG_SIZE, MAX_LOG_SIZE)) * anchor
    return boxes.around(centre[..., 0], centre[..., 1], size[..., 0], size[..., 1])
