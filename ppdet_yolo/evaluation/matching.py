"""True and found boxes of a whole split, and which of them overlap."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ppdet_yolo import boxes

_PAIRS_AT_ONCE = 2_000_000


@dataclass
class Truth:
    """One row per object. `box` is xyxy."""

    image_count: int
    class_count: int
    image: np.ndarray
    label: np.ndarray
    box: np.ndarray
    area: np.ndarray
    crowd: np.ndarray
    difficult: np.ndarray

    @property
    def counted(self) -> np.ndarray:
        return ~(self.crowd | self.difficult)

    def counts(self) -> np.ndarray:
        return np.bincount(self.label[self.counted], minlength=self.class_count)


@dataclass
class Found:
    """One row per detection. `box` is xyxy."""

    image: np.ndarray
    label: np.ndarray
    score: np.ndarray
    box: np.ndarray

    @classmethod
    def from_rows(cls, per_image: list[np.ndarray]) -> "Found":
        """From each image's [K, 6] rows of class, score and box."""
        rows = np.concatenate([np.empty((0, 6)), *per_image])
        image = np.repeat(np.arange(len(per_image)), [len(each) for each in per_image])
        return cls(image, rows[:, 0].astype(int), rows[:, 1], rows[:, 2:])

    def __getitem__(self, chosen: np.ndarray) -> "Found":
        return Found(self.image[chosen], self.label[chosen], self.score[chosen], self.box[chosen])

    def __len__(self) -> int:
        return len(self.score)


def _pairs(
    found_keys: np.ndarray, true_keys: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The indices of every detection and object with equal keys, a bounded number at a time."""
    order = np.argsort(true_keys, kind="stable")
    per_key = np.bincount(true_keys, minlength=found_keys.max(initial=0) + 1)
    first, counts = (np.cumsum(per_key) - per_key)[found_keys], per_key[found_keys]
    cuts = np.flatnonzero(np.diff(np.cumsum(counts) // _PAIRS_AT_ONCE)) + 1
    for some in np.split(np.arange(len(counts)), cuts):
        starts = np.cumsum(counts[some]) - counts[some]
        detection = np.repeat(some, counts[some])
        within = np.arange(len(detection)) - np.repeat(starts, counts[some])
        yield detection, order[first[detection] + within]


def overlapping(
    found: Found, truth: Truth, same_class: bool, inclusive: bool = False, least: float = 0.5
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The detection, object and overlap of each pair in one image whose overlap reaches `least`.

    Overlap is IoU, but with a crowd region the share of the detection that lies inside it. With
    `inclusive`, as in VOC, a box includes its last pixel, and overlap must exceed it.
    """
    keys = [
        rows.image * truth.class_count + rows.label if same_class else rows.image
        for rows in (found, truth)
    ]
    kept, growth = [], np.array([0, 0, inclusive, inclusive], int)
    for detection, target in _pairs(*keys):
        # In a dense image nearly all pairs lie apart, which one axis is enough to show.
        near = found.box[:, 0][detection] < truth.box[:, 2][target] + 1
        near &= truth.box[:, 0][target] < found.box[:, 2][detection] + 1
        detection, target = detection[near], target[near]
        a, b = (
            boxes.corners(found.box[detection] + growth),
            boxes.corners(truth.box[target] + growth),
        )
        shared, own = boxes.intersection(a, b), boxes.area(a)
        overlap = shared / np.where(truth.crowd[target], own, own + boxes.area(b) - shared).clip(
            min=1e-12
        )
        close = overlap > least if inclusive else overlap >= least
        kept.append((detection[close], target[close], overlap[close]))
    detections, targets, overlaps = map(np.concatenate, zip(*kept, strict=True))
    return detections, targets, overlaps


def greedy_matches(found: Found, truth: Truth, same_class: bool) -> np.ndarray:
    """Each detection's object, or -1, as COCO matches them.

    From the best score down, a detection takes the free object that it overlaps most, preferring
    one of its own class that counts. A crowd region is never used up.
    """
    detection, target, overlap = overlapping(found, truth, same_class)
    other_class = found.label[detection] != truth.label[target]
    order = np.lexsort(
        (-overlap, ~truth.counted[target], detection, -found.score[detection], other_class)
    )
    order = order[(truth.counted[target] | ~other_class)[order]]
    matches, taken, crowd = [-1] * len(found), set(), truth.crowd.tolist()
    for one, other in zip(detection[order].tolist(), target[order].tolist(), strict=True):
        if matches[one] < 0 and (crowd[other] or other not in taken):
            matches[one] = other
            taken.add(other)
    return np.array(matches, int)


def ranked_by_class(found: Found, usable: np.ndarray, class_count: int) -> list[np.ndarray]:
    """For each class, the indices of its usable detections from the best score down."""
    chosen = np.flatnonzero(usable)
    order = chosen[np.lexsort((-found.score[chosen], found.label[chosen]))]
    return np.split(order, np.searchsorted(found.label[order], np.arange(1, class_count)))
