"""Running a measurement in a fresh process, on either side's interpreter."""

import json
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
# yolov3_lite with so small a network that the rest of the work shows.
SMALL = (
    "MobileNetV3.model_name=small",
    "pretrain_weights=timm/mobilenetv3_small_100.lamb_in1k",
    "TrainReader.batch_size=8",
    "amp=false",
)
Rows = Iterator[tuple[Any, ...]]


def median_seconds(work: Callable[[], object], repeats: int) -> float:
    def once() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return statistics.median(once() for _ in range(repeats))


def measure(
    function: str, *arguments: object, python: str = sys.executable, **env: str
) -> dict[str, Any]:
    """Call `module.function` of this package with text arguments. Adds its peak memory as `gb`."""
    line = [python, "-m", "benchmarks.timing", function, *map(str, arguments)]
    done = subprocess.run(
        line, env=os.environ | env | {"PYTHONPATH": str(ROOT)}, capture_output=True, text=True
    )
    if done.returncode:
        raise SystemExit(f"{function} failed:\n{done.stdout}{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def command(name: str, *arguments: object) -> float:
    """The seconds that one of our commands takes, from start to exit."""
    line = [sys.executable, "-m", "ppdet_yolo", name, *map(str, arguments)]
    return median_seconds(lambda: subprocess.run(line, check=True, stdout=subprocess.DEVNULL), 1)


if __name__ == "__main__":
    module, function = sys.argv[1].split(".")
    result = getattr(__import__(f"benchmarks.{module}", fromlist=[function]), function)(
        *sys.argv[2:]
    )
    print(
        "\n"
        + json.dumps(result | {"gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20})
    )
