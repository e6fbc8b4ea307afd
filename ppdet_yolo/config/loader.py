"""Config files with their `_BASE_` chain, and `-o` overrides."""

import copy
import functools
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ppdet_yolo.config.registry import Config, check_type
from ppdet_yolo.config.schema import DEFAULTS, validate
from ppdet_yolo.config.unused import refuse_unused
from ppdet_yolo.config.yaml_text import parse_yaml, read_yaml
from ppdet_yolo.errors import InputError, did_you_mean

_PACKAGE = Path(__file__).parents[1]
# A wheel holds the configs inside the package, and a clone beside it.
PACKAGED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
_MAX_FILES = 100
_PATHS = ("data", "image_dir", "save_dir", "weights", "pretrain_weights", "darknet_cfg")
_FIRST = ("epoch=", "data=", "classes=")
_IN_EPOCHS = {
    "milestones",
    "max_epochs",
    "last_plateau_epochs",
    "epochs",
    "mixup_epoch",
    "mosaic_epoch",
    "grow_epoch",
}


Overrides = Mapping[str, Any] | Iterable[str]  # values by dotted key, or `KEY=VALUE` as in -o


def load_config(path: str | Path, overrides: Overrides = ()) -> Config:
    """Read and check a config. `path` may name a packaged one."""
    return checked(read_config(path), as_items(overrides), path)


def as_items(overrides: Overrides | None, **flags: Any) -> list[str]:
    """`KEY=VALUE` items. `flags` are arguments that stand for a key, and None where not given."""

    def plain(value: Any) -> Any:
        if not (isinstance(value, os.PathLike) or hasattr(value, "tolist")):
            raise InputError(f"An override must be a plain value, not {value!r}.")
        return os.fspath(value) if isinstance(value, os.PathLike) else value.tolist()

    def item(key: str, value: Any) -> str:
        if key == "data" and isinstance(value, list | tuple) and len(value) == 1:
            (value,) = value
        if key in _PATHS and isinstance(value, str | os.PathLike):
            return f"{key}={os.fspath(value)}"
        return f"{key}={json.dumps(value, ensure_ascii=False, default=plain)}"

    if isinstance(overrides, Mapping):
        overrides = [item(*pair) for pair in overrides.items()]
    given = [overrides] if isinstance(overrides, str) else list(overrides or ())
    return given + [item(*pair) for pair in flags.items() if pair[1] is not None]


def checked(cfg: Config, overrides: Iterable[str], origin: object) -> Config:
    overrides = list(overrides)
    try:
        cfg = override(cfg, overrides)
        validate(cfg)
        if isinstance(cfg.get("classes"), dict):  # as a checkpoint's JSON will have them
            cfg["classes"] = {str(old): new for old, new in cfg["classes"].items()}
        refuse_unused(cfg, overrides)
    except InputError as error:
        raise InputError(f"{origin}{' with -o' if overrides else ''}: {error}") from None
    return cfg


def find_config(name: str | Path, beside: Path = Path()) -> Path:
    packaged = {file.stem: file for file in PACKAGED.glob("*.yml")}
    if (beside / name).is_file():
        return beside / name
    if (stem := str(name).removesuffix(".yml")) in packaged:
        return packaged[stem]
    hint = did_you_mean(Path(name).stem, packaged)
    raise InputError(
        f"{beside / name}: no such config.{hint} The packaged ones are "
        f"{', '.join(sorted(packaged))}."
    )


def read_config(path: str | Path) -> Config:
    """The merged files over the defaults, unchecked."""
    return copy.deepcopy(DEFAULTS) | _read_chain(find_config(path), [])


def read_again(path: str | Path, before: Config) -> Config:
    """For a config that another release read as `before`. Only the user's own files are read anew,
    because the packaged recipes change between releases."""
    files: list[tuple[Path, Config]] = []
    _read_chain(find_config(path), files)
    own = [keys for file, keys in files if not file.resolve().is_relative_to(PACKAGED.resolve())]
    return functools.reduce(overlay, reversed(own), before)


def _read_chain(path: Path, files: list[tuple[Path, Config]]) -> Config:
    """`files` receives each file with its own keys, the one that wins first."""
    files.append((path, own := read_yaml(path)))
    if len(files) > _MAX_FILES:
        raise InputError(f"{path}: _BASE_ includes itself, or more than {_MAX_FILES} files.")
    bases = own.pop("_BASE_", None) or []
    check_type(f"{path}: _BASE_", bases, str | list[str])
    names = [bases] if isinstance(bases, str) else bases
    paths = [find_config(name.replace("\\", "/"), path.parent) for name in names]
    layers = [own, *(_read_chain(base, files) for base in reversed(paths))]
    return functools.reduce(overlay, reversed(layers), {})


def overlay(cfg: Config, changes: Config) -> Config:
    """A deep merge. A new `epoch` stretches what `cfg` counts in epochs, and new `data` or
    `classes` void its class count."""
    cfg = copy.deepcopy(cfg)
    if changes.get("data") not in (None, cfg.get("data")):
        _drop_class_counts(cfg)
        cfg.pop("image_dir", None)
    if "classes" in changes and changes["classes"] != cfg.pop("classes", None):
        _drop_class_counts(cfg)
    before, after = cfg.get("epoch"), changes.get("epoch")
    if isinstance(before, int) and isinstance(after, int) and 0 < before != after > 0:
        _stretch(cfg, before, after)
    return _merge(cfg, copy.deepcopy(changes))


def _drop_class_counts(section: Any) -> None:
    if isinstance(section, dict):
        section.pop("num_classes", None)
    for value in section.values() if isinstance(section, dict) else section:
        if isinstance(value, dict | list):
            _drop_class_counts(value)


def _stretch(cfg: Config, before: int, after: int) -> None:
    def scaled(value: Any) -> Any:
        if isinstance(value, list):
            return [scaled(item) for item in value]
        return value * after / before if isinstance(value, int | float) and value > 0 else value

    rate, reader = cfg.get("LearningRate"), cfg.get("TrainReader")
    schedulers = rate.get("schedulers") if isinstance(rate, dict) else None
    for section in [reader, *(schedulers if isinstance(schedulers, list) else [])]:
        if isinstance(section, dict):
            section.update({key: scaled(section[key]) for key in _IN_EPOCHS & section.keys()})


def _merge(base: Any, changes: Any) -> Any:
    if (
        isinstance(changes, dict)
        and isinstance(base, list)
        and all(isinstance(i, dict) for i in base)
    ):
        items = list(base)  # a mapping changes the ops that it names
        for name, arguments in changes.items():
            at = _position(items, str(name), str(name))
            items[at] = _merge(items[at], {name: arguments} if name in items[at] else arguments)
        return items
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    # Another class takes other arguments.
    if any(key in base and changes.get(key, base[key]) != base[key] for key in ("name", "type")):
        return changes
    return base | {key: _merge(base.get(key), value) for key, value in changes.items()}


def override(cfg: Config, overrides: Iterable[str]) -> Config:
    """Apply `a.b.c=value` items. In a list, a step is an index or the name of an op."""
    cfg = copy.deepcopy(cfg)
    # These go first, so that they do not undo what is given beside them.
    for item in sorted(overrides, key=lambda item: not item.startswith(_FIRST)):
        key, equals, text = item.partition("=")
        if not equals or not key:
            raise InputError(f"'{item}' is not of the form KEY=VALUE.")
        *parents, last = key.strip().split(".")
        is_path = key in _PATHS and text not in ("", "null")  # a folder may be called 2024
        if key == "data" and text.startswith("[") and not os.path.exists(text):
            is_path = False
        value = None if text == "None" else text if is_path else parse_yaml(text, key)
        if key == "epoch" and isinstance(value, int) and cfg.get("epoch"):
            # Stock files set `epoch` and mean this to stay, so only an override stretches it.
            for head in cfg.values():
                if isinstance(head, dict) and isinstance(
                    head.get("static_assigner_epoch"), int | float
                ):
                    head["static_assigner_epoch"] *= value / cfg["epoch"]
        if key in ("epoch", "data", "classes"):
            cfg = overlay(cfg, {key: value})
        section: Any = cfg
        for step in parents:
            section = _descend(section, step, key)
        if isinstance(section, list):
            section[_position(section, last, key)] = value
        else:
            section[last] = _merge(section.get(last), value)
    return cfg


def _position(items: list[Any], step: str, key: str) -> int:
    names = [
        str(item.get("name") or next(iter(item), "")) if isinstance(item, dict) else ""
        for item in items
    ]
    if step.isdecimal() and int(step) < len(items):
        return int(step)
    if step not in names:
        raise InputError(f"{key}: the list has no item '{step}'.{did_you_mean(step, names)}")
    return names.index(step)


def _descend(section: Any, step: str, key: str) -> Any:
    if isinstance(section, list):
        section = section[_position(section, step, key)]
        if isinstance(section, dict) and step in section:
            return _descend(section, step, key)
    else:
        if section.get(step) is None:
            section[step] = {}
        section = section[step]
    if not isinstance(section, dict | list):
        raise InputError(f"{key}: '{step}' is {section!r}, which has no keys of its own.")
    return section


def differences(old: Any, new: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[Any, Any, Any]]:
    """Each (path, old value, new value) that differs. An absent value counts as None."""
    if isinstance(old, dict) and isinstance(new, dict) and old.get("name") == new.get("name"):
        for key in old | new:
            yield from differences(old.get(key), new.get(key), (*path, key))
    elif old != new:
        yield path, old, new


def with_edits(cfg: Config, old: Config, new: Config) -> Config:
    """`cfg`, changed wherever `new` differs from `old`."""
    cfg = copy.deepcopy(cfg)
    for (*parents, last), _, value in differences(old, new):
        section, edited = cfg, new
        for step in parents:
            section, edited = _descend(section, step, last), edited[step]
        if last in edited:
            section[last] = value
        else:
            section.pop(last, None)
    return copy.deepcopy(DEFAULTS) | cfg
