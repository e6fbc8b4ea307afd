"""Deciding which of a file's arrays go to which of a model's."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from ppdet_yolo.errors import InputError, some_of
from ppdet_yolo.weights.pickles import Arrays

Shapes = Mapping[str, tuple[int, ...]]


def refuse_non_finite(arrays: Arrays, origin: object) -> None:
    if bad := [name for name, array in arrays.items() if not np.isfinite(array).all()]:
        raise InputError(f"{origin}: has NaN or infinite values, in {some_of(bad, 3)}.")


def check_exact(arrays: Arrays, shapes: Shapes, origin: object) -> None:
    """Scores from a model that is partly random would mean nothing."""
    problems = {
        "missing": [name for name in shapes if name not in arrays],
        "not in the model": [name for name in arrays if name not in shapes],
        "of another shape": [
            f"{name} is {list(arrays[name].shape)} and should be {list(shape)}"
            for name, shape in shapes.items()
            if name in arrays and arrays[name].shape != shape
        ],
    }
    if found := [
        f"{len(items)} {kind}: {some_of(items, 2)}" for kind, items in problems.items() if items
    ]:
        raise InputError(
            f"{origin}: does not match the model. Arrays " + "; ".join(found) + ". Use the config "
            "and the class count that it was trained with."
        )
    refuse_non_finite(arrays, origin)


def by_suffix(arrays: Arrays, shapes: Shapes) -> Arrays:
    """For each of the model's names, the array whose name is its longest dotted suffix."""
    found = {}
    for name in shapes:
        steps = name.split(".")
        suffixes = (".".join(steps[start:]) for start in range(max(1, len(steps) - 1)))
        if source := next((suffix for suffix in suffixes if suffix in arrays), None):
            found[name] = source
    # A backbone's `conv0.conv.weight` also ends names in the neck. The shortest name is its own.
    owners = {
        source: name for name, source in sorted(found.items(), key=lambda pair: -len(pair[0]))
    }
    return {name: arrays[source] for source, name in owners.items()}


def with_new_classes(
    old: np.ndarray, new: np.ndarray, groups: int, lead: int, start: int, sources: Sequence[int]
) -> np.ndarray:
    """An output layer for other classes. It keeps the first `start` rows, and in each of `groups`
    the `lead` rows before the classes. Class i is taken from `sources[i]`, unless that is -1."""
    merged = new[start:].reshape(groups, lead + len(sources), -1).copy()
    rows = np.array([*range(lead), *(lead + i if i >= 0 else -1 for i in sources)])
    merged[:, rows >= 0] = old[start:].reshape(groups, -1, new[0].size)[:, rows[rows >= 0]]
    return np.concatenate([old[:start], merged.reshape(-1, *new.shape[1:])])


def account(loaded: Mapping[str, object], shapes: Shapes) -> str:
    """For instance "backbone 260/260, neck 0/100"."""
    have, total = (Counter(name.split(".")[0] for name in names) for names in (loaded, shapes))
    return ", ".join(f"{part} {have[part]}/{count}" for part, count in total.items())
