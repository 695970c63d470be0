"""Splits and scaling that let nothing leak from held-out examples."""

import numpy as np
import pandas as pd

from ncore.data import Examples, regression


def from_table(table: pd.DataFrame) -> Examples:
    """Return a table's last column as the target, and the others as inputs, with text one-hot encoded."""
    return Examples(pd.get_dummies(table.iloc[:, :-1]).to_numpy("float64"), table.iloc[:, -1:].to_numpy("float64"))


def split(examples: Examples, seed: int, held_out: float = 0.2) -> tuple[Examples, Examples]:
    """Hold out a random share of the examples. Repeated inputs stay on one side."""
    rows = pd.Series([row.tobytes() for row in examples.x])
    groups = rows.factorize()[0]
    sizes, room, chosen = np.bincount(groups), round(held_out * len(groups)), []
    for group in np.random.default_rng(seed).permutation(len(sizes)):
        if sizes[group] <= room:
            chosen.append(group)
            room -= sizes[group]
    if not chosen:
        raise ValueError(f"Cannot hold out {held_out:.0%} of {len(groups)} rows with {len(sizes)} distinct inputs.")
    held = np.isin(groups, chosen)
    return Examples(examples.x[~held], examples.y[~held]), Examples(examples.x[held], examples.y[held])


def regression_split(name: str, seed: int) -> list[Examples]:
    """Return a bundled regression set's training and test parts, 80 to 20, standardised."""
    return standardize(*split(from_table(regression(name)), seed))


def three_ways(examples: Examples, seed: int = 0) -> list[Examples]:
    """Return standardised training, validation and test parts, 60 to 20 to 20."""
    rest, test = split(examples, seed)
    return standardize(*split(rest, seed, len(test.x) / len(rest.x)), test)


def standardize(train: Examples, *others: Examples) -> list[Examples]:
    """Scale inputs, and targets that are not class labels, to the mean 0 and variance 1 of the training part.

    Each column of a table is scaled by itself, and each channel of an image as a whole.
    """

    def scaled(values: np.ndarray, reference: np.ndarray) -> np.ndarray:
        axes = tuple(range(reference.ndim - 1))
        varies = reference.max(axes) > reference.min(axes)
        return ((values - reference.mean(axes)) / np.where(varies, reference.std(axes), 1)).astype("float32")

    labels = train.y.dtype.kind != "f"
    return [Examples(scaled(x, train.x), y if labels else scaled(y, train.y)) for x, y in (train, *others)]
