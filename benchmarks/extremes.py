"""A small model on generated sets with very few or very many classes and boxes."""

import json
import statistics
import time
from pathlib import Path

import cv2
import numpy as np

from benchmarks.timing import SMALL, median_seconds

_IMAGES, _SIDE = 64, 640


def write(classes: str, boxes: str) -> dict[str, float]:
    """Coloured squares in `./extreme`, as COCO JSON."""
    rng, folder = np.random.default_rng(0), Path("extreme")
    folder.mkdir(exist_ok=True)
    colours, notes = rng.integers(0, 256, (int(classes), 3)), []
    for image in range(_IMAGES):
        pixels = np.full((_SIDE, _SIDE, 3), 128, np.uint8)
        for label in rng.integers(int(classes), size=int(boxes)).tolist():
            x, y, side = rng.integers((0, 0, 24), (_SIDE - 40, _SIDE - 40, 40)).tolist()
            pixels[y : y + side, x : x + side] = colours[label]
            notes.append({"image_id": image, "category_id": label, "bbox": [x, y, side, side]})
        cv2.imwrite(str(folder / f"{image}.jpg"), pixels)
    body = {
        "images": [{"id": image, "file_name": f"{image}.jpg"} for image in range(_IMAGES)],
        "annotations": notes,
        "categories": [{"id": label, "name": f"class {label}"} for label in range(int(classes))],
    }
    (folder / "boxes.json").write_text(json.dumps(body))
    return {}


def train() -> dict[str, float]:
    """A step with its reading, and then one prediction from a file."""
    from ppdet_yolo import Detector
    from ppdet_yolo.training.train import train

    times: list[float] = []
    options = "data=extreme", "hold_out=0", "epoch=8", "image_size=320", *SMALL
    folder = train("yolov3_lite", options, on_step=lambda _: times.append(time.perf_counter()))
    detector = Detector.load(folder.final)
    return {
        "step": statistics.fmean(np.diff(times[8:])),
        "predict": median_seconds(lambda: detector.predict("extreme/0.jpg", 0.1), 30),
    }
