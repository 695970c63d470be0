import numpy as np
import pandas as pd
import pytest

import ncore
from ncore.studies.statistics import mean


def table(**arms):
    rows = [
        {"arm": arm, "seed": seed, "epoch": epoch + 1, "loss": value, "accuracy": value, "diverged": np.isnan(value)}
        for arm, values in arms.items()
        for (seed, epoch), value in np.ndenumerate(np.array(values, float))
    ]
    return pd.DataFrame(rows)


def test_the_gain_is_the_mean_relative_drop_of_the_mean_curve():
    runs = table(plain=[[4, 1], [4, 3]], nem=[[3, 1], [3, 1]])
    assert ncore.summarize(runs).loc["nem", "gain"] == pytest.approx((1 / 4 + 1 / 2) / 2)
    assert ncore.summarize(runs, over="last").loc["nem", ["mean", "gain"]].tolist() == [1, 0.5]
    assert ncore.summarize(runs, metric="accuracy", over="last").loc["nem", "gain"] == -0.5


def test_the_interval_is_paired_and_seeded():
    rng = np.random.default_rng(0)
    plain = rng.uniform(1, 100, (20, 1))
    runs = table(plain=plain, nem=plain * rng.normal(0.9, 0.01, (20, 1)))
    summary = ncore.summarize(runs)
    assert 0.09 < summary.loc["nem", "low"] < summary.loc["nem", "high"] < 0.11
    pd.testing.assert_frame_equal(summary, ncore.summarize(runs.sample(frac=1, random_state=0)).loc[summary.index])


def test_intervals_cover_the_truth_with_few_seeds():
    estimate = mean(np.random.default_rng(0).normal(size=(8, 2000)))
    assert np.mean((estimate.low < 0) & (estimate.high > 0)) == pytest.approx(0.95, abs=0.025)


def test_diverged_runs_are_counted_and_plotted_as_such():
    runs = table(plain=[[2, 2], [4, 4]], nem=[[1, 1], [9, np.nan]], wild=[[1, np.nan]] * 2)
    summary = ncore.summarize(runs)
    assert summary.loc["nem", ["gain", "seeds", "diverged"]].tolist() == [0.5, 1, 1]
    assert summary.loc["nem", ["low", "high"]].isna().all() and np.isnan(summary.loc["wild", "gain"])
    ax = ncore.plot_curves(runs)
    assert [line.get_label() for line in ax.lines] == ["plain", "nem (1 diverged)", "wild (2 diverged)"]
    assert ax.lines[0].get_xydata().tolist() == [[1, 3], [2, 3]] and len(ax.collections) == 2


@pytest.mark.parametrize("options", [{"baseline": "none"}, {"metric": "error"}, {"over": "best"}])
def test_bad_arguments_are_named(options):
    with pytest.raises(ValueError, match=f"`{next(iter(options))}`. Expected one of"):
        ncore.summarize(table(plain=[[1]]), **options)
