"""Gains and intervals, resampled over seeds."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from ncore import checks

_HIGHER_IS_BETTER = re.compile(r"acc|auc|precision|recall|f1_|fbeta|r2_|iou|similarity|true_")


class Estimate(NamedTuple):
    """A value and its 95% interval."""

    value: Any
    low: Any
    high: Any

    def __neg__(self) -> "Estimate":
        return Estimate(-self.value, -self.high, -self.low)

    def __format__(self, spec: str) -> str:
        value, low, high = (format(number, f"z{spec}") for number in self)
        text = "n/a" if np.isnan(self.value) else f"{value} [{low},\N{NO-BREAK SPACE}{high}]"
        return text.replace("-", "−").replace("e−0", "e-").replace("e−", "e-")


def bootstrap(statistic: Callable[..., Any], *samples: Any, resamples: int = 2000, seed: int = 0) -> Estimate:
    """Return `statistic(*samples)` with a 95% interval. Row i of each sample is from seed i, and rows stay paired.

    The percentiles are widened as Student's t widens the normal's (Hesterberg's expanded interval), since the plain
    ones are too narrow for few seeds. One seed gives no interval.
    """
    arrays = [np.asarray(sample, dtype=float) for sample in samples]
    value, count = statistic(*arrays), len(arrays[0])
    if count < 2:
        return Estimate(value, value * np.nan, value * np.nan)
    picks = np.random.default_rng(seed).integers(count, size=(resamples, count))
    draws = [statistic(*(array[pick] for array in arrays)) for pick in picks]
    tail = special.ndtr(np.sqrt(count / (count - 1)) * special.stdtrit(count - 1, 0.025))
    low, high = np.quantile(draws, [tail, 1 - tail], axis=0)
    return Estimate(value, low, high)


def mean(sample: Any) -> Estimate:
    """Return the mean over seeds, which are on the first axis."""
    return bootstrap(lambda values: values.mean(axis=0), sample)


def median(sample: Any) -> Estimate:
    """Return the median over seeds, which are on the first axis."""
    return bootstrap(lambda values: np.median(values, axis=0), sample)


def reduction(arm: np.ndarray, baseline: np.ndarray) -> float:
    """Return the relative drop of the mean curve below the baseline's, averaged over the epochs where it has one."""
    ours, theirs = np.atleast_1d(arm.mean(axis=0)), np.atleast_1d(baseline.mean(axis=0))
    defined = theirs != 0
    return float(np.mean((theirs - ours)[defined] / np.abs(theirs[defined]))) if defined.any() else np.nan


def curves(runs: pd.DataFrame, arm: Any, metric: str = "loss") -> pd.DataFrame:
    """Return one arm's `metric` with a row for each seed that did not diverge and a column for each scored epoch."""
    checks.one_of("metric", metric, runs.select_dtypes("number").columns.difference(["arm", "seed", "epoch"]))
    rows = runs[runs["arm"].isin([checks.one_of("arm", arm, runs["arm"].unique())])]
    finished = rows[~rows["seed"].isin(rows.loc[rows["diverged"], "seed"])]
    return finished.pivot(index="seed", columns="epoch", values=metric).dropna(axis=1, how="all")


def summarize(
    runs: pd.DataFrame,
    baseline: Any = "plain",
    metric: str = "loss",
    over: str = "all",
    higher_is_better: bool | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Return each arm's gain over `baseline`, with a paired 95% bootstrap interval.

    The gain is the relative improvement of the arm's mean curve, averaged over epochs: 0.25 is a loss 25% lower. The
    result has a row for each arm, with the metric's `mean`, the `gain`, its interval `low` to `high`, the number of
    paired `seeds`, and the number of the arm's runs that `diverged`. A seed counts only if neither run diverged, so
    read the gain of an arm with diverged runs as that of its survivors.

    Args:
        runs: The result of `compare`.
        baseline: The arm to compare with.
        metric: A column of `runs`.
        over: "all" epochs, or only the "last".
        higher_is_better: By default, true for accuracy, AUC, precision and the like.
        seed: Of the bootstrap.

    Example:
        >>> import pandas as pd, ncore
        >>> runs = pd.DataFrame({"arm": list("aabb"), "seed": [0, 1, 0, 1], "loss": [2.0, 4.0, 1.0, 2.0]})
        >>> ncore.summarize(runs.assign(epoch=1, diverged=False), baseline="a").loc["b", ["gain", "low"]].tolist()
        [0.5, 0.5]
    """
    arms = runs["arm"].unique().tolist()
    reference = curves(runs, checks.one_of("baseline", baseline, arms), metric)
    checks.one_of("over", over, ("all", "last"))
    rising = bool(_HIGHER_IS_BETTER.search(metric)) if higher_is_better is None else higher_is_better
    rows = []
    for arm in arms:
        ours, theirs = curves(runs, arm, metric).align(reference, join="inner")
        row = {"mean": np.nan, "gain": np.nan, "low": np.nan, "high": np.nan}
        if not ours.empty:
            pair = [table.to_numpy()[:, -1 if over == "last" else 0 :] for table in (ours, theirs)]
            gain = bootstrap(reduction, *(-values if rising else values for values in pair), seed=seed)
            row = dict(zip(row, (pair[0].mean(), *gain), strict=True))
        diverged = runs.loc[runs["arm"].isin([arm]) & runs["diverged"], "seed"].nunique()
        rows.append({**row, "seeds": len(ours), "diverged": diverged})
    return pd.DataFrame(rows, index=pd.Index(arms, name="arm", tupleize_cols=False))
