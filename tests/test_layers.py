"""`lint-imports` holds the layers for import statements, and this for modules named in strings."""

import ast
import re

from tests.helpers import ROOT

CONTRACT = re.search(r"layers = \[(.*?)\]", (ROOT / "pyproject.toml").read_text(), re.DOTALL)[1]
DEPTH = {
    name: depth
    for depth, line in enumerate(CONTRACT.splitlines())
    for name in re.findall(r"\w+", line)
}


def test_no_string_names_a_module_of_a_higher_layer():
    seen = 0
    for path in (ROOT / "ppdet_yolo").rglob("*.py"):
        own = path.relative_to(ROOT / "ppdet_yolo").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text("utf-8"))) if own in DEPTH else ():
            if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(
                ("import_module", "__import__")
            ):
                if "ppdet_yolo" in (text := ast.unparse(node.args[0])):
                    target = re.search(r"ppdet_yolo\.(\w*)", text)[1]
                    assert target == own or DEPTH[target] > DEPTH[own], f"{path} imports {text}"
                    seen += 1
    assert seen
