"""Files that list class names, one a line."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ppdet_yolo.errors import InputError, some_of
from ppdet_yolo.files import read_lines

NAME_FILES = (
    "/label_list.txt",
    "/classes.txt",
    "/labels.txt",
    "/labelmap.txt",
    ".names",
    ".labels",
)
NO_CLASS = ("__ignore__", "_background_")  # labelme's


def class_name(text: str) -> str:
    """In one Unicode form, so that names which look the same are the same."""
    return unicodedata.normalize("NFC", text.replace("\0", "").strip())


def distinct(names: Sequence[str], origin: object) -> list[str]:
    names = [class_name(name) for name in names]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{origin}: lists the class {some_of(repeated)} more than once.")
    if not names:
        raise InputError(f"{origin}: lists no class.")
    return list(names)


def read_names(path: str | Path) -> list[str]:
    names = read_lines(path)
    if NO_CLASS[0] in names:
        names = [name for name in names if name not in NO_CLASS]
    if Path(path).name.lower() == "labelmap.txt":  # CVAT's rows are name:colour:parts:actions
        names = [row.split(":")[0] for row in names if not row.startswith("#")]
        names = [name for name in names if name != "background"]
    return distinct(names, path)


# In the order of PaddleDetection's COCO weights, which do not name their classes.
COCO = (
    "person, bicycle, car, motorcycle, airplane, bus, train, truck, boat, traffic light, fire hydrant, "
    "stop sign, parking meter, bench, bird, cat, dog, horse, sheep, cow, elephant, bear, zebra, giraffe, "
    "backpack, umbrella, handbag, tie, suitcase, frisbee, skis, snowboard, sports ball, kite, "
    "baseball bat, baseball glove, skateboard, surfboard, tennis racket, bottle, wine glass, cup, fork, "
    "knife, spoon, bowl, banana, apple, sandwich, orange, broccoli, carrot, hot dog, pizza, donut, cake, "
    "chair, couch, potted plant, bed, dining table, toilet, tv, laptop, mouse, remote, keyboard, "
    "cell phone, microwave, oven, toaster, sink, refrigerator, book, clock, vase, scissors, teddy bear, "
    "hair drier, toothbrush"
).split(", ")


def implied_by(weights: str | Path) -> list[str] | None:
    """The classes of a released file such as picodet_s_416_coco_lcnet.pdparams."""
    return list(COCO) if "coco" in Path(weights).stem.lower().split("_") else None
