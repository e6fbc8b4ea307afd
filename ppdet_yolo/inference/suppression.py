"""Which of a network's boxes a caller wants."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np


@dataclass
class Suppression:
    """From dense boxes and scores to [K, 6] rows. `wanted` is a mask of the classes."""

    nms: Any
    threshold: float
    wanted: np.ndarray | None = None

    def __call__(self, boxes: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return self.nms(boxes, scores if self.wanted is None else scores * self.wanted)

    def lowered(self, factor: float) -> "Suppression":
        threshold = factor * self.threshold
        return replace(self, nms=self.nms.above(threshold), threshold=threshold)

    def picked(self, rows: np.ndarray) -> np.ndarray:
        """Of rows that have been through NMS."""
        rows = rows[rows[:, 1] > self.threshold]
        rows = rows if self.wanted is None else rows[self.wanted[rows[:, 0].astype(int)]]
        return rows if self.nms.keep_top_k < 0 else rows[: self.nms.keep_top_k]
