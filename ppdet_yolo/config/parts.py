"""Finding components and their arguments in a config, without building them."""

import copy
from collections.abc import Iterator
from typing import Any, NamedTuple

from ppdet_yolo.config.registry import Config, arguments_of, lookup, plain, split_spec
from ppdet_yolo.config.schema import READERS, ops_in


class Part(NamedTuple):
    cfg: Config
    spec: Any

    @property
    def name(self) -> str:
        return split_spec(self.spec)[0]

    @property
    def cls(self) -> Any:
        return lookup(self.name)

    @property
    def arguments(self) -> Config:
        return arguments_of(self.cfg, self.spec)

    @property
    def stated(self) -> Config:
        """The arguments that the config gives."""
        return (self.cfg.get(self.name) or {}) | split_spec(self.spec)[1]

    def update(self, **changes: Any) -> None:
        """Change the config, in the place that decides this part's arguments."""
        if isinstance(self.spec, dict):
            self.spec.update(changes)
        else:
            self.cfg[self.spec] = (self.cfg.get(self.spec) or {}) | changes


def parts_of(cfg: Config, spec: Any, role: str = "") -> Iterator[tuple[str, Part]]:
    """A component and all that it injects, each with the name of the argument that holds it."""
    for each in filter(None, spec if isinstance(spec, list | tuple) else [spec]):
        yield role, (part := Part(cfg, each))
        for key in getattr(part.cls, "__inject__", ()):
            yield from parts_of(cfg, part.arguments.get(key), key)


def model_parts(cfg: Config) -> dict[str, Part]:
    """By role, such as `backbone`, `loss` or `nms`."""
    return dict(parts_of(cfg, cfg["architecture"]))


def size_arguments(op: str, arguments: Config, size: int | list[int]) -> Config:
    """The arguments that make this op follow an `image_size`."""
    for_size = getattr(lookup(op), "for_size", None)
    return for_size(arguments, [size, size] if isinstance(size, int) else size) if for_size else {}


def with_image_size(cfg: Config) -> Config:
    """A copy whose ops all follow `image_size`, if that is set."""
    cfg = copy.deepcopy(cfg)
    for reader in READERS if isinstance(cfg.get("image_size"), int | list) else ():
        for name, arguments in ops_in(cfg.get(reader) or {}):
            arguments.update(size_arguments(name, arguments, cfg["image_size"]))
    return cfg


def with_stated_input(cfg: Config) -> Config:
    """A copy that says how images are prepared: the size that applies, and each op's defaults."""
    cfg = with_image_size(cfg)
    for reader in "EvalReader", "TestReader":
        for name, arguments in ops_in(cfg.get(reader) or {}):
            if hasattr(lookup(name), "facts"):
                stated = arguments_of({}, {**arguments, "name": name}).items()
                arguments.update({key: plain(value) for key, value in stated if value is not None})
    return cfg
