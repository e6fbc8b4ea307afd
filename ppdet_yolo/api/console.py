"""Showing the log and the progress, for as long as a call lasts."""

import contextlib
import logging
import math
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from tqdm import tqdm

from ppdet_yolo.distributed import is_main

if TYPE_CHECKING:
    from ppdet_yolo.training.loop import Status

log = logging.getLogger("ppdet_yolo")
_MOST_SILENCE = 10  # seconds


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(record.getMessage())
        sys.stdout.flush()


@contextlib.contextmanager
def printing() -> Iterator[None]:
    handler, level, propagates = _Console(), log.level, log.propagate
    log.addHandler(handler)
    log.setLevel(logging.INFO if is_main() else logging.ERROR)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = propagates


def shown(verbose: bool) -> contextlib.AbstractContextManager[None]:
    """A host that shows our log its own way is left to it."""
    is_shown = log.hasHandlers() and log.isEnabledFor(logging.INFO)
    is_printed = any(isinstance(handler, _Console) for handler in log.handlers)
    return printing() if verbose and not (is_shown or is_printed) else contextlib.nullcontext()


class Progress:
    """A bar on a terminal, and plain lines elsewhere."""

    def __init__(self) -> None:
        self.first: tuple[float, float] | None = None
        self.bar: tqdm | None = None
        self.last_line = -math.inf

    def __call__(self, status: "Status") -> None:
        started, from_share = self.first = self.first or (time.monotonic(), status.done)
        text = f"epoch {status.epoch}, step {status.step}, loss {status.loss:.4g}, lr {status.rate:.3g}"
        if status.done > from_share:
            left = (time.monotonic() - started) * (1 - status.done) / (status.done - from_share)
            text += f", {tqdm.format_interval(left)} left"
        if sys.stdout.isatty() and log.isEnabledFor(logging.INFO):
            if self.bar is None:
                layout = "{percentage:3.0f}%|{bar}| {desc}"
                self.bar = tqdm(
                    total=1, bar_format=layout, file=sys.stdout, leave=False, miniters=0
                )
            self.bar.set_description_str(text, refresh=False)
            self.bar.update(min(1, status.done) - self.bar.n)
        elif status.logs or time.monotonic() - self.last_line > _MOST_SILENCE:
            self.last_line = time.monotonic()
            log.info(f"{status.done:4.0%} {text}")

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
