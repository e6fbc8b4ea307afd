"""Finds classes that a horizontal flip would turn into something else."""

import contextlib
import re
from collections.abc import Sequence

import cv2
import numpy as np

from ppdet_yolo.data.dataset import Split
from ppdet_yolo.data.decoders import ImageError
from ppdet_yolo.data.depth import PixelRange
from ppdet_yolo.data.images import decode

# A name with one of these is wrong after a flip, whether or not its opposite is a class too.
_SIDED = re.compile(
    r"\b(left|right|lefthand|righthand|(turn|keep|go)(left|right)|(left|right)(turn|ward|wards)"
    r"|(anti|counter)?clockwise|c?cw|links|rechts|linke[nrs]?|rechte[nrs]?|gauche|droite?"
    r"|izquierd[ao]|derech[ao]|esquerd[ao]|direit[ao]|sinistr[ao]|destr[ao]|kiri|kanan|trái|phải"
    r"|(на|в)?(лев|прав)(о|ый|ая|ое|а)|starboard)\b|[左右←→⬅➡↰↱]|[顺順逆]时针|왼|오른|[좌우](회전|측)"
)
# These mean sides only when two names differ in nothing else.
_OPPOSITES = [
    *(("left", "right"), ("l", "r"), ("lh", "rh"), ("east", "west"), ("좌", "우")),
    *(("b", "d"), ("p", "q"), ("<", ">"), ("(", ")"), ("[", "]"), ("{", "}"), ("/", "\\")),
]
_CROPS_PER_CLASS, _MIN_CROPS, _MAX_IMAGES, _SIDE = 24, 6, 100, 24


def _words(name: str) -> str:
    """`turnLeft2` gives `turn left 2`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    return " ".join(re.findall(r"[^\W\d_]+|\d+|[^\w\s-]", spaced))


def by_name(names: Sequence[str]) -> list[str]:
    spelled = {_words(name): name for name in names}
    found = {name for words, name in spelled.items() if _SIDED.search(words)}
    for words, name in spelled.items():
        for one, other in _OPPOSITES:
            # A long word may be run into its neighbours. Letters mirror only in lower case.
            pattern = re.escape(one) if len(one) > 3 else rf"(?<!\S){re.escape(one)}(?!\S)"
            if one in "bp" and name != one:
                continue
            twin = re.sub(pattern, other.replace("\\", r"\\"), words)
            if twin != words and twin in spelled:
                found |= {name, spelled[twin]}
    return [name for name in names if name in found]


def _outlines(split: Split, pixel_range: PixelRange) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Small edge maps of some boxes of each class, with their classes and their images."""
    room, crops, opened = [_CROPS_PER_CLASS] * len(split.class_names), [], 0
    for index in np.random.default_rng(0).permutation(len(split)).tolist():
        record = split.records[index]
        wanted = [row for row in record.trainable[:50] if room[row["label"]] > 0]
        if not wanted or (opened := opened + 1) > _MAX_IMAGES:
            continue
        with contextlib.suppress(ImageError):  # training names it
            pixels, _ = decode(record.path, 192, pixel_range)
            for row in wanted:
                x1, y1, x2, y2 = np.rint(row["box"] * pixels.shape[1] / record.width).astype(int)
                crop = pixels[y1:y2, x1:x2]
                if min(crop.shape[:2]) >= 6 and room[row["label"]] > 0:
                    room[row["label"]] -= 1
                    crops.append((_edges(crop), row["label"], index))
    maps, labels, owners = (np.array([crop[i] for crop in crops]) for i in range(3))
    return maps, labels, owners


def _edges(crop: np.ndarray) -> np.ndarray:
    small = cv2.resize(crop, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA).astype(np.float32)
    edges = cv2.GaussianBlur(np.hypot(*np.gradient(small, axis=(0, 1))).max(2), (0, 0), 1)
    edges -= edges.mean()
    return edges / (np.linalg.norm(edges) + 1e-6)


def by_looks(split: Split, pixel_range: PixelRange = None) -> list[str]:
    """Pairs of classes whose boxes look like their own class, and when flipped like the other."""
    count = len(split.class_names)
    if count < 2 or not len((outlines := _outlines(split, pixel_range))[0]):
        return []
    maps, labels, owners = outlines
    shares = []
    for view in maps, maps[:, :, ::-1]:
        likeness = view.reshape(len(maps), -1) @ maps.reshape(len(maps), -1).T
        likeness[owners[:, None] == owners] = -1
        table = np.zeros((count, count), np.float32)
        np.add.at(table, (labels, labels[likeness.argmax(1)]), 1)
        shares.append(table / table.sum(1, keepdims=True).clip(min=_MIN_CROPS * 1.5))
    plain, flipped = shares
    becomes = (flipped >= 0.6) & (plain.diagonal() >= 0.65)[:, None] & ~np.eye(count, dtype=bool)
    return [split.class_names[label] for label in np.flatnonzero((becomes & becomes.T).any(1))]
