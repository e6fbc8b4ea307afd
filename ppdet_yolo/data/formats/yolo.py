"""YOLO txt, described by Ultralytics' data.yaml, by Darknet's obj.data, or by its folders alone."""

import os
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from ppdet_yolo.class_names import NAME_FILES, distinct, read_names
from ppdet_yolo.config.yaml_text import read_yaml
from ppdet_yolo.data.dataset import Listing
from ppdet_yolo.data.formats.yolo_labels import MAX_UNNAMED_CLASSES, NOT_FOUND, SPLIT_KEYS, Labels
from ppdet_yolo.data.namesakes import Namesakes, nearest
from ppdet_yolo.data.tree import UNSPLIT, Tree, folder_of, head_of, split_in, stem_of
from ppdet_yolo.errors import InputError
from ppdet_yolo.files import read_lines


def find(tree: Tree, chosen: str | None = None) -> list[Listing]:
    """`chosen` is a description, or one list of images."""
    descriptions = [
        path
        for path in tree.ending(".yaml", ".yml", ".data")
        if path == chosen or (not chosen and _describes_data(path))
    ]
    if descriptions:
        return [_from_description(tree, path) for path in descriptions]
    labels = Labels(tree)
    if not labels.folders:
        return []
    texts = [
        p for p in tree.ending(".txt") if stem_of(p) in SPLIT_KEYS and folder_of(p) == tree.root
    ]
    sources = defaultdict(list)
    for path in [chosen] if chosen else texts:
        sources[split_in(stem_of(path))].append(path)
    others: list[str] = []
    if not sources:
        homes = {folder_of(image) for image in tree.images if labels.may_label(image)}
        for image in tree.images:
            folder = folder_of(image)
            (sources[tree.split_of(folder)] if folder in homes else others).append(image)
    where = nearest(labels.name_files, labels.folders[0]) or labels.folders[0]
    kind = "Images in a folder that has no label files, left out"
    return [labels.listing(where, sources or {UNSPLIT: []}, kind, others)]


def _describes_data(path: str) -> bool:
    keys = set(re.findall(rb"""(?<![\w-])(names|nc|train)["']?\s*[:=]""", head_of(path, 100_000)))
    return b"names" in keys or {b"nc", b"train"} <= keys or path.lower().endswith("/data.yaml")


def _fields(path: str) -> dict[str, Any]:
    if path.lower().endswith(".data"):
        pairs = (line.partition("=") for line in read_lines(path) if not line.startswith("#"))
        fields: dict[str, Any] = {key.strip(): value.strip() for key, _, value in pairs}
    else:
        fields = read_yaml(path, as_text=True)
    return {str(key).lower(): value for key, value in fields.items()}


def _from_description(tree: Tree, path: str) -> Listing:
    fields, bases = _fields(path), [folder_of(path)]
    if isinstance(fields.get("path"), str):
        bases.insert(0, os.path.join(bases[0], fields["path"].replace("\\", "/")))
    stated = fields.get("nc", fields.get("classes"))
    names = _names(fields.get("names") or _names_for_count(tree, stated, path), bases, path)
    if stated not in (None, str(len(names))):
        raise InputError(f"{path}: states {stated} classes, but names {len(names)}.")
    sources: dict[str, list[str]] = {}
    for key, split in SPLIT_KEYS.items():
        if (value := fields.get(key)) not in (None, "", "null", "~"):
            written = list(map(str, value if isinstance(value, list) else [value]))
            _refuse_two_homes(written[0], bases, path)
            sources[split] = [_locate(item, bases) or f"{NOT_FOUND}{item}" for item in written]
    if not sources:
        raise InputError(f"{path}: has no `train`, `val` or `test` entry.")
    # Roboflow lists all three splits whether or not it wrote them, and few sets ship their test.
    optional = ("val", "test") if "roboflow" in fields else ("test",)
    absent = [s for s in optional if s in sources and sources[s][0].startswith(NOT_FOUND)]
    absent = [] if tree.image_dir or len(absent) == len(sources) else absent
    present = {split: paths for split, paths in sources.items() if split not in absent}
    kind = f"Splits that {path} names, but that do not exist"
    task = "pose" if "kpt_shape" in fields else str(fields.get("task", ""))
    return Labels(tree, names, task, path).listing(path, present, kind, absent)


def _refuse_two_homes(written: str, bases: list[str], path: str) -> None:
    """A copied data set's `path` still leads to the original."""
    stated, own = (os.path.realpath(os.path.join(base, written)) for base in (bases[0], bases[-1]))
    inside = Path(bases[0]).resolve().is_relative_to(Path(bases[-1]).resolve())
    if not inside and stated != own and os.path.exists(stated) and os.path.exists(own):
        raise InputError(
            f"{path}: its `path` leads to {stated}, but {own} lies beside it. Delete the `path` "
            "line to use the files here, or give the other folder."
        )


def _locate(written: str, bases: list[str]) -> str | None:
    """A path from another machine or folder, by the longest end of it that exists here."""
    steps = written.replace("\\", "/").split("/")
    # The data set's own folder goes first: a copy must not read its original's files.
    tails = ["/".join(steps[start:]) for start in range(len(steps))]
    inside = [tail for tail in tails if tail and not tail.startswith(("..", "/"))]
    named = [tail for tail in inside if split_in(tail) == split_in(*steps[-2:])]
    for tail in [*named, tails[0]]:
        for base in bases:
            if os.path.exists(candidate := os.path.join(base, tail)):
                return Path(os.path.abspath(candidate)).as_posix()
    return None


def _names_for_count(tree: Tree, count: Any, path: str) -> list[str] | None:
    """With only a count, a name file gives the names, or else their numbers do."""
    if file := nearest(Namesakes(tree.ending(*NAME_FILES)), path):
        return read_names(file)
    if str(count).isdecimal() and int(count) <= MAX_UNNAMED_CLASSES:
        return [str(label) for label in range(int(count))]
    return None


def _names(value: Any, bases: list[str], path: str) -> list[str]:
    if isinstance(value, str) and (file := _locate(value, bases)):
        return read_names(file)
    if isinstance(value, dict) and set(value) == set(map(str, range(len(value)))):
        value = [value[str(index)] for index in range(len(value))]
    if not isinstance(value, list) or not all(isinstance(name, str) and name for name in value):
        raise InputError(
            f"{path}: `names` must be a list, a mapping from 0, 1, 2... with no gap, or a file "
            "that exists."
        )
    return distinct(value, path)
