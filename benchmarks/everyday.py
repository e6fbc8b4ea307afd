"""Prediction with a small model, and a long run's memory."""

import os
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from benchmarks.timing import SMALL, median_seconds


def write_inputs(photos: str) -> dict[str, float]:
    photo = cv2.imread(str(min(Path(photos).iterdir())))
    cv2.imwrite("large.jpg", cv2.resize(photo, (4000, 3000)))
    return {}


def frame(side: str, weights: str, photo: str) -> dict[str, float]:
    """One frame in memory. OpenCV's side is its resizing and network, without NMS."""
    pixels = cv2.imread(photo)[..., ::-1].copy()
    if side == "opencv":
        network = cv2.dnn.readNetFromDarknet(str(Path(weights).with_suffix(".cfg")), weights)

        def work() -> Any:
            network.setInput(cv2.dnn.blobFromImage(pixels, 1 / 255, (320, 320)))
            return network.forward(network.getUnconnectedOutLayersNames())
    else:
        from ppdet_yolo import Detector

        detector = Detector.load(weights)

        def work() -> Any:
            return detector.predict(pixels)

    work()
    return {"seconds": median_seconds(work, 50)}


def memory(steps: str) -> dict[str, float]:
    """Resident memory over a multi-scale run with evaluations, from when every size has been seen."""
    from ppdet_yolo.training.train import train

    resident: list[float] = []

    def note(_: object) -> None:
        resident.append(
            int(Path("/proc/self/statm").read_text().split()[1])
            * os.sysconf("SC_PAGE_SIZE")
            / 2**20
        )

    sizes = "TrainReader.batch_transforms.BatchRandomResize.target_size=[64, 96, 128, 160, 192]"
    options = [
        *SMALL,
        "pretrain_weights=null",
        "image_size=null",
        sizes,
        "cache_mb=0",
        "snapshot_epoch=1",
        "TrainReader.batch_size=4",
    ]
    options += [
        "EvalReader.sample_transforms.Resize.target_size=128",
        "TrainReader.sample_transforms.Mosaic.input_dim=192",
    ]
    train("yolov3_lite", [*options, f"epoch={-(-int(steps) // 120)}"], evaluate=True, on_step=note)
    # By step 121 of 120 to an epoch, one evaluation and one save have run too.
    return {
        "steps": len(resident),
        "early_mb": resident[120],
        "peak_mb": float(np.max(resident[120:])),
    }
