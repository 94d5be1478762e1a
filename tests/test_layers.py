"""Each folder imports only from the folders above it."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

import symplant

LAYERS = """base expr search logs realtime statespace estimation priors estimator selection identification model
streaming systems experiment control export report workflows cli""".split()  # noqa: SIM905
ROOT = Path(symplant.__file__).parent


def test_every_folder_has_its_place():
    assert {path.parent.name for path in ROOT.glob("*/__init__.py")} <= set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_go_upwards(layer):
    for path in (ROOT / layer).rglob("*.py"):
        imported = set(
            re.findall(r"^\s*(?:from|import) symplant\.(\w+)", path.read_text(encoding="utf-8"), re.MULTILINE)
        )
        assert imported <= set(LAYERS[: LAYERS.index(layer) + 1]), path


def test_no_modules_import_each_other_in_a_circle():
    paths = {".".join(path.relative_to(ROOT.parent).with_suffix("").parts): path for path in ROOT.rglob("*.py")}

    def imported(path):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))
            elif isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)

    graph = {name: set(imported(path)) & paths.keys() for name, path in paths.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(paths)


def test_every_public_name_resolves():
    assert all(callable(getattr(symplant, name)) for name in symplant.__all__)
