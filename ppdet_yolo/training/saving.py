"""What a run writes, and when. Only the first rank writes."""

import time
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from ppdet_yolo import distributed
from ppdet_yolo.errors import RunError
from ppdet_yolo.training.curves import Curves
from ppdet_yolo.training.optimizer import Optimizer
from ppdet_yolo.training.resume import Progress
from ppdet_yolo.training.run_folder import RunFolder
from ppdet_yolo.weights import checkpoint
from ppdet_yolo.weights.checkpoint import Description
from ppdet_yolo.weights.pickles import Arrays

_MOST_UNSAVED, _CHEAP_SAVE = 600, 0.5  # seconds


class Saver:
    def __init__(
        self, description: Description, folder: RunFolder, optimizer: Optimizer, progress: Progress
    ) -> None:
        self.description, self.folder = description, folder
        self.optimizer, self.progress = optimizer, progress
        self.curves = Curves(description.config, folder.path)
        self.last_save, self.save_seconds = time.monotonic(), 0.0

    def __enter__(self) -> None:
        if distributed.is_main():
            self.folder.write_config(self.description.config)
            self.folder.write_history(self.progress.history)

    def __exit__(self, *_: object) -> None:
        self.curves.close()

    def is_overdue(self) -> bool:
        return time.monotonic() - self.last_save > _MOST_UNSAVED

    def save_weights(
        self, epoch: int, is_best: bool, is_last: bool, is_snapshot: bool, threshold: float | None
    ) -> None:
        keep, folder = self.description.config["keep_snapshots"], self.folder
        wanted = {
            folder.best: is_best,
            folder.final: is_last,
            folder.snapshot(epoch): keep and is_snapshot and not is_last,
        }
        if distributed.is_main() and any(wanted.values()):
            weights = self.optimizer.final_weights()
            for path in filter(wanted.get, wanted):
                self._save(path, weights, replace(self.description, threshold=threshold))
            folder.prune_snapshots(keep)

    def save_epoch(self) -> None:
        if distributed.is_main():
            self.folder.write_history(self.progress.history)
            self.curves.add(self.progress.history, self.progress.finished)
        # A large state and short epochs would spend the run on the disk.
        is_due = time.monotonic() - self.last_save > 20 * (self.save_seconds - _CHEAP_SAVE)
        if is_due or self.progress.finished:
            self.save_state()

    def save_state(self) -> None:
        started, progress = time.monotonic(), self.progress
        if distributed.is_main():
            # A finished run needs only the record that it is finished.
            arrays, progress.optimizer = ({}, {}) if progress.finished else self.optimizer.state()
            self._save(
                self.folder.state,
                arrays,
                replace(self.description, training=msgspec.to_builtins(progress)),
            )
        self.last_save = time.monotonic()
        self.save_seconds = self.last_save - started

    def _save(self, path: Path, arrays: Arrays, description: Description) -> None:
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise self.diverged(f"The weights are not finite after step {self.optimizer.steps}")
        checkpoint.save(path, arrays, description)

    def diverged(self, cause: str) -> RunError:
        state = self.folder.state
        kept = f" The last good state stays in {state}." if state.exists() else ""
        return RunError(
            f"{cause} (epoch {self.progress.epoch + 1}). Lower LearningRate.base_lr, or set "
            f"OptimizerBuilder.clip_grad_by_norm.{kept}"
        )
