"""A Darknet `.cfg` file as a list of plain nodes, each with its inputs, channels and stride."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ppdet_yolo.errors import InputError
from ppdet_yolo.files import MEGABYTE, read_text

Node = dict[str, Any]
MAX_LAYERS, MAX_CHANNELS, MAX_WINDOW = 2000, 65536, 31
_ACTIVATIONS = {"logistic": "sigmoid"} | {
    n: n for n in ("linear", "relu", "leaky", "mish", "swish")
}
_ALIASES = {"conv": "convolutional", "max": "maxpool", "network": "net"}
_TRAINING_ONLY = {"stopbackward", "learning_rate", "onlyforward", "burnin_update"}
_OPTIONS = {
    "convolutional": {
        "filters",
        "size",
        "stride",
        "pad",
        "padding",
        "groups",
        "batch_normalize",
        "activation",
    },
    "shortcut": {"from", "activation"},
    "route": {"layers", "groups", "group_id"},
    "maxpool": {"size", "stride", "padding"},
    "upsample": {"stride"},
    "dropout": {"probability"},
}


@dataclass
class _Section:
    kind: str
    where: str
    options: dict[str, str] = field(default_factory=dict)

    def refuse(self, cause: str) -> InputError:
        return InputError(f"{self.where}: [{self.kind}] {cause}.")

    def numbers(self, key: str, kind: Any, default: Any = None) -> list[Any]:
        if key not in self.options and default is not None:
            return [default]
        try:
            if values := [kind(item) for item in self.options[key].split(",") if item.strip()]:
                return values
        except (KeyError, ValueError):
            pass
        raise self.refuse(f"needs numbers in `{key}`")

    def number(self, key: str, default: Any, low: float, high: float, kind: Any = int) -> Any:
        value, *rest = self.numbers(key, kind, default)
        if rest or not low <= value <= high:
            raise self.refuse(
                f"has {key}={self.options.get(key, value)}, which must be {low} to {high}"
            )
        return value

    def activation(self, default: str) -> str:
        if (name := self.options.get("activation", default)) not in _ACTIVATIONS:
            raise self.refuse(f"has the activation '{name}', which is not supported")
        return _ACTIVATIONS[name]


@dataclass
class DarknetCfg:
    """`yolos` run from coarse to fine. Each has its `conv` node, `anchors` and `scale_x_y`."""

    name: str
    size: list[int]
    nodes: list[Node]
    yolos: list[Node]
    letter_box: bool
    flips: bool
    diou_power: float | None  # for NMS


def _sections(path: Path) -> list[_Section]:
    sections: list[_Section] = []
    for number, line in enumerate(read_text(path, MEGABYTE).splitlines(), 1):
        line, where = "".join(line.partition("#")[0].lower().split()), f"{path}: line {number}"
        if line.startswith("["):
            sections.append(_Section(_ALIASES.get(line.strip("[]"), line.strip("[]")), where))
        elif line and not line.startswith(";"):
            key, equals, value = line.partition("=")
            if not (sections and equals):
                raise InputError(f"{where}: is neither a [section] nor a key=value inside one.")
            sections[-1].options.setdefault(key, value)  # Darknet takes the first
    if not sections or sections[0].kind != "net" or len(sections) > MAX_LAYERS:
        raise InputError(f"{path}: must start with [net], and have at most {MAX_LAYERS} layers.")
    return sections


def parse(path: Path) -> DarknetCfg:
    net, *sections = _sections(path)
    net.number("channels", 3, 3, 3)
    size = [net.number(key, None, 32, 8192) for key in ("height", "width")]
    nodes: list[Node] = []
    yolos = []
    for section in sections:
        if section.kind == "yolo":
            yolos.append(_yolo(section, nodes))
            nodes.append({"kind": "yolo", "inputs": []})
        else:
            nodes.append(_node(section, nodes))
    if not yolos or len({yolo["classes"] for yolo in yolos}) > 1:
        raise InputError(f"{path}: needs [yolo] layers, all with the same number of classes.")
    # Darknet suppresses as the last [yolo] layer says.
    diou_power = _diou_power(next(s for s in reversed(sections) if s.kind == "yolo"))
    yolos.sort(key=lambda yolo: -nodes[yolo["conv"]]["total_stride"])
    if any(side % node.get("total_stride", 1) for side in size for node in nodes):
        raise net.refuse(f"has a size of {size[1]}x{size[0]}, which its strides do not divide")
    letter_box, flips = bool(net.number("letter_box", 0, 0, 1)), bool(net.number("flip", 1, 0, 1))
    return DarknetCfg(path.name, size, nodes, yolos, letter_box, flips, diou_power)


def _diou_power(section: _Section) -> float | None:
    # Despite its name, Darknet's greedynms is DIoU-NMS with a fixed power.
    powers = {
        "default": None,
        "greedynms": 0.6,
        "diounms": section.number("beta_nms", 0.6, 0, 10, float),
    }
    if (kind := section.options.get("nms_kind", "default")) not in powers:
        raise section.refuse(f"has nms_kind={kind}, which is not one of {', '.join(powers)}")
    return powers[kind]


def _node(section: _Section, nodes: list[Node]) -> Node:
    if section.kind not in _OPTIONS:
        raise section.refuse(f"is not supported. These are: {', '.join(_OPTIONS)}, yolo")
    if unknown := sorted(section.options.keys() - _OPTIONS[section.kind] - _TRAINING_ONLY):
        raise section.refuse(f"has the option `{unknown[0]}`, which is not supported")
    here = len(nodes)
    inputs = [] if section.kind == "route" else [here - 1]
    if key := {"route": "layers", "shortcut": "from"}.get(section.kind):
        inputs += [i + here if i < 0 else i for i in section.numbers(key, int)]
    if any(not (0 <= i < here and nodes[i]["inputs"]) for i in inputs if (i, here) != (-1, 0)):
        raise section.refuse("takes a layer that does not come before it, or that ends in a [yolo]")
    sources = [nodes[i] if i >= 0 else {"channels": 3, "total_stride": 1} for i in inputs]
    if len({source["total_stride"] for source in sources}) > 1:
        raise section.refuse("joins maps of different sizes")
    node: Node = {"kind": section.kind, "inputs": inputs} | {
        k: sources[0][k] for k in ("channels", "total_stride")
    }
    return node | _settings(
        section, [source["channels"] for source in sources], node["total_stride"]
    )


def _settings(section: _Section, channels: list[int], total_stride: int) -> Node:
    stride = section.number("stride", 2 if section.kind == "upsample" else 1, 1, MAX_WINDOW)
    groups = section.number("groups", 1, 1, MAX_CHANNELS)
    if any(count % groups for count in channels):
        raise section.refuse(f"has {groups} groups, which do not divide its {channels} channels")
    if section.kind == "dropout":
        return {"probability": section.number("probability", 0.5, 0, 1, float)}
    if section.kind == "shortcut":
        if len(set(channels)) > 1:
            raise section.refuse(f"adds maps of {channels} channels")
        return {"act": section.activation("linear")}
    if section.kind == "route":
        group_id = section.number("group_id", 0, 0, groups - 1)
        return {"groups": groups, "group_id": group_id, "channels": sum(channels) // groups}
    if section.kind == "upsample":
        if total_stride % stride:
            raise section.refuse("makes a map larger than the image")
        return {"stride": stride, "total_stride": total_stride // stride}

    size = section.number("size", stride if section.kind == "maxpool" else 1, 1, MAX_WINDOW)
    window = {"size": size, "stride": stride, "total_stride": total_stride * stride}
    lowest = max(0, size - stride)  # any other padding would leave the grid out of step
    if section.kind == "maxpool":
        return window | {"pad": section.number("padding", size - 1, lowest, size - 1)}
    pad = size // 2 if section.number("pad", 0, 0, 1) else section.number("padding", 0, 0, size)
    filters = section.number("filters", 1, 1, MAX_CHANNELS)
    if not lowest <= 2 * pad < size or filters % groups:
        raise section.refuse(
            "has padding that changes the grid, or filters that its groups do not divide"
        )
    norm, act = bool(section.number("batch_normalize", 0, 0, 1)), section.activation("logistic")
    return window | dict(
        ch_in=channels[0], channels=filters, groups=groups, pad=pad, norm=norm, act=act
    )


def _yolo(section: _Section, nodes: list[Node]) -> Node:
    """The convolution before it becomes a layer of the head, and leaves the graph."""
    for key in "new_coords", "dontload", "yolo_point", "embedding_layer":
        if section.options.get(key, "0") not in ("0", "center"):
            raise section.refuse(f"has the option `{key}`, which is not supported")
    sides, classes = (
        section.numbers("anchors", float),
        section.number("classes", 20, 1, MAX_CHANNELS),
    )
    count = min(len(sides) // 2, section.number("num", len(sides) // 2, 1, MAX_CHANNELS))
    mask = section.numbers("mask", int) if "mask" in section.options else range(count)
    if not mask or not all(0 <= i < count for i in mask) or not all(0 < s < 1e6 for s in sides):
        raise section.refuse(
            "has a mask past its anchors or its `num`, or an anchor that is not positive"
        )
    plain = dict(kind="convolutional", size=1, stride=1, groups=1, norm=False, act="linear")
    if len(nodes) < 2 or not plain.items() <= nodes[-1].items():
        raise section.refuse("must follow a linear 1x1 convolution without batch norm")
    conv = nodes[-1]
    if conv["channels"] != len(mask) * (5 + classes):
        raise section.refuse(
            f"needs filters={len(mask) * (5 + classes)} before it for {classes} classes, and has "
            f"{conv['channels']}"
        )
    conv.update(kind="head", inputs=[])
    return {
        "conv": len(nodes) - 1,
        "classes": classes,
        "anchors": [sides[2 * i : 2 * i + 2] for i in mask],
        "scale_x_y": section.number("scale_x_y", 1.0, 0.5, 4, float),
    }
