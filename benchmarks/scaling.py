"""Time and peak memory at the usual size and at ten times that, each in a new process. Linux only."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd

import ncore
from benchmarks.timing import in_new_process, seconds
from ncore import data
from ncore.papers import audhkhasi2016 as paper


def study(seeds: int, images: int) -> Callable[[], Any]:
    x, y = data.mnist(count=images)
    return lambda: ncore.compare(paper.build, x, y, {step: paper.noise(scale=step / 5) for step in range(16)}, seeds)


def deployed(samples: int) -> Callable[[], Any]:
    model = ncore.deploy(keras.Sequential([keras.Input((10,)), ncore.NoisyThreshold()]), samples)
    return lambda: model.predict(np.zeros((1_000_000, 10), "float32"), batch_size=1000, verbose=0)


CASES: dict[str, Callable[[], Callable[[], Any]]] = {
    "compare: 16 arms, 12 seeds, 1,000 images": lambda: study(12, 1000),
    "compare: 16 arms, 120 seeds, 1,000 images": lambda: study(120, 1000),
    "compare: 16 arms, 12 seeds, 10,000 images": lambda: study(12, 10_000),
    "deploy: a million rows at T = 10,000": lambda: deployed(10_000),
    "deploy: a million rows at T = 100,000": lambda: deployed(100_000),
}


def measure() -> pd.DataFrame:
    rows = [(name, *in_new_process("benchmarks.scaling", name)) for name in CASES]
    print(*rows, sep="\n")
    return pd.DataFrame(rows, columns=["work", "seconds", "peak_gigabytes"])


def peak_gigabytes() -> float:
    """This process's own peak. `getrusage` would include the parent's."""
    kibibytes = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return int(kibibytes) * 1024 / 1e9


if __name__ == "__main__":
    print(seconds(CASES[sys.argv[1]]()), peak_gigabytes())
