"""Paddle's inference format, from which the others are converted."""

import shutil
import warnings
from pathlib import Path
from typing import Any

from ppdet_yolo import cpu
from ppdet_yolo.host import paddle
from ppdet_yolo.inference import runtimes


@paddle.jit.not_to_static
def _traced(model: paddle.nn.Layer, image: Any) -> tuple[Any, Any]:
    """No branch depends on the data, so Paddle need not rewrite the model's source."""
    return model.dense(image)


class _Dense(paddle.nn.Layer):
    def __init__(self, model: paddle.nn.Layer) -> None:
        super().__init__()
        self.model = model

    def forward(self, image: Any) -> tuple[Any, Any]:
        return _traced(self.model, image)


def save(model: paddle.nn.Layer, shape: tuple[int, ...], folder: Path) -> None:
    spec = paddle.static.InputSpec([None, *shape], "float32", "image")
    dense = _Dense(model)
    dense.eval()
    with cpu.disabled(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        static = paddle.jit.to_static(dense, input_spec=[spec], full_graph=True)
        paddle.jit.save(static, str(folder / runtimes.PADDLE_PREFIX))


def add_loader(folder: Path) -> None:
    shutil.copyfile(
        Path(__file__).with_name(runtimes.PADDLE_LOADER), folder / runtimes.PADDLE_LOADER
    )
