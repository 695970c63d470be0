"""Argument checks whose errors name the argument, what was expected and what came."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any


def invalid(name: str, expected: str, value: Any) -> ValueError:
    return ValueError(f"Invalid value for argument `{name}`. Expected {expected}. Received: {name}={value!r}")


def one_of(name: str, value: Any, choices: Collection[Any]) -> Any:
    if value not in list(choices):
        raise invalid(name, f"one of {list(choices)}", value)
    return value


def integer(name: str, value: Any, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not minimum <= int(value) < 2**31:
        raise invalid(name, f"an integer from {minimum} to 2**31 - 1", value)
    return int(value)


def non_negative(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise invalid(name, "a finite number >= 0", value)
    return float(value)


def optional_seed(value: Any) -> int | None:
    return None if value is None else integer("seed", value, minimum=0)
