"""Small data sets in each format, written under ./set, and what is read from them."""

import json
import re
from pathlib import Path

from ppdet_yolo import load_config
from ppdet_yolo.data.dataset import Findings
from ppdet_yolo.data.discovery import discover
from ppdet_yolo.data.splits import load_splits, ordered, training_data
from tests.helpers import write, write_image

NAMES = ["cat", "dog"]
BOXES = {
    "a": [("cat", 12, 8, 48, 32), ("dog", 48, 16, 84, 56)],
    "b": [("dog", 6, 4, 30, 48)],
    "c": [("cat", 60, 8, 84, 40)],
}


def xml_text(stem, rows):
    objects = "".join(
        f"<object><name>{n}</name><difficult>0</difficult><bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin>"
        f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>\n"
        for n, x1, y1, x2, y2 in rows
    )
    size = "<size><width>96</width><height>64</height></size>"
    return f"<annotation>\n<filename>{stem}.jpg</filename>{size}\n{objects}</annotation>\n"


def yolo_text(rows):
    return "".join(
        f"{NAMES.index(n)} {(x1 + x2) / 192} {(y1 + y2) / 128} {(x2 - x1) / 96} {(y2 - y1) / 64}\n"
        for n, x1, y1, x2, y2 in rows
    )


def coco_text(boxes, ids=(1, 2)):
    rows = [(i, *row) for i, stem in enumerate(boxes) for row in boxes[stem]]
    return json.dumps(
        {
            "images": [
                {"id": i, "file_name": f"{s}.jpg", "width": 96, "height": 64}
                for i, s in enumerate(boxes)
            ],
            "annotations": [
                {
                    "image_id": i,
                    "category_id": ids[NAMES.index(n)],
                    "bbox": [x1, y1, x2 - x1, y2 - y1],
                }
                for i, n, x1, y1, x2, y2 in rows
            ],
            "categories": [{"id": key, "name": name} for key, name in zip(ids, NAMES, strict=True)],
        }
    )


def lay_out(images, labels, extras=(), boxes=BOXES):
    """Write a set under ./set. `labels` is a pattern for XML or txt files, or a JSON file."""
    root = Path("set").absolute()
    for stem, rows in boxes.items():
        write_image(root / images / f"{stem}.jpg", seed=sum(f"{images}{stem}".encode()))
        if not labels.endswith(".json"):
            write(
                root / labels.format(stem),
                xml_text(stem, rows) if "xml" in labels else yolo_text(rows),
            )
    if labels.endswith(".json"):
        write(root / labels, coco_text(boxes))
    for name, text in dict(extras).items():
        write(root / name, text)
    return root


def voc(boxes=BOXES):
    pairs = "".join(f"images/{stem}.jpg annotations/{stem}.xml\n" for stem in boxes)
    return lay_out(
        "images", "annotations/{}.xml", {"train.txt": pairs, "label_list.txt": "cat\ndog\n"}, boxes
    )


def coco():
    return lay_out("train", "annotations/instances_train.json")


def yolo():
    return lay_out(
        "images/train",
        "labels/train/{}.txt",
        {"data.yaml": "train: images/train\nnames: [cat, dog]\n"},
    )


def read(path, image_dir=None):
    """Each image's boxes over all splits, and the notes."""
    listing, findings = discover(path, image_dir), Findings()
    boxes = {
        Path(r.path).stem: [
            (s.class_names[o["label"]], *o["box"].round(2).tolist()) for o in r.objects
        ]
        for s in load_splits(listing, ordered(listing), findings)
        for r in s.records
    }
    return boxes, "\n".join(findings.summary())


def edit(root, pattern, old, new):
    files = sorted(root.glob(pattern))
    assert any(re.search(old, file.read_text("utf-8")) for file in files)
    for file in files:
        write(file, re.sub(old, new, file.read_text("utf-8")))


def data_of(path):
    return training_data(load_config("yolov3_lite", [f"data={path}"]))


def labelme_text(stem, rows, **more):
    shapes = [
        {"label": n, "points": [[x1, y1], [x2, y2]], "shape_type": "rectangle"}
        for n, x1, y1, x2, y2 in rows
    ]
    size = {"imageHeight": 64, "imageWidth": 96}
    return json.dumps(
        {"version": "5.4.1", "shapes": shapes, "imagePath": f"{stem}.jpg"} | size | more
    )


def labelme(boxes=BOXES):
    root = Path("set").absolute()
    for seed, (stem, rows) in enumerate(boxes.items()):
        write_image(root / f"{stem}.jpg", seed=seed)
        write(root / f"{stem}.json", labelme_text(stem, rows))
    return root
