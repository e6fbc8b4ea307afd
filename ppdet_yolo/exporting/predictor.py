"""Runs the model in this folder, with Paddle alone.

    from predictor import load
    boxes, scores = load()(images)

`images` is float32 [batch, 3, height, width], as `preprocessing` in detector.json says.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import paddle


def load(threads: int = 1) -> Callable[[np.ndarray], list[np.ndarray]]:
    folder = Path(__file__).parent
    config = paddle.inference.Config(str(folder / "model.json"), str(folder / "model.pdiparams"))
    config.disable_mkldnn()  # it is on by default, and raises or crashes on these networks
    config.set_cpu_math_library_num_threads(threads)
    predictor = paddle.inference.create_predictor(config)
    return lambda images: [each.numpy() for each in predictor.run([paddle.to_tensor(images)])]
