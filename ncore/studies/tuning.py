"""Equal tuning for every method, on seeds that the reported results never use."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import pandas as pd

from ncore.studies.arms import Build
from ncore.studies.compare import compare

FIRST_TUNING_SEED = 10_000
Arm = Mapping[str, Any]


class Sweep(NamedTuple):
    runs: pd.DataFrame  # every method at every rate, with `method` and `rate` columns
    rates: dict[str, float]  # the best of each method
    models: dict[tuple[str, int], keras.Model]  # at the best rates, if asked for

    def at(self, rate: float | None = None) -> pd.DataFrame:
        """Return the runs at one rate, or by default each method's best, with the method as the arm."""
        wanted = self.runs["method"].map(self.rates) if rate is None else rate
        return self.runs[self.runs["rate"] == wanted].assign(arm=lambda rows: rows["method"])


def tuning_seeds(count: int) -> range:
    return range(FIRST_TUNING_SEED, FIRST_TUNING_SEED + count)


def held_out(train: Any, validation: Any, test: Any) -> Callable[[int], tuple[Any, Any, Any]]:
    """Return data for `sweep` that scores the tuning seeds on `validation`, and the others on `test`."""
    return lambda seed: (train[0], train[1], validation if seed >= FIRST_TUNING_SEED else test)


def sweep(
    build: Build,
    x: Any,
    y: Any,
    methods: Mapping[str, Arm],
    rates: Sequence[float],
    seeds: int,
    tuning: int,
    metric: str = "loss",
    **options: Any,
) -> Sweep:
    """Run `compare` on each method at each learning rate, and pick the rate with the lowest mean `metric`.

    The choice is made on `tuning` further seeds. A method's own `learning_rate` multiplies the rates.
    """
    arms = {
        (method, rate): {**arm, "learning_rate": rate * arm.get("learning_rate", 1)}
        for method, arm in methods.items()
        for rate in rates
    }
    result = compare(build, x, y, arms, [*range(seeds), *tuning_seeds(tuning)], **options)
    runs, models = result if options.get("return_models") else (result, {})
    runs["method"], runs["rate"] = zip(*runs["arm"], strict=True)
    trial = runs[runs["seed"] >= FIRST_TUNING_SEED]
    scores = (
        trial[metric].mask(trial["diverged"], np.inf).groupby([trial["method"], trial["rate"]]).mean().fillna(np.inf)
    )
    best = {method: float(scores[method].idxmin()) for method in methods}
    kept = {(arm[0], seed): model for (arm, seed), model in models.items() if seed < seeds and arm[1] == best[arm[0]]}
    return Sweep(runs[runs["seed"] < FIRST_TUNING_SEED], best, kept)


def scores(
    builds: Mapping[Any, Build], x: Any, y: Any, score: Callable[[keras.Model], float], tuning: int, **options: Any
) -> pd.Series:
    """Train each candidate from `tuning` seeds and return its mean `score`, which is NaN if a run diverged."""
    runs, models = train(builds, x, y, tuning_seeds(tuning), **options)
    failed = set(runs.loc[runs["diverged"], "arm"])
    return pd.Series({name: np.nan if name in failed else np.mean([*map(score, models[name])]) for name in builds})


def train(
    builds: Mapping[Any, Build], x: Any, y: Any, seeds: Any, **options: Any
) -> tuple[pd.DataFrame, dict[Any, list[keras.Model]]]:
    """Run `compare` with an arm for each model. Return the runs, and each arm's trained models in seed order."""
    arms = {name: {"build": build} for name, build in builds.items()}
    runs, models = compare(next(iter(builds.values())), x, y, arms, seeds, return_models=True, **options)
    return runs, {name: [model for (arm, _), model in models.items() if arm == name] for name in builds}
