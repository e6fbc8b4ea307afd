"""Run by each rank of test_distributed: trains, and saves what that rank ends with."""

import os
import sys
import time

import numpy as np
import paddle

from ppdet_yolo.cli.main import run
from ppdet_yolo.distributed import rank
from ppdet_yolo.training.optimizer import Optimizer


def recording(step, folder):
    def record(self, rate, batches=1):
        if not self.steps:
            np.save(f"{folder}/grads{rank()}", self.weights.grads.numpy() / batches)
        finite = step(self, rate, batches)
        np.save(f"{folder}/weights{rank()}", self.weights.values.numpy())
        return finite

    return record


if __name__ == "__main__":
    folder, *arguments = sys.argv[1:]
    if rank() and os.environ.get("STRAY"):
        # It is late, and draws other numbers, as another card would.
        def seed(value, real=paddle.seed):
            if not value:
                time.sleep(3)
            real(value + 1)

        paddle.seed = seed
    arguments = [argument.replace("RANK", str(rank())) for argument in arguments]
    Optimizer.step = recording(Optimizer.step, folder)
    sys.exit(run("train", [*arguments, "-o", f"save_dir={folder}"]))
