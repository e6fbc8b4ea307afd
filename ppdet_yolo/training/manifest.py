"""What a run was trained on, image by image, so that a resume can say what has changed."""

import hashlib
import json
import logging
import os
import zlib
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field, replace

import numpy as np

from ppdet_yolo.config.registry import Config
from ppdet_yolo.data.dataset import OBJECT, Record, Split
from ppdet_yolo.data.hold_out import image_key
from ppdet_yolo.data.reader import most_unreadable
from ppdet_yolo.data.splits import TrainingData
from ppdet_yolo.errors import InputError, some_of

log = logging.getLogger(__name__)
_Entry = tuple[str, int]  # an image's key, and a checksum of its boxes
_Layout = tuple[int, int, list[list[float]]]  # an image's width, height and boxes


def _entries(split: Split | None) -> list[_Entry]:
    records = split.records if split else []
    return [(image_key(record), zlib.crc32(record.objects.tobytes())) for record in records]


def _name(entry: _Entry) -> str:
    return entry[0].rpartition(":")[0]


def _compare(before: list[_Entry], now: list[_Entry]) -> tuple[list[str], list[str]]:
    """The names of the images that are gone, and a phrase for each other kind of change."""
    lost, gained = Counter(before) - Counter(now), Counter(now) - Counter(before)
    lost_keys, lost_names = {key for key, _ in lost}, set(map(_name, lost))
    kinds = defaultdict(list)
    for entry in gained:
        if entry[0] in lost_keys:
            kinds["changed labels"].append(_name(entry))
        else:
            kinds["a changed file" if _name(entry) in lost_names else "been added"].append(
                _name(entry)
            )
    gone = sorted((Counter(map(_name, lost)) - Counter(map(_name, gained))).elements())
    return gone, [
        f"{some_of(names)} {'has' if len(names) == 1 else 'have'} {kind}"
        for kind, names in kinds.items()
    ]


@dataclass
class Manifest:
    class_names: list[str]
    train: list[_Entry]
    val: list[_Entry]
    # Those of each training image, if the reader draws by them.
    labels: list[list[int]] = field(default_factory=list)
    layouts: list[_Layout] = field(default_factory=list)

    @classmethod
    def of(cls, data: TrainingData) -> "Manifest":
        return cls(data.train.class_names, _entries(data.train), _entries(data.val))

    @classmethod
    def for_run(cls, data: TrainingData, cfg: Config) -> "Manifest":
        manifest, records = cls.of(data), data.train.records
        if cfg.get("tile") or (cfg.get("TrainReader") or {}).get("balance_classes"):
            manifest.labels = [r.trainable["label"].tolist() for r in records]
        if cfg.get("tile"):
            manifest.layouts = [(r.width, r.height, r.trainable["box"].tolist()) for r in records]
        return manifest

    def differences(self, other: "Manifest") -> list[str]:
        if self == other:
            return []
        gone, changes = _compare(self.train + self.val, other.train + other.val)
        return [*(f"{name} is missing" for name in gone), *changes] or [
            "the classes or the images' order"
        ]

    def restored(self, data: TrainingData, finished: bool) -> TrainingData:
        """The data in the run's own order. A few images may be gone, and are then skipped."""
        now = Manifest.of(data)
        if now.class_names != self.class_names:
            raise InputError(
                f"the classes were {some_of(self.class_names, 10)}, and are {some_of(now.class_names, 10)}"
            )
        gone, changes = _compare(self.train, now.train)
        if len(gone) > most_unreadable(len(self.train)) or (gone and changes):
            changes.append(f"{some_of(gone)} can no longer be read")
        if val_changes := _compare(self.val, now.val)[1]:
            if finished:
                changes += [f"in validation, {change}" for change in val_changes]
            else:
                log.warning(
                    f"Later scores will not compare with earlier ones: {'; '.join(val_changes)}"
                )
        if changes:
            raise InputError("; ".join(changes))
        if gone:
            log.warning(f"These images can no longer be read, and are skipped: {some_of(gone)}")
        present: defaultdict[_Entry, deque[Record]] = defaultdict(deque)
        for entry, record in zip(now.train, data.train.records, strict=True):
            present[entry].append(record)
        records = [
            present[entry].popleft() if present[entry] else self._stand_in(index)
            for index, entry in enumerate(self.train)
        ]
        return replace(data, train=replace(data.train, records=records))

    def _stand_in(self, index: int) -> Record:
        """A path that cannot exist keeps the place of an image that is gone, and its share of draws."""
        labels = self.labels[index] if self.labels else []
        objects = np.zeros(len(labels), OBJECT)
        objects["label"] = labels
        record = Record(os.path.join(os.devnull, _name(self.train[index])), "", objects)
        if self.layouts:
            record.width, record.height, boxes = self.layouts[index]
            objects["box"] = np.reshape(boxes, (-1, 4))
        return record


def fingerprint(data: TrainingData) -> str:
    """All that a state of format version 1 holds of its data."""
    keys = [data.train.class_names, *map(image_key, data.train.records)]
    digest = hashlib.sha256(json.dumps(keys).encode())
    objects, owners = data.train.objects()
    digest.update(objects.tobytes() + owners.astype("<i8").tobytes())
    return digest.hexdigest()
