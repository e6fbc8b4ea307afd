import sys

from ppdet_yolo.cli.main import run

if __name__ == "__main__":
    sys.exit(run("infer"))
