"""YOLOv3-DarkNet53 on COCO photos. `side` is ours, stock (PaddleDetection) or plugin (ours in it)."""

import contextlib
import itertools
import os
from pathlib import Path
from typing import Any

import numpy as np
import paddle

from benchmarks.timing import ROOT, median_seconds

SIZE, BATCH = 416, 8


def _peer(side: str, coco: str, one_size: bool) -> Any:
    """PaddleDetection's `create`, on our example config, or on the same with its own classes."""
    import ppdet.modeling  # noqa: F401
    from ppdet.core import workspace

    for source in (ROOT / "configs/paddledetection").iterdir():
        text = source.read_text().replace("dataset/coco", coco)
        if side == "stock":
            text = text.replace("Fast", "").replace("plugin: ", "# ")
        if one_size:
            text = text.replace("[320, 352, 384, 416, 448, 480, 512, 544, 576, 608]", f"[{SIZE}]")
        Path(source.name).write_text(text)
    workspace.load_config("yolov3_darknet53.yml")
    return workspace.create


def _ours(coco: str, *overrides: str) -> Any:
    from ppdet_yolo import load_config

    return load_config("yolov3_darknet_coco", [f"data={coco}", "worker_num=0", *overrides])


def _batches(side: str, coco: str, one_size: bool) -> Any:
    if side == "ours":
        from ppdet_yolo import build_reader

        return build_reader(_ours(coco, *[f"image_size={SIZE}"] * one_size))
    create = _peer(side, coco, one_size)
    np.random.seed(0)
    return create("TrainReader")(create("TrainDataset")(), 0)


def _model(side: str, coco: str) -> Any:
    if side == "ours":
        from ppdet_yolo import build_model

        return build_model(_ours(coco))
    return _peer(side, coco, True)("YOLOv3")


def step(side: str, coco: str, repeats: str) -> dict[str, float]:
    """Forward, loss, backward and Momentum, on one prepared batch. The side `amp` is ours."""
    precision: Any = contextlib.nullcontext()
    if side == "amp":
        from ppdet_yolo import cpu

        side, precision = "ours", cpu.bfloat16()
    batch, model = next(iter(_batches(side, coco, True))), _model(side, coco)
    if side == "ours":
        from ppdet_yolo.training.optimizer import Optimizer

        ours = Optimizer(_ours(coco), model)
    else:
        theirs = paddle.optimizer.Momentum(1e-7, parameters=model.parameters(), weight_decay=5e-4)

    def train(batch: Any) -> None:
        model(batch)["loss"].backward()
        if side == "ours":
            ours.step(1e-7)
        else:
            theirs.step()
            theirs.clear_grad()

    train({key: value[:1] for key, value in batch.items()})
    with precision:
        return {"seconds": median_seconds(lambda: train(batch), int(repeats))}


def reader(side: str, coco: str, repeats: str) -> dict[str, float]:
    """The published training pipeline, to tensors, on one core. Per image."""
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    source = _batches(side, coco, False)
    batches, count = itertools.chain.from_iterable(itertools.repeat(source)), 20 * int(repeats)
    next(batches)
    return {
        "seconds": median_seconds(lambda: sum(1 for _ in itertools.islice(batches, count)), 1)
        / count
        / BATCH
    }


def loss(side: str, coco: str, repeats: str) -> dict[str, float]:
    """Forward and backward, from contiguous NCHW outputs with 80 classes."""
    batch, head = next(iter(_batches(side, coco, True))), _model(side, coco).yolo_head
    outputs = [paddle.randn([BATCH, 255, SIZE // stride, SIZE // stride]) for stride in (32, 16, 8)]
    for output in outputs:
        output.stop_gradient = False
    return {
        "seconds": median_seconds(
            lambda: paddle.grad(head.loss(outputs, batch, head.anchors)["loss"], outputs),
            5 * int(repeats),
        )
    }


def write_weights(coco: str) -> dict[str, float]:
    """Random weights whose statistics and objectness are in a trained model's range."""
    from ppdet_yolo import build_model
    from ppdet_yolo.weights import checkpoint

    cfg = _ours(coco, f"image_size={SIZE}", "YOLOv3Head.prior_prob=0.001", "num_classes=80")
    model = build_model(cfg)
    for layer in model.sublayers():
        layer._momentum = 0.0
    with paddle.no_grad():
        model.features({"image": next(iter(_batches("ours", coco, True)))["image"][:2]})
    arrays = {name: value.numpy() for name, value in model.state_dict().items()}
    for name in [name for name in arrays if "yolo_output" in name and name.endswith("weight")]:
        arrays[name] *= 20
    checkpoint.save(
        Path("darknet53.pdparams"), arrays, checkpoint.Description(cfg, list(map(str, range(80))))
    )
    return {}


def predict(side: str, coco: str, repeats: str) -> dict[str, float]:
    """From a JPEG file to boxes, at batch 1. The side `onnx` is ONNX Runtime's network alone."""
    photo = str(min(Path(coco, "val2017").iterdir()))
    if side == "stock":
        from ppdet.data import transform

        model = _model(side, coco)
        model.set_state_dict(paddle.load("darknet53.pdparams"))
        model.eval()
        ops = (
            transform.Decode(),
            transform.Resize([SIZE, SIZE], False, 2),
            transform.NormalizeImage(),
            transform.Permute(),
        )

        def work() -> Any:
            sample = {"im_file": photo}
            for op in ops:
                sample = op(sample)
            with paddle.no_grad():
                return model(
                    {key: paddle.to_tensor(np.array([value])) for key, value in sample.items()}
                )
    else:
        from ppdet_yolo import Detector

        detector = Detector.load("darknet53.onnx" if side == "onnx" else "darknet53.pdparams")
        image = detector.prepare(photo)["image"]

        def work() -> Any:
            return detector.network.run(image) if side == "onnx" else detector.predict(photo, 0.01)

    work()
    return {"seconds": median_seconds(work, 4 * int(repeats))}
