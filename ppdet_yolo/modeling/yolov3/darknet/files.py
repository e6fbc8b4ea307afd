"""A Darknet model's `.weights`, `.cfg` and `.names` files as our arrays and class names."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ppdet_yolo.class_names import read_names
from ppdet_yolo.errors import InputError
from ppdet_yolo.files import MEGABYTE, read_bytes
from ppdet_yolo.modeling.yolov3.darknet.cfg import DarknetCfg, parse
from ppdet_yolo.weights.pickles import Arrays


def network_beside(weights: Path) -> DarknetCfg:
    if not weights.with_suffix(".cfg").is_file():
        raise InputError(
            f"{weights}: needs its network's description beside it, as {weights.stem}.cfg."
        )
    return parse(weights.with_suffix(".cfg"))


def names_beside(weights: Path, network: DarknetCfg) -> list[str] | None:
    """From the `.names` file of the same stem, or else the only one there of the right length."""
    count, own = network.yolos[0]["classes"], weights.with_suffix(".names")
    lists = {
        file: read_names(file)
        for file in ([own] if own.exists() else weights.parent.glob("*.names"))
    }
    fitting = {tuple(names) for names in lists.values() if len(names) == count}
    if len(fitting) > 1 or (own.exists() and not fitting):
        found = ", ".join(f"{file.name} has {len(names)}" for file, names in lists.items())
        raise InputError(
            f"{weights}: has {count} classes, and {found}. Name the right list {own.name}."
        )
    return list(fitting.pop()) if fitting else None


def layout(network: DarknetCfg) -> Iterator[tuple[str, tuple[int, ...]]]:
    """Each array's name here and its shape, in the file's order."""
    levels = [yolo["conv"] for yolo in network.yolos]
    for index, node in enumerate(network.nodes):
        if node["kind"] in ("convolutional", "head"):
            layer = f"backbone.convs.{index}"
            conv = (
                f"yolo_head.yolo_output.{levels.index(index)}"
                if index in levels
                else f"{layer}.conv"
            )
            norm = [
                f"{layer}.batch_norm.{name}" for name in ("bias", "weight", "_mean", "_variance")
            ]
            for name in norm if node["norm"] else [f"{conv}.bias"]:
                yield name, (node["channels"],)
            yield (
                f"{conv}.weight",
                (node["channels"], node["ch_in"] // node["groups"], *[node["size"]] * 2),
            )


def read_weights(path: Path, network: DarknetCfg) -> Arrays:
    content = read_bytes(path, 4096 * MEGABYTE)
    major, minor = np.frombuffer(content[:8].ljust(8, b"\0"), "<i4").tolist()
    header = 20 if major * 10 + minor >= 2 else 16  # the count of images seen grew to 64 bits
    shapes = dict(layout(network))
    ends = np.cumsum([math.prod(shape) for shape in shapes.values()], dtype=object)
    if len(content) != header + 4 * ends[-1]:
        raise InputError(
            f"{path}: has {len(content)} bytes, but its cfg needs {header + 4 * ends[-1]}. The file "
            "is cut short, or belongs to another cfg."
        )
    pieces = np.split(np.frombuffer(content, "<f4", offset=header), ends[:-1].tolist())
    return {name: piece.reshape(shapes[name]) for name, piece in zip(shapes, pieces, strict=True)}
