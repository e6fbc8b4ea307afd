"""YAML as plain values: no code runs, and nesting and aliases are bounded."""

import logging
import re
from pathlib import Path
from typing import Any

import yaml

from ppdet_yolo.errors import InputError
from ppdet_yolo.files import MEGABYTE, read_bytes

log = logging.getLogger(__name__)
MAX_BYTES, MAX_DEPTH, MAX_VALUES = 2 * MEGABYTE, 32, 200_000
PLUGIN_TAG = "tag:yaml.org,2002:python/name:ppdet_yolo.plugin.install"


class _Loader(yaml.SafeLoader):
    def __init__(self, stream: Any, origin: object) -> None:
        super().__init__(stream)
        self.origin = origin
        self.depth = self.values = 0
        self.sizes: dict[int, int] = {}

    def fetch_flow_collection_start(self, token: Any) -> None:
        # The scanner looks ahead, in quadratic time, before the composer sees any depth.
        if self.flow_level > MAX_DEPTH:
            raise yaml.YAMLError(f"it nests deeper than the limit of {MAX_DEPTH} levels")
        super().fetch_flow_collection_start(token)

    def compose_node(self, parent: Any, index: Any) -> Any:
        alias, before = self.check_event(yaml.AliasEvent), self.values
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise yaml.YAMLError(f"it nests deeper than the limit of {MAX_DEPTH} levels")
        node = super().compose_node(parent, index)
        self.depth -= 1
        # An alias to a node that is still open has no size yet: it would expand without end.
        self.values += self.sizes.get(id(node), MAX_VALUES + 1) if alias else 1
        self.sizes.setdefault(id(node), self.values - before)
        if self.values > MAX_VALUES:
            raise yaml.YAMLError(f"it expands past the limit of {MAX_VALUES:,} values")
        if isinstance(node, yaml.MappingNode) and not alias:
            seen = set()
            for key, _ in node.value:
                if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                    if key.value in seen:
                        self.repeated(
                            f"line {key.start_mark.line + 1} sets '{key.value}' a second time"
                        )
                    seen.add(key.value)
        return node

    def repeated(self, where: str) -> None:
        """Some of PaddleDetection's stock configs do."""
        log.warning(f"{self.origin}: {where}, and the later value holds.")


def _component(loader: _Loader, name: str, node: Any) -> dict[Any, Any]:
    """`!Name {...}` is `{name: Name, ...}`."""
    return {"name": name} | (loader.construct_mapping(node, deep=True) if node.value else {})


def _refuse_tag(loader: _Loader, suffix: str, node: Any) -> None:
    raise yaml.YAMLError(
        f"line {node.start_mark.line + 1} has the tag !!python/{suffix}, and Python tags are "
        "refused. Name your own modules in `custom_imports`"
    )


_Loader.add_multi_constructor("!", _component)
_Loader.add_multi_constructor("tag:yaml.org,2002:python/", _refuse_tag)
_Loader.add_constructor(PLUGIN_TAG, lambda loader, node: None)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda loader, node: node.value)
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), "-+.0123456789"
)


class _TextLoader(_Loader):
    """Every scalar as it was written, so that a class named `no` or `007` keeps its name."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012

    def repeated(self, where: str) -> None:
        raise yaml.YAMLError(where)


def parse_yaml(text: str | bytes, origin: object, as_text: bool = False) -> Any:
    try:
        return (_TextLoader if as_text else _Loader)(text, origin).get_single_data()
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise InputError(f"{origin}: is not valid YAML ({line}{error.problem}).") from None
    except yaml.reader.ReaderError:
        raise InputError(f"{origin}: is not UTF-8 text. Save it with that encoding.") from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:
        raise InputError(f"{origin}: {error}.") from None


def read_yaml(path: str | Path, as_text: bool = False) -> dict[str, Any]:
    content = parse_yaml(read_bytes(path, MAX_BYTES), path, as_text)
    if content is not None and not isinstance(content, dict):
        raise InputError(f"{path}: must hold `key: value` pairs at its top level.")
    return content or {}
