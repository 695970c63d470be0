import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def book():
    """The built book: `_build/html`, or the folder in $NCORE_BOOK."""
    folder = Path(os.environ.get("NCORE_BOOK", Path(__file__).parents[2] / "_build/html")).resolve()
    assert (folder / "index.html").exists(), f"no book in {folder}: run `make book` first"
    return folder
