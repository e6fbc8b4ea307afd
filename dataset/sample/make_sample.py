"""Draws the sample set into a folder, to look at or to try --data with."""

import argparse
from pathlib import Path

from ppdet_yolo.data.sample import draw_sample_set

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path(__file__).parent)
    folder = parser.parse_args().folder
    draw_sample_set(folder)
    print(f"The sample set is in {folder}")
