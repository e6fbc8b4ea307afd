"""Runs a reader's ops on samples, and stacks the results into a batch."""

import random
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from ppdet_yolo.config.parts import with_image_size
from ppdet_yolo.config.registry import Config, create
from ppdet_yolo.config.schema import ops_in
from ppdet_yolo.data.transforms.labels import padded
from ppdet_yolo.data.transforms.op import PER_BOX, Op, Rng, rendered
from ppdet_yolo.errors import InputError

_GLOBAL_GENERATORS = threading.Lock()


def _run_foreign(op: Any, data: Any, rng: Rng) -> Any:
    """A user's op draws from the global generators, so it gets them alone, and seeded."""
    seed, data = int(rng.integers(2**32)), rendered(data)
    with _GLOBAL_GENERATORS:
        np.random.seed(seed)
        random.seed(seed)
        return op(data)


def _stack(arrays: list[np.ndarray]) -> np.ndarray:
    whole = arrays[0].base
    if isinstance(whole, np.ndarray) and whole.shape == (len(arrays), *arrays[0].shape):
        rows = zip(arrays, whole, strict=True)
        if all(a.__array_interface__ == b.__array_interface__ for a, b in rows):
            return whole  # an op made them as the rows of one array
    return np.stack(arrays)


def collate(samples: Sequence[Any]) -> dict[str, np.ndarray]:
    """Per-box fields are padded with zeros to the longest. Fields that are not arrays are left out."""
    batch = {}
    for key, first in samples[0].items():
        if isinstance(first, np.ndarray) and all(key in sample for sample in samples):
            values = [sample[key] for sample in samples]
            if key in PER_BOX:
                values = [padded(rows, max(map(len, values))) for rows in values]
            batch[key] = _stack(values)
    return batch


class Pipeline:
    def __init__(self, cfg: Config, section: Config) -> None:
        self.sample_ops, self.batch_ops = (
            [
                create(cfg, {**arguments, "name": name})
                for name, arguments in ops_in({stage: section.get(stage)})
            ]
            for stage in ("sample_transforms", "batch_transforms")
        )

    def facts(self) -> Config:
        """What the ops do to an image: its size, and input = (RGB * scale - mean) / std."""
        facts = {"scale": 1, "mean": [0, 0, 0], "std": [1, 1, 1]}
        for op in self.sample_ops + self.batch_ops:
            facts |= op.facts() if hasattr(op, "facts") else {}
        return facts

    @staticmethod
    def run(ops: Sequence[Any], data: Any, rng: Rng, files: Sequence[str]) -> Any:
        for op in ops:
            try:
                ours = isinstance(op, Op) and type(op).__call__ is Op.__call__
                data = op.run(data, rng) if ours else _run_foreign(op, data, rng)
                if data is None:
                    raise TypeError("it returned None, and must return the sample")
            except InputError:
                raise
            except (Exception, SystemExit) as error:
                raise InputError(
                    f"{type(op).__name__} failed on {', '.join(files)}: "
                    f"{type(error).__name__}: {error}"
                ) from error
        return data

    def finish(self, samples: list[Any], rng: Rng, files: Sequence[str]) -> dict[str, np.ndarray]:
        """Run the batch ops, and stack."""
        samples = rendered(self.run(self.batch_ops, samples, rng, files))
        if len({sample["image"].shape for sample in samples}) > 1:
            raise InputError(
                f"The images of a batch differ in size after the reader's ops ({', '.join(files)}). "
                "Resize or Pad them to one size, or set batch_size to 1."
            )
        return collate(samples)


def input_facts(cfg: Config) -> Config:
    """What evaluation does to an image, with the `height` and `width` that it resizes to."""
    cfg = with_image_size(cfg)
    facts = Pipeline(cfg, cfg.get("EvalReader") or {}).facts()
    if "height" not in facts:
        raise InputError("The EvalReader needs a Resize op, to give the network's input size.")
    return facts
