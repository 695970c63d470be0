"""`compare` against loops of `fit`. A long loop is timed in part and scaled, which leaves out its growing overhead."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import keras
from keras import layers

import ncore
from benchmarks.timing import Row, in_new_process, seconds
from ncore import data
from ncore.data import Examples
from ncore.papers import audhkhasi2016 as paper
from ncore.papers import li2022

LOOP = "a new model and fit for each run"


def rows() -> Iterator[Row]:
    small, large = data.mnist(count=1000), data.mnist(count=20_000)
    scales = {step: paper.noise(scale=step / 5) for step in range(16)}
    for pooling, name in (("drop", "dropped rows"), ("mean", "mean pooling")):
        network = partial(paper.network, pooling)
        row = study(
            f"the paper's CNN with {name}", network, small, scales, seeds=12, epochs=15, timed=16, target=15, rate=1.0
        )
        yield row
        tuned = [in_new_process("benchmarks.tuned_fit", pooling, KERAS_BACKEND=one) for one in ("tensorflow", "jax")]
        best = min(first + 191 * later for first, later in tuned)
        yield row._replace(baseline="the best-tuned fit, on TensorFlow or JAX", baseline_seconds=best, target=6)

    four = {scale: {"scale": scale} for scale in (0, 0.5, 1, 2)}
    two = {scale: four[scale] for scale in (0, 1)}
    yield study("a small MLP", partial(mlp, 32), small, four, seeds=10, epochs=10, timed=8, target=4)
    yield study(
        "a small two-layer CNN with batch normalisation", partial(cnn, 4), small, four, 10, 10, timed=8, target=4
    )
    yield study("a small MLP", partial(mlp, 32), small, two, seeds=10, epochs=10, timed=8, target=4)
    yield study("a large MLP", partial(mlp, 1024), large, two, seeds=2, epochs=2, timed=4, target=1)
    yield study("a large two-layer CNN with batch normalisation", partial(cnn, 32), large, two, 1, 2, timed=2, target=1)
    yield long_run("the 1-D threshold network", partial(li2022.regressor, 1, 10), li2022.wave())
    yield long_run("the peaks threshold network", partial(li2022.regressor, 2, 50), li2022.peaks())


def mlp(width: int) -> keras.Model:
    hidden = [layers.Dense(width, "relu"), layers.Dense(width, "relu")]
    return keras.Sequential([keras.Input((28, 28, 1)), layers.Flatten(), *hidden, layers.Dense(10)])


def cnn(filters: int) -> keras.Model:
    def block(filters: int) -> list[keras.Layer]:
        return [layers.Conv2D(filters, 3), layers.BatchNormalization(), layers.ReLU(), layers.MaxPooling2D()]

    return keras.Sequential(
        [keras.Input((28, 28, 1)), *block(filters), *block(2 * filters), layers.Flatten(), layers.Dense(10)]
    )


def study(
    name: str,
    network: Callable[[], keras.Model],
    examples: Examples,
    arms: dict[Any, dict[str, Any]],
    seeds: int,
    epochs: int,
    timed: int,
    target: float,
    rate: float = 0.05,
) -> Row:
    def compiled(model: keras.Model) -> keras.Model:
        return paper.compiled(model, keras.optimizers.SGD(rate))

    def loop() -> None:
        for arm in itertools.islice(itertools.cycle(arms.values()), timed):
            compiled(ncore.NEMModel(network(), **arm)).fit(*examples, 50, epochs, verbose=0)

    ours = seconds(lambda: ncore.compare(lambda: compiled(network()), *examples, arms, seeds, epochs, 50))
    work = f"compare: {name}, {len(arms)} arms × {seeds} seed{'s' * (seeds > 1)}"
    return Row(work, LOOP, seconds(loop) * len(arms) * seeds / timed, ours, target)


def long_run(
    name: str, build: Callable[[], keras.Model], examples: Examples, epochs: int = 20_000, timed: int = 300
) -> Row:
    size, model = len(examples.x), build()
    first, later = (seconds(partial(model.fit, *examples, size, count, verbose=0)) for count in (1, timed))
    ours = seconds(lambda: ncore.compare(build, *examples, {"only": {}}, 1, epochs, size))
    return Row(f"compare: {name}, {epochs:,} epochs", "fit", first + later * epochs / timed, ours, target=100)
