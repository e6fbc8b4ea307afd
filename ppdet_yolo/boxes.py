"""Box maths, written once for NumPy arrays and Paddle tensors.

A set of boxes is a tuple of coordinates (x1, y1, x2, y2) that broadcast against the other set's.
`xp` is the array library: `numpy` or `paddle`.
"""

import math
from typing import Any

import numpy as np

Corners = tuple[Any, Any, Any, Any]
_EPSILON = 1e-9


def corners(xyxy: Any) -> Corners:
    return xyxy[..., 0], xyxy[..., 1], xyxy[..., 2], xyxy[..., 3]


def around(x: Any, y: Any, width: Any, height: Any) -> Corners:
    half_width, half_height = width * 0.5, height * 0.5
    return x - half_width, y - half_height, x + half_width, y + half_height


def hull_of_turned(xyxy: np.ndarray, degrees: Any) -> np.ndarray:
    """The upright boxes around [..., 4] boxes that are turned about their centres."""
    centre, size = (xyxy[..., :2] + xyxy[..., 2:]) / 2, xyxy[..., 2:] - xyxy[..., :2]
    angle = np.radians(degrees)[..., None]
    half = (size * np.abs(np.cos(angle)) + size[..., ::-1] * np.abs(np.sin(angle))) / 2
    return np.concatenate([centre - half, centre + half], -1)


def area(box: Corners) -> Any:
    return (box[2] - box[0]) * (box[3] - box[1])


def intersection(a: Corners, b: Corners, xp: Any = np) -> Any:
    width = xp.minimum(a[2], b[2]) - xp.maximum(a[0], b[0])
    height = xp.minimum(a[3], b[3]) - xp.maximum(a[1], b[1])
    return width.clip(min=0) * height.clip(min=0)


def _hull_size(a: Corners, b: Corners, xp: Any) -> tuple[Any, Any]:
    width = xp.maximum(a[2], b[2]) - xp.minimum(a[0], b[0])
    return width, xp.maximum(a[3], b[3]) - xp.minimum(a[1], b[1])


def centre_distance(a: Corners, b: Corners, xp: Any = np) -> Any:
    """The squared distance of the centres, over the squared diagonal of the box around both."""
    width, height = _hull_size(a, b, xp)
    dx, dy = a[0] + a[2] - b[0] - b[2], a[1] + a[3] - b[1] - b[3]
    return (dx * dx + dy * dy) * 0.25 / (width * width + height * height + _EPSILON)


def iou(a: Corners, b: Corners, kind: str = "iou", xp: Any = np) -> Any:
    """`kind` is iou, giou (Rezatofighi et al., 2019), diou or ciou (Zheng et al., 2020)."""
    shared = intersection(a, b, xp)
    union = area(a) + (area(b) + _EPSILON) - shared
    overlap = shared / union
    if kind == "iou":
        return overlap
    if kind == "giou":
        width, height = _hull_size(a, b, xp)
        hull = width * height + _EPSILON
        return overlap - (hull - union) / hull
    distance = centre_distance(a, b, xp)
    if kind == "diou":
        return overlap - distance
    atan = np.arctan if xp is np else xp.atan
    turn = atan((a[2] - a[0]) / (a[3] - a[1] + _EPSILON))
    turn = turn - atan((b[2] - b[0]) / (b[3] - b[1] + _EPSILON))
    aspect = turn * turn * (4 / math.pi**2)
    # The paper holds the weight constant. In float32, 1 + epsilon is 1, so epsilon comes last.
    weight = aspect / ((1 - overlap + aspect).clip(min=0) + _EPSILON)
    return overlap - distance - aspect * (weight if xp is np else weight.detach())


def size_iou(sizes: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """[N, A] IoU of N widths and heights with A others, as boxes on one centre."""
    return iou((0, 0, sizes[:, :1], sizes[:, 1:]), (0, 0, anchors[:, 0], anchors[:, 1]))
