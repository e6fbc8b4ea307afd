"""Classes by name: choosing them, and matching them between splits, data sets and a model."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ppdet_yolo.class_names import class_name
from ppdet_yolo.data.dataset import Findings, Split
from ppdet_yolo.errors import InputError, did_you_mean, some_of

log = logging.getLogger(__name__)
PARTLY_LABELLED = (
    "Classes that only some of the data sets label. Where the others show such objects, they teach "
    "them as background: label them, or drop the class with `classes`"
)


def box_counts(split: Split) -> np.ndarray:
    return np.bincount(split.objects()[0]["label"], minlength=len(split.class_names))


def _renames(choice: Any) -> dict[str, str | None]:
    pairs = choice.items() if isinstance(choice, Mapping) else zip(choice, choice, strict=True)
    return {class_name(str(a)): None if b is None else class_name(str(b)) for a, b in pairs}


def renamed(names: Sequence[str], choice: Any) -> list[str | None]:
    """Each name under the config's `classes`, with None for one that is dropped.

    A list keeps only its own. A mapping renames its own, and keeps the others.
    """
    renames, keeps_others = _renames(choice or {}), not isinstance(choice, list)
    return [renames.get(name, name if keeps_others else None) for name in names]


def chosen(split: Split, choice: Any) -> Split:
    new = renamed(split.class_names, choice)
    order = list(_renames(choice)) if isinstance(choice, list) else new
    index = {name: i for i, name in enumerate(dict.fromkeys(n for n in order if n and n in new))}
    return split.relabelled(list(index), [index.get(name or "", -1) for name in new])


def refuse_unknown(choice: Any, known: Sequence[str]) -> None:
    known = list(dict.fromkeys(known))
    if unknown := [name for name in _renames(choice or {}) if name not in known]:
        raise InputError(
            f"`classes` names '{unknown[0]}', but the data has only {some_of(known, 20)}."
            f"{did_you_mean(unknown[0], known)}"
        )


def joined(splits: Sequence[Split], choice: Any = None) -> Split:
    """One split from several data sets'. Their ids would clash, and are dropped."""
    if len(splits) == 1:
        return splits[0]
    spellings: dict[str, str] = {}
    for name in (name for split in splits for name in split.class_names):
        if (twin := spellings.setdefault(name.casefold(), name)) != name:
            raise InputError(
                f"One data set has the class '{twin}', and another has '{name}'. Join them with "
                f'-o "classes={{{name}: {twin}}}".'
            )
    names = list(spellings.values())
    records = [
        replace(record, id=None)
        for split in splits
        for record in split.relabelled(names, list(map(names.index, split.class_names))).records
    ]
    whole = Split("+".join(dict.fromkeys(split.name for split in splits)), records, names)
    return chosen(whole, choice) if isinstance(choice, list) else whole  # for the list's order


def partly_labelled(by_set: Mapping[str, Split]) -> list[str]:
    """A phrase for each data set that has no boxes of a class that another has."""
    present = {
        where: [name for name, n in zip(s.class_names, box_counts(s), strict=True) if n]
        for where, s in by_set.items()
    }
    everything = list(dict.fromkeys(name for names in present.values() for name in names))
    lacking = {where: [n for n in everything if n not in own] for where, own in present.items()}
    return [f"{where} has no {some_of(names, 10)}" for where, names in lacking.items() if names]


def unified(splits: Sequence[Split], findings: Findings) -> list[Split]:
    """The splits on one list of classes: the first's, then any others that have boxes."""
    names = list(splits[0].class_names)
    for split in splits[1:]:
        spelled = {name.casefold(): name for name in names}
        for name, count in zip(split.class_names, box_counts(split), strict=True):
            if name in names or not count:
                continue
            if twin := spelled.get(name.casefold()):
                findings.faults.append(
                    f"{split.source_of(name)}: the {split.name} split has the class '{name}', and "
                    f"{splits[0].name} has '{twin}'. Spell them alike."
                )
            findings.note(f"Classes that the {splits[0].name} split lacks", name)
            names.append(name)
    index = {name: i for i, name in enumerate(names)}
    return [s.relabelled(names, [index.get(name, -1) for name in s.class_names]) for s in splits]


def pair_names(ours: Sequence[str], theirs: Sequence[str], by_position: bool) -> list[int]:
    """For each of our classes, its index among theirs, or -1.

    `by_position` is for Darknet models, whose lists spell a few classes their own way: where the
    counts are equal and most names agree at the same index, the rest are paired too.
    """
    index = {name: i for i, name in enumerate(theirs)}
    positions = [index.get(name, -1) for name in ours]
    agreeing = sum(position == i for i, position in enumerate(positions))
    if by_position and len(ours) == len(theirs) < 2 * agreeing:
        paired = [i for i, at in enumerate(positions) if at < 0 and theirs[i] not in ours]
        for i in paired:
            positions[i] = i
        if paired:
            pairs = ", ".join(f"{theirs[i]} = {ours[i]}" for i in paired)
            log.info(f"Classes spelled differently, paired by position: {pairs}")
    return positions


def for_model(split: Split, class_names: Sequence[str], by_position: bool) -> Split:
    """The split with a model's class indices. A class that the model lacks is refused."""
    positions = pair_names(split.class_names, class_names, by_position)
    rows = zip(split.class_names, positions, box_counts(split), strict=True)
    if unknown := [name for name, position, count in rows if position < 0 and count]:
        raise InputError(
            f"{split.source_of(unknown[0])}: has the class '{unknown[0]}'. Of the {split.name} "
            f"split's classes, the model lacks {some_of(unknown, 10)}. It knows "
            f"{some_of(class_names, 10)}."
            f"{did_you_mean(unknown[0], class_names)}"
        )
    return split.relabelled(class_names, positions)
