"""Learning curves with bands."""

from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ncore.studies.statistics import Estimate, curves, mean

_MOST_POINTS = 400


def band(ax: Axes, x: Any, estimate: Estimate, **line: Any) -> None:
    """Draw an estimate as a line inside its interval."""
    (drawn,) = ax.plot(x, estimate.value, **line)
    ax.fill_between(x, estimate.low, estimate.high, color=drawn.get_color(), alpha=0.18, linewidth=0)


def plot_curves(runs: pd.DataFrame, metric: str = "loss", ax: Axes | None = None) -> Axes:
    """Plot each arm's mean `metric` against the epoch, inside a 95% bootstrap band, and return the axes.

    Runs that diverged are left out, and counted in the legend.
    """
    ax = plt.subplots()[1] if ax is None else ax
    for arm, rows in runs.groupby("arm", sort=False):
        table = curves(runs, arm, metric)
        table = table.iloc[:, :: -(1 + table.shape[1] // _MOST_POINTS)].iloc[:, ::-1]
        diverged = rows["seed"].nunique() - len(table)
        label = f"{arm} ({diverged} diverged)" if diverged else str(arm)
        if table.empty:
            ax.plot([], [], label=label)
        else:
            band(ax, table.columns, mean(table), label=label)
    ax.set(xlabel="epoch", ylabel=metric)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend()
    return ax
