"""The data sets that a config names under TrainDataset and EvalDataset."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from ppdet_yolo.class_names import read_names
from ppdet_yolo.config.registry import register
from ppdet_yolo.config.schema import Amount, Positive
from ppdet_yolo.data.dataset import Findings, Split
from ppdet_yolo.data.formats import coco, voc
from ppdet_yolo.data.sample import sample_folder
from ppdet_yolo.data.tree import Tree, split_in
from ppdet_yolo.errors import InputError


@dataclass
class _DataSet:
    """Images with no object are kept, unless `allow_empty` or `empty_ratio` says otherwise."""

    __ignored__ = ("data_fields", "use_default_label")

    dataset_dir: str | None = None
    image_dir: str | None = None
    anno_path: str | None = None
    sample_num: int = -1
    allow_empty: bool = True
    empty_ratio: Amount = 1.0
    repeat: Positive = 1

    def _read(self, findings: Findings) -> Split:
        raise NotImplementedError

    def describe(self) -> str:
        return self._existing(self.anno_path)

    def _existing(self, relative: str | None) -> str:
        path = Path(self.dataset_dir or "", (relative or "").replace("\\", "/"))
        if not path.exists():
            raise InputError(
                f"{path}: no such file or folder. Correct the config's data set, or give yours "
                "with --data. The scripts under dataset/ download COCO and VOC."
            )
        return Path(os.path.abspath(path)).as_posix()

    def load(self, findings: Findings) -> Split:
        split = self._read(findings)
        records = split.records[: self.sample_num] if self.sample_num > 0 else split.records
        empty = [i for i, record in enumerate(records) if not len(record.objects)]
        room = len(empty) if self.allow_empty else 0
        if self.empty_ratio < 1:
            share = self.empty_ratio / (1 - self.empty_ratio)
            room = min(room, int((len(records) - len(empty)) * share))
        dropped = set(empty[room:])
        for i in sorted(dropped):
            findings.note("Images with no object, left out as the config asks", records[i].path)
        kept = [record for i, record in enumerate(records) if i not in dropped]
        return replace(split, records=kept * self.repeat)


@register
@dataclass
class COCODataSet(_DataSet):
    load_crowd: bool = False  # crowd regions are always loaded, and are never targets

    def _read(self, findings: Findings) -> Split:
        path, images = self._existing(self.anno_path), self._existing(self.image_dir)
        return coco.read(split_in(Path(path).stem), path, Tree(images, images), findings)


@register
@dataclass
class VOCDataSet(_DataSet):
    label_list: str | None = None

    def _read(self, findings: Findings) -> Split:
        path = self._existing(self.anno_path)
        names = read_names(self._existing(self.label_list)) if self.label_list else None
        found = voc.find(Tree(self._existing(self.image_dir)), path, names)
        if not found:
            raise InputError(f"{self._existing(self.image_dir)}: holds no VOC XML files.")
        (read,) = found[0].splits.values()
        return read(findings)


@register
@dataclass
class SampleDataSet:
    split: Literal["train", "val"] = "train"

    def describe(self) -> str:
        return "the built-in sample set of drawn shapes (use --data for your own)"

    def load(self, findings: Findings) -> Split:
        folder = sample_folder()
        return coco.read(self.split, str(folder / f"{self.split}.json"), Tree(folder), findings)
