import subprocess
import sys

import pytest

from tests.helpers import ROOT


def run_without(module, script, *arguments):
    program = f"import runpy, sys; sys.modules['{module}'] = None; del sys.argv[0]; "
    program += "runpy.run_path(sys.argv[0], run_name='__main__')"
    line = [sys.executable, "-c", program, ROOT / f"scripts/{script}.py", *arguments]
    return subprocess.run(line, capture_output=True, text=True)


@pytest.mark.parametrize(
    "script", ["train", "eval", "infer", "export_model", "check_data", "anchors"]
)
def test_help_needs_no_paddle(script):
    assert run_without("paddle", script, "--help").stdout.startswith("usage:")


def test_checking_data_needs_no_paddle(shapes):
    assert "No problems found" in run_without("paddle", "check_data", shapes).stdout


@pytest.mark.parametrize(
    ("module", "package"), [("paddle", "paddlepaddle"), ("cv2", "opencv-python-headless")]
)
def test_a_missing_library_says_what_to_install(module, package):
    done = run_without(module, "train", "-c", "yolov3_darknet")
    assert (
        done.returncode == 2
        and f"pip install {package}" in done.stderr
        and "Traceback" not in done.stderr
    )
