"""Ultralytics' YOLOv5nu with a COCO backbone and neck, on the files that check_data.py wrote to ./coco."""

import json
from pathlib import Path

import numpy as np


def _as_yolo(split: str) -> list[str]:
    body = json.loads(Path(f"coco/{split}.json").read_text())
    ids = [category["id"] for category in body["categories"]]
    for kind in "images", "labels":
        Path(kind, split).mkdir(parents=True)
    for image in body["images"]:
        source, size = Path("coco", image["file_name"]).resolve(), (image["width"], image["height"])
        Path(f"images/{split}/{image['id']}{source.suffix}").write_bytes(source.read_bytes())
        lines = []
        for note in (note for note in body["annotations"] if note["image_id"] == image["id"]):
            x, y, w, h = (value / side for value, side in zip(note["bbox"], size * 2, strict=True))
            lines.append(f"{ids.index(note['category_id'])} {x + w / 2} {y + h / 2} {w} {h}\n")
        Path(f"labels/{split}/{image['id']}.txt").write_text("".join(lines))
    return ids


def train(body: str, size: str, minutes: str, threads: str) -> dict[str, float]:
    """Writes its detections on the test split to `found.json`."""
    import torch
    from ultralytics import YOLO, settings

    settings.update({"sync": False})
    ids, *_ = [_as_yolo(s) for s in ("train", "val", "test")]
    description = {
        "path": str(Path.cwd()),
        "train": "images/train",
        "val": "images/val",
        "names": list(map(str, ids)),
    }
    Path("data.yaml").write_text(json.dumps(description))  # JSON is YAML too
    start = YOLO("yolov5n.yaml")
    arrays = {name: torch.from_numpy(array) for name, array in np.load(body).items()}
    if strays := start.model.load_state_dict(arrays, strict=False).unexpected_keys:
        raise ValueError(f"{body} does not fit YOLOv5n: {strays}")
    start.save("start.pt")
    model = YOLO("start.pt")
    model.add_callback("on_train_start", lambda _: torch.set_num_threads(int(threads)))
    model.train(
        data="data.yaml",
        time=float(minutes) / 60,
        imgsz=int(size),
        batch=8,
        nbs=8,  # by default it updates once in 64 images, which starves a short run
        cache="ram",
        device="cpu",
        amp=False,
        plots=False,
        val=False,
        project=str(Path.cwd()),
    )
    found = [
        {
            "image_id": int(Path(result.path).stem),
            "category_id": ids[int(label)],
            "bbox": [x1, y1, x2 - x1, y2 - y1],
            "score": score,
        }
        for result in model.predict("images/test", imgsz=int(size), conf=0.001, verbose=False)
        for x1, y1, x2, y2, score, label in result.boxes.data.tolist()
    ]
    Path("found.json").write_text(json.dumps(found))
    return {}
