"""The Python examples in the README and the manual run as written."""

import re
from pathlib import Path

import pytest
from support import tensorflow_only

ROOT = Path(__file__).parents[1]
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("book/manual/*.md"))]
    if "```python" in page.read_text("utf-8")
]


@tensorflow_only
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        exec(example, names)
    assert "ncore" in names
