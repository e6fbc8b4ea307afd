"""Our ops and model parts inside PaddleDetection. One line in its outermost config imports this:

    plugin: !!python/name:ppdet_yolo.plugin.install

A name that PaddleDetection owns gets the prefix `Fast`, and its own classes are left alone.
"""

import inspect
from collections.abc import Callable
from typing import Any

import ppdet.data.transform
import ppdet.modeling
from ppdet.core import workspace

from ppdet_yolo.config import registry
from ppdet_yolo.modeling.architecture import OneStage

# Its configs can name these, and it builds the rest (data sets, schedules, architecture) itself.
_OPS, _PARTS = ("ppdet_yolo.data.transforms.",), ("ppdet_yolo.modeling.", "ppdet_yolo.nms")
_installed: dict[str, str] = {}


def _constructor(cls: Any) -> Callable[..., None]:
    """Ours, taking PaddleDetection's spare arguments, and with no annotations for it to enforce."""

    def construct(self: Any, *args: Any, **kwargs: Any) -> None:
        ignored = getattr(cls, "__ignored__", ())
        cls.__init__(
            self, *args, **{key: value for key, value in kwargs.items() if key not in ignored}
        )

    signature = inspect.signature(cls.__init__)
    parameters = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    construct.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return construct


def _adopt(cls: Any, taken: bool) -> type:
    """A subclass that lives in this module, which is where PaddleDetection will look for it."""
    name = f"Fast{cls.__name__}" if taken else cls.__name__
    members = {"__module__": __name__, "__doc__": cls.__doc__, "__init__": _constructor(cls)}
    globals()[name] = adopted = type(name, (cls,), members)
    _installed[cls.__name__] = name
    return adopted


def install() -> dict[str, str]:
    """Register everything, once. Returns each component's name inside PaddleDetection."""
    for name, cls in registry.registered().items():
        if name in _installed or issubclass(cls, OneStage):
            continue
        if cls.__module__.startswith(_OPS):
            op = _adopt(cls, hasattr(ppdet.data.transform, name))
            setattr(ppdet.data.transform, op.__name__, op)
        elif cls.__module__.startswith(_PARTS):
            owned = isinstance(workspace.global_config.get(name), workspace.SchemaDict)
            workspace.register(_adopt(cls, owned))
    return dict(_installed)


install()
