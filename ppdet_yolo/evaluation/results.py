"""Detections from a file: COCO results, or what `infer.py` writes."""

import itertools
import logging
from collections import defaultdict
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ppdet_yolo.class_names import class_name
from ppdet_yolo.data.classes import renamed
from ppdet_yolo.data.dataset import Split
from ppdet_yolo.data.formats import coco
from ppdet_yolo.data.tree import head_of, name_of
from ppdet_yolo.errors import InputError, some_of
from ppdet_yolo.evaluation.matching import Found
from ppdet_yolo.files import read_json

log = logging.getLogger(__name__)


class _Detection(msgspec.Struct, gc=False, rename={"name": "class"}):
    name: str
    score: float
    box: tuple[float, float, float, float]


class _Entry(msgspec.Struct, gc=False):
    image: str
    detections: list[_Detection] | None = None
    error: str | None = None


def _coco_results(path: str | Path, split: Split) -> Found:
    results = coco.read_results(path)
    images = {key: index for index, key in enumerate(coco.image_ids(split))}
    labels = {key: split.class_names.index(name) for key, name in coco.category_ids(split).items()}
    return Found(
        coco.positions([result.image_id for result in results], images, path, "image id"),
        coco.positions([result.category_id for result in results], labels, path, "category id"),
        np.array([result.score for result in results], float),
        coco.xyxy(results),
    )


def _entries_for(path: str | Path, split: Split) -> list[_Entry]:
    """Each image's, by its file name, and among namesakes by the folders above it."""
    by_name = defaultdict(list)
    for entry in read_json(path, list[_Entry], "infer.py's list of images", coco.MAX_BYTES):
        entry.image = entry.image.replace("\\", "/")
        by_name[name_of(entry.image)].append(entry)
    entries, absent = [], []
    for record in split.records:
        own, steps = by_name[name_of(record.path)], record.path.split("/")[::-1]
        same = (map(str.__eq__, steps, entry.image.split("/")[::-1]) for entry in own)
        shared = [sum(itertools.takewhile(bool, each)) for each in same]
        if own and shared.count(max(shared)) > 1:
            raise InputError(f"{path}: has more than one image that could be {record.path}.")
        if own and (entry := own[shared.index(max(shared))]).detections is not None:
            entries.append(entry)
        else:
            absent.append(record.path)
    if absent:
        raise InputError(
            f"{path}: has no result for {len(absent)} of the {split.name} split's {len(split)} "
            f"images: {some_of(absent, 3)}. Run infer.py on them all, or choose another --split."
        )
    if len(set(map(id, entries))) < len(entries):
        raise InputError(f"{path}: has one result for several images of the same name.")
    return entries


def _own_results(path: str | Path, split: Split, choice: Any) -> Found:
    entries = _entries_for(path, split)
    found = [(i, each) for i, entry in enumerate(entries) for each in entry.detections or ()]
    names = renamed([class_name(each.name) for _, each in found], choice)
    index = {name: label for label, name in enumerate(split.class_names)}
    rows = [
        (image, index[name], each.score, *each.box)
        for (image, each), name in zip(found, names, strict=True)
        if name in index
    ]
    if unknown := sorted({name for name in names if name and name not in index}):
        if not rows:
            raise InputError(
                f"{path}: has the classes {some_of(unknown)}, and the data {some_of(split.class_names)}."
            )
        log.warning(f"Classes that the data lacks, left out: {some_of(unknown, 10)}")
    table = np.array(rows, float).reshape(-1, 7)
    if rows and table[:, 2].min() > 0.05:
        log.warning(
            f"{path} has no score under {table[:, 2].min():.2f}, which lowers AP. For the model's "
            "full AP, give infer.py --draw_threshold 0.01."
        )
    return Found(table[:, 0].astype(int), table[:, 1].astype(int), table[:, 2], table[:, 3:])


def read_found(path: str | Path, split: Split, choice: Any = None) -> Found:
    """`choice` is the config's `classes`, which the split follows already."""
    head = head_of(str(path))
    if b'"image_id"' not in head and (b'"image"' in head or b'"detections"' in head):
        found = _own_results(path, split, choice)
    else:
        found = _coco_results(path, split)
    if not np.isfinite(found.box.sum() + found.score.sum()):
        raise InputError(f"{path}: has a box or a score that is not finite.")
    return found
