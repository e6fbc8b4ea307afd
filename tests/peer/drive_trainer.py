"""Trains or predicts with PaddleDetection's own Trainer: CONFIG train, or CONFIG WEIGHTS IMAGE."""

import json
import sys

from ppdet.core.workspace import load_config
from ppdet.engine import Trainer

if __name__ == "__main__":
    config, weights, *images = sys.argv[1:]
    cfg = load_config(config)
    if images:
        trainer = Trainer(cfg, "test")
        trainer.load_weights(weights)
        (result,) = trainer.predict(images, visualize=False)
        print(json.dumps(result["bbox"].tolist()))
    else:
        Trainer(cfg, "train").train(validate=True)
