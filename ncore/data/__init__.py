"""The data sets that ship with the package. README.md, beside this file, has their credits."""

import gzip
import hashlib
import io
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from ncore import checks

FOLDER = Path(__file__).parent
REGRESSION_SETS = (
    "abalone",
    "auto_mpg",
    "biomass",
    "computer_hardware",
    "concrete",
    "diabetes",
    "ozone",
    "sacramento",
    "tecator",
)


class Examples(NamedTuple):
    x: np.ndarray
    y: np.ndarray

    def rows(self, start: int, stop: int) -> "Examples":
        return Examples(self.x[start:stop], self.y[start:stop])


def verified_bytes(name: str) -> bytes:
    """Return a bundled file's content, which must match its checksum."""
    checksums = dict(line.split()[::-1] for line in (FOLDER / "SHA256SUMS").read_text().splitlines())
    content = (FOLDER / name).read_bytes()
    if hashlib.sha256(content).hexdigest() != checksums[name]:
        raise OSError(f"The data file {name} is damaged: its SHA-256 checksum does not match. Reinstall ncore.")
    return content


def mnist(split: str = "train", count: int | None = None) -> Examples:
    """Return the first `count` digits of "train" or "test": 28×28×1 images in [0, 1], and integer labels."""
    prefix = {"train": "train", "test": "t10k"}[checks.one_of("split", split, ("train", "test"))]
    images, labels = (
        np.frombuffer(gzip.decompress(verified_bytes(f"mnist/{prefix}-{kind}-ubyte.gz")), "uint8", offset=header)
        for kind, header in (("images-idx3", 16), ("labels-idx1", 8))
    )
    if count is not None and checks.integer("count", count) > len(labels):
        raise checks.invalid("count", f"at most {len(labels)}", count)
    return Examples(images.reshape(-1, 28, 28, 1)[:count] / np.float32(255), labels[:count].astype("int32"))


def regression(name: str) -> pd.DataFrame:
    """Return one of `REGRESSION_SETS`, with the target in the last column."""
    return pd.read_csv(io.BytesIO(verified_bytes(f"regression/{checks.one_of('name', name, REGRESSION_SETS)}.csv")))


def authors_code_curves() -> pd.DataFrame:
    """Return the learning curves measured from the NEM authors' own code."""
    return pd.read_csv(io.BytesIO(verified_bytes("reference/authors_code_curves.csv")))
