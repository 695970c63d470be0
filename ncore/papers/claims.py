"""The rule that turns a measurement into a verdict on one of the papers' claims."""

from typing import Any

import numpy as np
from IPython.display import display

from ncore.studies.statistics import Estimate

TOLERANCE = 0.2


def effect_verdict(ours: Estimate, reported: float | None = None) -> str:
    """Judge a claim that an effect is positive and, if `reported` is given, that large."""
    if not ours.low > 0:
        return "not reproduced"
    large_enough = reported is None or ours.high >= reported or ours.value >= (1 - TOLERANCE) * reported
    return "reproduced" if large_enough else "same direction"


def value_verdict(ours: Estimate, reported: float, lower_is_fine: bool = False) -> str:
    """Judge a claim that a quantity has a value or, for an error, at most that value."""
    close = ours.low <= reported <= ours.high or abs(ours.value - reported) <= TOLERANCE * reported
    return "reproduced" if close or (lower_is_fine and ours.value < reported) else "not reproduced"


class Claims:
    """Shows one paper's claims in a notebook and passes them to the scoreboard. `label` links to the evidence."""

    def __init__(self, paper: str) -> None:
        self.paper = paper

    def effect(self, item: str, claim: str, label: str, ours: Estimate, reported: Any = None, unit: str = "%") -> None:
        self._record(item, claim, label, ours, reported, unit, effect_verdict(ours, reported))

    def value(self, item: str, claim: str, label: str, ours: Estimate, reported: float) -> None:
        self._record(item, claim, label, ours, reported, "", value_verdict(ours, reported))

    def error(self, item: str, claim: str, label: str, ours: Estimate, reported: float) -> None:
        self._record(item, claim, label, ours, reported, "", value_verdict(ours, reported, lower_is_fine=True))

    def accuracy(self, item: str, claim: str, label: str, ours: Estimate, reported: float) -> None:
        """The tolerance applies to the error rate."""
        errors = Estimate(1 - ours.value, 1 - ours.high, 1 - ours.low)
        self._record(item, claim, label, ours, reported, "%", value_verdict(errors, 1 - reported, lower_is_fine=True))

    def unchecked(self, item: str, claim: str, label: str, ours: Estimate | None = None, reported: Any = None) -> None:
        self._record(item, claim, label, ours, reported, "", "not checkable")

    def _record(self, item: str, claim: str, label: str, ours: Any, reported: Any, unit: str, verdict: str) -> None:
        numbers = dict(zip(("reported", "measured", "low", "high"), (reported, *(ours or [None] * 3)), strict=True))
        factor = 100 if unit == "%" else 1
        row = {name: None if one is None or np.isnan(one) else factor * float(one) for name, one in numbers.items()}
        text = {"paper": self.paper, "item": item, "claim": claim, "unit": unit, "verdict": verdict, "label": label}
        badge = f'<span class="ncore-verdict ncore-{verdict.replace(" ", "-")}">{verdict}</span>'
        shown = {"text/html": f"{badge} <b>{item}.</b> {claim}.", "text/plain": f"{item}. {claim}: {verdict}"}
        display(shown, raw=True, metadata={"ncore_claims": [text | row]})
