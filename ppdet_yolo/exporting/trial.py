"""An export on real images: what it is calibrated on, and what it loses in AP."""

import logging
import statistics
import timeit

import numpy as np

from ppdet_yolo.data.images import read_image
from ppdet_yolo.data.splits import evaluation_data, training_data
from ppdet_yolo.data.tiles import Crops, cut_out
from ppdet_yolo.evaluation.evaluate import evaluated
from ppdet_yolo.inference.detector import Detector

log = logging.getLogger(__name__)
MOST_LOSS = 0.01  # of AP
_SCORED, _CALIBRATING = 500, 100  # images, at most


class Trial:
    def __init__(self, source: Detector, held_out: list[str]) -> None:
        self.source, self.held_out = source, held_out
        self.split = evaluation_data(source.cfg, None, held_out).thinned(_SCORED)
        self.before = self._measure(source, "The weights")

    def _measure(self, detector: Detector, name: str) -> float:
        ap = evaluated(detector, self.split).coco.figures["AP"]
        pixels = read_image(self.split.records[0].path, detector.cfg.get("pixel_range"))
        count = 1 if detector.tile else 15
        times = timeit.repeat(lambda: detector.predict(pixels), number=1, repeat=count)
        log.info(f"{name}: AP {ap:.4f}, {1000 * statistics.median(times):.1f} ms an image")
        return ap

    def passes(self, exported: Detector, name: str) -> bool:
        return self.before - self._measure(exported, f"The export, {name}") <= MOST_LOSS

    def calibration_images(self) -> list[np.ndarray]:
        """Prepared batches of one, from the training split."""
        source, rng = self.source, np.random.default_rng(0)
        split = training_data(source.cfg, self.held_out).train.thinned(_CALIBRATING)
        crops, images = Crops(split, source.tile) if source.tile else None, []
        for index, record in enumerate(split.records):
            pixels = read_image(record.path, source.cfg.get("pixel_range"))
            parts = [pixels]
            if crops:
                windows = (crops.window(index, rng) for _ in range(_CALIBRATING // len(split)))
                parts = [cut_out(pixels, window, crops.tile) for window in windows]
            images += [source.prepare(part)["image"] for part in parts]
        return images
