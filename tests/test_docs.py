"""The Python examples of the manual run."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = sorted([ROOT / "README.md", *(ROOT / "docs").glob("*.md")])


def examples(page):
    """Those that stand alone: they begin with their imports, and read no file of the user's."""
    blocks = re.findall(r"^```python\n((?:import|from) .*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)
    return [block for block in blocks if not re.search(r"^[^#\n]*\.(csv|bag|toml)\b", block, re.M)]


@pytest.mark.filterwarnings("ignore::symplant.SymplantWarning")
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for example in examples(page):
        exec(compile(example, page.name, "exec"), {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists(), target
