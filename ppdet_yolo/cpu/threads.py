"""Runs each kernel on all cores, as one part for each.

Numba's `prange` is no option in someone else's process: its threading layer is chosen once for
everyone, OpenMP's dies in a forked child, and the work queue takes longer to wake than a small layer
takes to run. Here a caller does any part that no worker has begun, so it never waits for one that
is asleep, descheduled or gone. The parts are fixed, so who runs one does not change the result.
"""

import contextlib
import ctypes
import functools
import os
import platform
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ppdet_yolo.cpu.jit import cached, helper
from ppdet_yolo.machine import PADDLE_LOCK, core_count

THREADS = core_count()
Part = tuple[int, int]  # which of how many

# The board has a row for each part, a cache line apart.
_STATE, _CODE, _ARGUMENTS, _YIELD = range(4)
_DONE, _POSTED, _RUNNING = range(3)
_SPINS_BEFORE_SLEEP, _SPINS_PER_YIELD = 100_000, 256  # a few milliseconds, and microseconds
_WORD = ir.IntType(64)
_PART_FUNCTION = ir.FunctionType(ir.VoidType(), [_WORD] * 3)
_ON_X86 = platform.machine().lower() in ("x86_64", "amd64")


def _state_pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return context.make_array(signature.args[0])(context, builder, args[0]).data


@intrinsic
def _state(_: Any, row: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(_state_pointer(context, builder, signature, args), "acquire", 8)

    return types.int64(row), generate


@intrinsic
def _advance(_: Any, row: Any, old: Any, new: Any) -> Any:
    """Change the row's state if it is `old`, and return whether it was."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _state_pointer(context, builder, signature, args)
        return builder.extract_value(builder.cmpxchg(pointer, *args[1:], "acq_rel", "acquire"), 1)

    return types.boolean(row, types.int64, types.int64), generate


@intrinsic
def _call(_: Any, code: Any, arguments: Any, part: Any, parts: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.call(builder.inttoptr(args[0], _PART_FUNCTION.as_pointer()), args[1:])

    return types.void(*[types.int64] * 4), generate


@intrinsic
def _pause(_: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if _ON_X86:
            kind = ir.FunctionType(ir.VoidType(), [])
            builder.call(
                cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.sse2.pause"), []
            )

    return types.void(), generate


@helper
def _wait(board: Any, spins: int) -> None:
    _pause()
    if spins % _SPINS_PER_YIELD == 0:
        _call(board[0, _YIELD], 0, 0, 0)


@helper
def _take(board: Any, part: int) -> bool:
    row = board[part]
    if _state(row) != _POSTED or not _advance(row, _POSTED, _RUNNING):
        return False
    _call(row[_CODE], row[_ARGUMENTS], part, len(board))
    return _advance(row, _RUNNING, _DONE)


@helper
def _run_parts(board: Any, code: int, arguments: int) -> None:
    for part in range(1, len(board)):
        board[part, _CODE], board[part, _ARGUMENTS] = code, arguments
        _advance(board[part], _DONE, _POSTED)
    _call(code, arguments, 0, len(board))
    for part in range(1, len(board)):
        _take(board, part)
    for part in range(1, len(board)):
        spins = 0
        while _state(board[part]) != _DONE:
            spins += 1
            _wait(board, spins)


def _serve_until_idle(board: Any, part: int) -> None:
    spins = 0
    while spins < _SPINS_BEFORE_SLEEP:
        spins = 1 if _take(board, part) else spins + 1
        _wait(board, spins)


_serve = cached(_serve_until_idle, "serve")


class _Workers:
    def __init__(self) -> None:
        self.board = np.zeros((THREADS, 16), np.int64)
        system: Any = ctypes.CDLL("kernel32" if os.name == "nt" else None)
        give_way = system.SwitchToThread if os.name == "nt" else system.sched_yield
        self.board[0, _YIELD] = ctypes.cast(give_way, ctypes.c_void_p).value or 0
        self.asleep = list(range(1, THREADS))
        self.pool: ThreadPoolExecutor | None = None

    def wake(self) -> None:
        if self.pool is None:
            _serve.compile((numba.typeof(self.board), types.int64))
            self.pool = ThreadPoolExecutor(THREADS - 1, "ppdet_yolo kernels")
        with contextlib.suppress(RuntimeError):  # no thread can start, so the caller does it all
            while self.asleep:
                self.pool.submit(self._work, self.asleep.pop())

    def _work(self, part: int) -> None:
        _serve(self.board, part)
        self.asleep.append(part)

    def stop(self) -> None:
        with PADDLE_LOCK:
            if self.pool is not None:
                self.pool.shutdown()
            self.pool = None

    def forget(self) -> None:
        self.pool, self.asleep = None, list(range(1, THREADS))


_WORKERS = _Workers()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_WORKERS.stop, after_in_child=_WORKERS.forget)


def _as_job(body: Any) -> Any:
    """Gives the addresses of a function that runs one part of `body`, and of its arguments."""

    @intrinsic
    def job(_: Any, arguments: Any) -> Any:
        kinds = (types.UniTuple(types.int64, 2), *arguments)
        body.compile(kinds)
        compiled = body.overloads[kinds]

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            context.add_linking_libs([compiled.library])
            stored = cgutils.alloca_once_value(builder, args[0])
            entry = ir.Function(
                builder.module, _PART_FUNCTION, builder.module.get_unique_name("part")
            )
            entry.linkage = "internal"
            inner = ir.IRBuilder(entry.append_basic_block())
            values = cgutils.unpack_tuple(
                inner, inner.load(inner.inttoptr(entry.args[0], stored.type))
            )
            part = context.make_tuple(inner, kinds[0], entry.args[1:])
            context.call_internal_no_propagate(
                inner, compiled.fndesc, compiled.signature, [part, *values]
            )
            inner.ret_void()
            addresses = [builder.ptrtoint(pointer, _WORD) for pointer in (entry, stored)]
            return context.make_tuple(builder, signature.return_type, addresses)

        return types.UniTuple(types.int64, 2)(arguments), generate

    return job


def kernel(function: Callable[..., None], kinds: Any = None) -> Callable[..., None]:
    """`function` takes its `Part` first, which callers leave out. They must hold PADDLE_LOCK.

    With `kinds`, one version is compiled for those argument types, whatever the arrays' layouts.
    """
    job = _as_job(numba.njit(error_model="numpy", _nrt=False, no_cpython_wrapper=True)(function))

    def launch(board: Any, arguments: Any) -> None:
        code, address = job(arguments)
        _run_parts(board, code, address)

    compiled = cached(launch, function.__name__)
    if kinds:
        compiled = compiled.compile((numba.typeof(_WORKERS.board), types.Tuple(kinds)))

    @functools.wraps(function)
    def run(*arguments: Any) -> None:
        if _WORKERS.asleep:
            _WORKERS.wake()
        compiled(_WORKERS.board, arguments)

    return run


@helper
def bounds(total: int, index: int, count: int) -> tuple[int, int]:
    """The start and end of one of `count` equal pieces."""
    return total * index // count, total * (index + 1) // count


@helper
def share(total: int, part: Part) -> Any:
    """This part's share of `range(total)`."""
    start, end = bounds(total, part[0], part[1])
    return range(start, end)
