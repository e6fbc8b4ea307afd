"""Loading and scoring, on generated files the size of COCO's."""

import json
import time
from pathlib import Path

import numpy as np

from benchmarks.timing import median_seconds


def write(images: str, boxes: str, detections: str) -> dict[str, float]:
    """`truth.json` with outlines as long as COCO's, and `found.json`, half of it near true boxes."""
    rng, count = np.random.default_rng(0), int(boxes)
    owners, labels = rng.integers(int(images), size=count), rng.integers(1, 81, count)
    xywh = np.hstack([rng.uniform(0, 280, (count, 2)), rng.uniform(8, 200, (count, 2))]).round(2)
    outline = [rng.uniform(0, 480, 48).round(2).tolist()]
    rows = enumerate(zip(owners.tolist(), labels.tolist(), xywh.tolist(), strict=True), 1)
    body = {
        "info": {},
        "images": [
            {"id": i, "file_name": f"{i:012}.jpg", "width": 640, "height": 480}
            for i in range(int(images))
        ],
        "annotations": [
            {
                "id": i,
                "image_id": owner,
                "category_id": label,
                "bbox": box,
                "area": box[2] * box[3],
                "iscrowd": 0,
                "segmentation": outline,
            }
            for i, (owner, label, box) in rows
        ],
        "categories": [{"id": i, "name": f"class {i}"} for i in range(1, 81)],
    }
    Path("truth.json").write_text(json.dumps(body))
    near = rng.integers(count, size=int(detections))
    guesses = np.where(rng.random(len(near)) < 0.5, labels[near], rng.integers(1, 81, len(near)))
    columns = (
        owners[near],
        guesses,
        np.abs(xywh[near] + rng.normal(0, 12, (len(near), 4))).round(2),
        rng.random(len(near)),
    )
    keys = "image_id", "category_id", "bbox", "score"
    found = [
        dict(zip(keys, row, strict=True))
        for row in zip(*(c.tolist() for c in columns), strict=True)
    ]
    Path("found.json").write_text(json.dumps(found))
    return {}


def load_frames(images: str) -> dict[str, float]:
    """VOC XML in folders that each number 100 frames from 0, with the images' headers read."""
    from PIL import Image

    from ppdet_yolo.config.schema import DEFAULTS
    from ppdet_yolo.data.splits import evaluation_data

    Image.new("RGB", (96, 64)).save("frame.jpg")
    box = "<bndbox><xmin>9</xmin><ymin>9</ymin><xmax>50</xmax><ymax>50</ymax></bndbox>"
    xml = f"<annotation><object><name>car</name>{box}</object></annotation>".encode()
    contents = {
        "JPEGImages/{}/{}.jpg": Path("frame.jpg").read_bytes(),
        "Annotations/{}/{}.xml": xml,
    }
    for number in range(int(images)):
        for pattern, content in contents.items():
            path = Path(f"frames_{images}", pattern.format(*divmod(number, 100)))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    return {
        "seconds": median_seconds(
            lambda: evaluation_data(DEFAULTS | {"data": f"frames_{images}"}), 3
        )
    }


def load() -> dict[str, float]:
    from ppdet_yolo.config.schema import DEFAULTS
    from ppdet_yolo.data.splits import evaluation_data

    return {
        "seconds": median_seconds(
            lambda: evaluation_data(DEFAULTS | {"data": "truth.json"}, scrutiny="none"), 1
        )
    }


def score(side: str) -> dict[str, float]:
    """COCO's twelve figures from boxes in memory, and `whole`: from the two files to every figure."""
    if side == "ours":
        from ppdet_yolo.config.schema import DEFAULTS
        from ppdet_yolo.data.splits import evaluation_data
        from ppdet_yolo.evaluation.evaluate import Evaluation
        from ppdet_yolo.evaluation.results import read_found

        start = time.perf_counter()
        split = evaluation_data(DEFAULTS | {"data": "truth.json"}, scrutiny="none")
        evaluation = Evaluation(DEFAULTS, split, read_found("found.json", split))
        seconds = median_seconds(lambda: evaluation.coco, 1)
        ap = evaluation.summary()["AP"]
    else:
        from pycocotools.coco import COCO
        from pycocotools.cocoeval import COCOeval

        start = time.perf_counter()
        truth = COCO("truth.json")
        evaluator = COCOeval(truth, truth.loadRes("found.json"), "bbox")
        seconds = median_seconds(
            lambda: [evaluator.evaluate(), evaluator.accumulate(), evaluator.summarize()], 1
        )
        ap = evaluator.stats[0]
    return {"seconds": seconds, "whole": time.perf_counter() - start, "AP": ap}
