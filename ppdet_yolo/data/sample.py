"""A small seeded set of drawn shapes, so that a fresh clone can train with no network."""

import contextlib
import tempfile
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from ppdet_yolo import boxes
from ppdet_yolo.data.dataset import OBJECT, Record, Split
from ppdet_yolo.data.formats import coco
from ppdet_yolo.machine import cache_folder

CLASS_NAMES = ["circle", "square", "triangle"]
SIZES = {"train": 480, "val": 96}
_SIDE = 192
# Colour hints at the class, so that a large network learns the set from scratch in minutes.
_TINTS = np.array([[210, 130, 130], [130, 210, 130], [130, 150, 210]])


def _draw(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    patches = rng.integers(20, 110, (4, 4, 3), np.uint8)
    image = cv2.resize(patches, (_SIDE, _SIDE), interpolation=cv2.INTER_CUBIC)
    rows: list[Any] = []
    for _ in range(6):
        size = int(rng.integers(44, 92))
        x, y = rng.integers(0, _SIDE - size, 2).tolist()
        box = (x, y, x + size, y + size)
        if any(boxes.intersection(box, row[0]) for row in rows):
            continue
        label = int(rng.integers(3))
        colour = (_TINTS[label] + rng.integers(-45, 46, 3)).tolist()
        turns = np.linspace(0, 2 * np.pi, 48)
        outline = (
            np.column_stack([np.cos(turns), np.sin(turns)]) / 2 + 0.5,
            np.array([[0, 0], [1, 0], [1, 1], [0, 1]]),
            np.array([[0.5, 0], [1, 1], [0, 1]]),
        )[label]
        points = np.rint(outline * (size - 1) + (x, y)).astype(np.int32)
        cv2.fillPoly(image, [points], colour, cv2.LINE_AA)
        rows.append((box, label, False, False, size * size))
    return image, np.array(rows, OBJECT)


def draw_sample_set(folder: Path, sizes: dict[str, int] = SIZES) -> None:
    """Write the set in COCO form."""
    for seed, (name, count) in enumerate(sizes.items()):
        rng, records = np.random.default_rng(seed), []
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            image, objects = _draw(rng)
            path = (folder / name / f"{name}_{number:03}.jpg").resolve()
            Image.fromarray(image).save(path, quality=92)
            records.append(Record(str(path), "", objects, _SIDE, _SIDE))
        content = coco.encoded(Split(name, records, CLASS_NAMES), folder, {"description": "Shapes"})
        (folder / f"{name}.json").write_bytes(content)


def sample_folder() -> Path:
    """The set in the cache, drawn on first use."""
    folder = cache_folder() / "sample-shapes"
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            draw_sample_set(Path(scratch) / "set")
            with contextlib.suppress(OSError):  # another process got there first
                (Path(scratch) / "set").rename(folder)
    return folder
