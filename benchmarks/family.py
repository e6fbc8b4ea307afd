"""PicoDet and PP-YOLOE from PaddleDetection's own configs. `side` is ours or stock."""

from pathlib import Path
from typing import Any

import numpy as np
import paddle

from benchmarks.timing import median_seconds

BATCH = 8
CANDIDATES = 5000  # that random weights give NMS


def _ours(config: str, *overrides: str) -> Any:
    from ppdet_yolo import load_config

    return load_config(config, ["worker_num=0", *overrides])


def _stock(config: str, **changes: Any) -> tuple[Any, Any]:
    """PaddleDetection's config and model."""
    import ppdet.modeling  # noqa: F401
    from ppdet.core import workspace

    cfg = workspace.load_config(config)
    workspace.merge_config({"norm_type": "bn", **changes})
    model = workspace.create(cfg.architecture)
    model.set_state_dict(paddle.load("family.pdparams"))
    return cfg, model


def write_inputs(
    config: str, coco: str, photo: str, size: str, weights: str = ""
) -> dict[str, float]:
    """A training batch, and `weights`, or else random ones that score `photo` as trained ones might."""
    from ppdet_yolo import Detector, build_model, build_reader
    from ppdet_yolo.building.model import assign
    from ppdet_yolo.weights import checkpoint

    cfg = _ours(config, f"data={coco}", f"image_size={size}", f"TrainReader.batch_size={BATCH}")
    batch, model = next(iter(build_reader(cfg))), build_model(cfg)
    arrays = {key: value.numpy() for key, value in batch.items() if paddle.is_tensor(value)}
    np.savez("family.npz", **arrays | {"gt_class": arrays["gt_class"].astype(np.int64)})
    if weights:
        assign(model, checkpoint.load(Path(weights))[0])
    else:
        for layer in model.sublayers():
            layer._momentum = 0.0
        outputs = model.get_head().class_layers()
        for layer in outputs:
            layer.weight.set_value(paddle.randn(layer.weight.shape) / layer.weight[0].size ** 0.5)
        detector = Detector.around(model, paddle.CPUPlace(), cfg, [])
        scores = detector.dense(detector.prepare(photo))[1]
        last = np.sort(scores, None)[-CANDIDATES]
        for layer in outputs:
            layer.bias.set_value(
                layer.bias + float(np.log(model.nms.score_threshold * (1 - last) / last))
            )
    paddle.save(model.state_dict(), "family.pdparams")
    return {}


def step(side: str, config: str, repeats: str) -> dict[str, float]:
    """Forward, the task-aligned assigner, loss, backward and Momentum."""
    batch = {key: paddle.to_tensor(value) for key, value in np.load("family.npz").items()}
    if side == "ours":
        from ppdet_yolo.building.model import model_with
        from ppdet_yolo.training.optimizer import Optimizer

        cfg = _ours(config, "use_ema=false")
        model = model_with(cfg, paddle.load("family.pdparams", return_numpy=True), config)
        ours = Optimizer(cfg, model)
    else:
        _, model = _stock(config)
        theirs = paddle.optimizer.Momentum(1e-7, parameters=model.parameters(), weight_decay=5e-4)

    def train(count: int = BATCH) -> None:
        model({key: value[:count] for key, value in batch.items()} | {"epoch_id": 200})[
            "loss"
        ].backward()
        if side == "ours":
            ours.step(1e-7)
        else:
            theirs.step()
            theirs.clear_grad()

    train(1)
    return {"seconds": median_seconds(train, int(repeats))}


def predict(side: str, config: str, photo: str, repeats: str) -> dict[str, float]:
    """From a JPEG file to boxes, at batch 1 and the config's score threshold."""
    if side == "ours":
        from ppdet_yolo import Detector

        detector = Detector.load("family.pdparams", config)
        detector.max_detections = detector.nms.keep_top_k

        def work() -> Any:
            return detector.predict(photo, detector.nms.score_threshold)
    else:
        from ppdet.data.reader import Compose

        cfg, model = _stock(config)
        model.eval()
        for layer in model.sublayers():
            if hasattr(layer, "convert_to_deploy"):
                layer.convert_to_deploy()
        prepare = Compose(cfg["TestReader"]["sample_transforms"])

        def work() -> Any:
            sample = prepare({"im_file": photo})
            with paddle.no_grad():
                return model(
                    {key: paddle.to_tensor(np.array([value])) for key, value in sample.items()}
                )

    work()
    return {"seconds": median_seconds(work, int(repeats))}
