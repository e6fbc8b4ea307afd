"""Draws that favour rare classes, since AP counts each class alike."""

import numpy as np

from ppdet_yolo.data.dataset import Split

_RAREST = 0.1  # of the mean class's boxes. A class with fewer would be learned by heart.
_DRAWS = 9  # for each image of a pool


class Balance:
    """Each class has the same weight, which its objects share. An image has that of its objects."""

    def __init__(self, split: Split) -> None:
        objects, owners = split.objects()
        labels, owners = objects["label"][~objects["crowd"]], owners[~objects["crowd"]]
        mean_count = len(labels) / max(1, len(np.unique(labels)))
        self.by_class = 1 / np.bincount(labels).clip(min=_RAREST * mean_count)
        weights = np.bincount(owners, self.by_class[labels], len(split))
        # An image with no object teaches what the background is, and keeps its share.
        typical = weights[weights > 0].mean() if len(labels) else 1
        self.by_image = np.where(weights > 0, weights, typical)

    def images(self, pool: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Each image of the pool, once and then about as often as its weight says."""
        pool = np.unique(pool)
        weights = self.by_image[pool]
        return np.append(pool, rng.choice(pool, _DRAWS * len(pool), p=weights / weights.sum()))

    def shuffled(self, objects: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The first is a draw by weight, as is the first of those that any crop leaves."""
        return objects[rng.exponential(1 / self.by_class[objects["label"]]).argsort()]
