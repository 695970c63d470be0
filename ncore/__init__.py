"""Helpful noise for Keras: NEM training and noise-smoothed threshold networks."""

import importlib
from typing import Any

from ncore.comparators import Comparators
from ncore.deployment import deploy
from ncore.nem_model import NEMModel
from ncore.threshold import NoisyThreshold

# Loaded on first use, so that a program which only trains or serves a model never pays for them.
_LAZY = {
    "added_error": "ncore.sizing",
    "compare": "ncore.studies.compare",
    "cost": "ncore.sizing",
    "fewest_samples": "ncore.sizing",
    "plot_curves": "ncore.studies.plots",
    "summarize": "ncore.studies.statistics",
}

__all__ = ["Comparators", "NEMModel", "NoisyThreshold", "deploy", *_LAZY]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'ncore' has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})
