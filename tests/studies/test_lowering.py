import keras
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import layers, ops
from support import numpy, randomized

from ncore.studies.lowering import lowered


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def assert_unchanged(layer, x):
    model = randomized(keras.Sequential([keras.Input(x.shape[1:]), layer]))

    def outputs_and_gradient():
        return numpy(model(x)), numpy(ops.grad(lambda x: model(x) ** 2)(ops.array(x)))

    expected = outputs_and_gradient()
    with lowered(model):
        for found, truth in zip(outputs_and_gradient(), expected, strict=True):
            np.testing.assert_allclose(found, truth, atol=1e-4, rtol=1e-4)


@settings(max_examples=8)
@given(
    pairs(4, 12), pairs(1, 4), pairs(1, 3), st.sampled_from(["valid", "same"]), st.sampled_from([1, 20]), st.booleans()
)
def test_convolutions(size, kernel, strides, padding, filters, use_bias):
    x = np.random.default_rng(0).normal(size=(2, *size, 2)).astype("float32")
    assert_unchanged(layers.Conv2D(filters, kernel, strides, padding, activation="tanh", use_bias=use_bias), x)


def test_an_activation_across_channels():
    x = np.random.default_rng(0).normal(size=(2, 5, 6, 2)).astype("float32")
    assert_unchanged(layers.Conv2D(3, 2, activation="softmax"), x)


@settings(max_examples=8)
@given(pairs(3, 8), pairs(1, 3), st.sampled_from([layers.MaxPooling2D, layers.AveragePooling2D]))
def test_pooling_with_ties(size, pool, kind):
    assert_unchanged(kind(pool), np.random.default_rng(0).integers(3, size=(2, *size, 2)).astype("float32"))
