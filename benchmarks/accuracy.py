"""The tables of test AP after a time of training."""

import contextlib
import json
import statistics
import tempfile
from argparse import Namespace
from pathlib import Path

import numpy as np

from benchmarks.timing import Rows, command, measure
from ppdet_yolo.machine import core_count
from ppdet_yolo.weights.pickles import read_arrays, write_arrays

_PICODET = "picodet/picodet_xs_320_coco_lcnet.pdparams"
_PEER_SIZES = {"aquarium": 416}  # and 320 for the others


def _scores(*arguments: object) -> tuple[float, float]:
    command("eval", *arguments, "--json", "scores.json", "-o", "coco_backend=pycocotools")
    scores = json.loads(Path("scores.json").read_text())
    return scores["AP"], scores["AP50"]


def _cells(ap: float, ap50: float) -> tuple[str, str]:
    return f"AP {ap:.3f}", f"AP50 {ap50:.3f}"


def _in_turn(args: Namespace, config: str, cases: dict[str, list[object]]) -> Rows:
    """Trains with each case's options in turn, so that a drift of the machine falls on all alike."""
    runs: dict[str, list[tuple[float, float]]] = {label: [] for label in cases}
    for seed in range(args.seeds):
        for label, options in cases.items():
            seconds = command("train", "-c", config, *options, "-o", f"seed={seed}")
            runs[label].append(_scores("-c", config, "--split", "test"))
            yield f"{label}, seed {seed}", *_cells(*runs[label][-1]), f"{seconds:.0f} s"
    for label, scores in runs.items():
        yield f"{label}, median", *_cells(*map(statistics.median, zip(*scores, strict=True)))


def _timed(args: Namespace, name: str, weights: Path | None) -> list[object]:
    start = ["-o", f"pretrain_weights={weights}"] if weights else []
    return ["--data", args.data / name, "--minutes", args.minutes, *start]


def accuracy(args: Namespace) -> Rows:
    for config in args.configs:
        weights = args.data / _PICODET if config == "picodet_xs" else None
        for name in args.sets:
            label = f"{name}, {config}, {args.minutes:g} minutes"
            yield from _in_turn(args, config, {label: _timed(args, name, weights)})


def rescaled(args: Namespace) -> Rows:
    """PicoDet-XS as given, and as the same function with each filter before a norm scaled by 0.1 to 3."""
    arrays, rng = read_arrays(args.data / _PICODET), np.random.default_rng(0)
    for norm in [name.removesuffix("._mean") for name in arrays if name.endswith("._mean")]:
        owner, _, kind = norm.rpartition(".")
        weight = f"{owner}.{dict(bn1='dwconv', bn2='pwconv').get(kind, 'conv')}.weight"
        factor = rng.uniform(0.1, 3, len(arrays[weight])).astype(np.float32)
        variance = arrays[f"{norm}._variance"]
        arrays |= {
            weight: arrays[weight] * factor[:, None, None, None],
            f"{norm}._mean": arrays[f"{norm}._mean"] * factor,
            f"{norm}._variance": variance * factor**2,
            f"{norm}.weight": arrays[f"{norm}.weight"]
            * np.sqrt((variance + 1e-5 / factor**2) / (variance + 1e-5)),
        }
    write_arrays(path := Path("rescaled.pdparams"), arrays)
    for name in args.sets:
        cases = {
            f"{name}, as given": _timed(args, name, args.data / _PICODET),
            f"{name}, rescaled": _timed(args, name, path),
        }
        yield from _in_turn(args, "picodet_xs", cases)


def bfloat16(args: Namespace) -> Rows:
    options = ["--data", args.data / "bccd", "-o", "epoch=10", "image_size=128"]
    cases = {"float32": [*options, "amp=False"], "--amp": [*options, "amp=True"]}
    yield from _in_turn(args, "yolov3_darknet", cases)


def ultralytics(args: Namespace) -> Rows:
    for name in args.sets:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            command("check-data", args.data / name, "--to-coco", "coco")
            measure(
                "yolov5.train",
                args.data / "peers/yolov5n_coco_body.npz",
                _PEER_SIZES.get(name, 320),
                2 * args.minutes,
                core_count(),
                python=args.ultralytics,
                YOLO_OFFLINE="1",
                OMP_NUM_THREADS=str(core_count()),
                YOLO_CONFIG_DIR=folder,
            )
            scores = _scores("--results", "found.json", "--data", "coco/test.json")
            yield f"{name}, YOLOv5nu, {2 * args.minutes:g} minutes", *_cells(*scores)
