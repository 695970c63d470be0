import keras
import numpy as np

from ncore.studies.tuning import held_out, sweep


def test_the_rate_is_chosen_on_validation_data_and_reported_on_test_data():
    """One step from w = 0 toward y = 1 ends at w = 2 × rate."""

    def build():
        model = keras.Sequential([keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")])
        model.compile("sgd", "mse")
        return model

    x = np.ones((4, 1))
    data, methods = held_out((x, x), (x, 0.4 * x), (x, 0.8 * x)), {"plain": {}, "doubled": {"learning_rate": 2}}
    study = sweep(build, data, None, methods, [0.1, 0.2, 0.4, 1e30], 2, 1, "val_loss", epochs=1, return_models=True)
    assert study.rates == {"plain": 0.2, "doubled": 0.1}
    assert set(study.models) == set(zip(study.at()["arm"], study.at()["seed"], strict=True)) and len(study.models) == 4
    np.testing.assert_allclose(study.at()["val_loss"], 0.4**2, rtol=1e-5)
