"""Each folder imports only from the folders above it."""

import re
from pathlib import Path

import pytest

import symplant

LAYERS = "base expr search priors estimator selection logs dynamics systems control export report workflows cli".split()  # noqa: SIM905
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


def test_every_public_name_resolves():
    assert all(callable(getattr(symplant, name)) for name in symplant.__all__)
