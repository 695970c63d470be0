import pytest

from ncore.papers.claims import effect_verdict, value_verdict
from ncore.studies.statistics import Estimate


@pytest.mark.parametrize(
    "ours, reported, verdict",
    [
        ((20, 10, 30), None, "reproduced"),
        ((20, 10, 30), 30, "reproduced"),
        ((20, 19, 21), 24, "reproduced"),
        ((20, 10, 30), 5, "reproduced"),
        ((20, 10, 30), 39, "same direction"),
        ((4, -1, 9), 4, "not reproduced"),
        ((-20, -30, -10), None, "not reproduced"),
        ((float("nan"),) * 3, None, "not reproduced"),
    ],
)
def test_effects(ours, reported, verdict):
    assert effect_verdict(Estimate(*ours), reported) == verdict


@pytest.mark.parametrize(
    "ours, lower_is_fine, verdict",
    [
        ((2, 0.9, 3), False, "reproduced"),
        ((1.15, 1.1, 1.2), False, "reproduced"),
        ((0.5, 0.4, 0.6), False, "not reproduced"),
        ((0.5, 0.4, 0.6), True, "reproduced"),
        ((1.5, 1.4, 1.6), True, "not reproduced"),
    ],
)
def test_values(ours, lower_is_fine, verdict):
    assert value_verdict(Estimate(*ours), 1.0, lower_is_fine) == verdict
