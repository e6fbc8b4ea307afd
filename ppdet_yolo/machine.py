"""What this process may use: cores, memory and a cache folder."""

import contextlib
import ctypes
import functools
import os
import platform
import threading
from collections.abc import Iterator
from pathlib import Path

import platformdirs

# Paddle's current device, and the kernels' threads and scratch memory, serve one caller at a time.
PADDLE_LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=PADDLE_LOCK.acquire,
        after_in_parent=PADDLE_LOCK.release,
        after_in_child=PADDLE_LOCK.release,
    )


@functools.cache
def core_count() -> int:
    """The cores allowed by affinity and container quota, shared among this machine's ranks."""
    import joblib

    if stated := os.environ.get("PPDET_YOLO_THREADS"):
        return max(1, int(stated))
    return max(1, joblib.cpu_count() // int(os.environ.get("PADDLE_LOCAL_SIZE", 1)))


def cache_folder() -> Path:
    return Path(os.environ.get("PPDET_YOLO_CACHE") or platformdirs.user_cache_dir("ppdet_yolo"))


def _set_allocator(trim_threshold: int, mmap_max: int) -> None:
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        # Any setting stops glibc raising its own mmap threshold, so that gets its highest value.
        for option, value in (-1, trim_threshold), (-4, mmap_max), (-3, 32 << 20):
            libc.mallopt(option, value)
        libc.malloc_trim(0)


@functools.cache
def keep_freed_memory() -> None:
    """Paddle frees every CPU tensor, and glibc then faults each page of the next one in again.

    It changes the whole process, so prediction from Python goes without.
    """
    _set_allocator(trim_threshold=-1, mmap_max=0)


@contextlib.contextmanager
def keeping_freed_memory() -> Iterator[None]:
    was_kept = keep_freed_memory.cache_info().currsize
    keep_freed_memory()
    try:
        yield
    finally:
        if not was_kept:
            keep_freed_memory.cache_clear()
            _set_allocator(trim_threshold=64 << 20, mmap_max=65536)
