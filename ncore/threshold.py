"""`NoisyThreshold`: a threshold neuron smoothed by its own noise (Li, Ren and Duan 2022)."""

import keras
from keras import ops

from ncore.backend import Tensor
from ncore.threshold_base import ThresholdBase, firing_probability


@keras.saving.register_keras_serializable("ncore")
class NoisyThreshold(ThresholdBase):
    """The mean of a comparator that fires when x + η ≥ θ, with trainable θ and noise level σ for each channel.

    With z = (x − θ)/σ, and F and f the noise's distribution function and density at unit variance::

        h = F(z),   ∂h/∂x = −∂h/∂θ = f(z)/σ,   ∂h/∂σ = −z·f(z)/σ

    `layer.theta` is a variable. `layer.sigma` is the magnitude of the variable `layer.signed_sigma`, and never below
    1e-6. `ncore.deploy` turns the trained layer into comparators.

    Args:
        distribution: The noise family: "gaussian", "logistic", "uniform" or "laplace". σ is its standard deviation.
        theta_initializer: Gives the first θ. `theta_regularizer` and `theta_constraint` act on θ as usual in Keras.
        sigma_initializer: Gives the first σ, which must be positive. So do `sigma_regularizer` and `sigma_constraint`.
        shared_axes: By default there is one θ and σ for each entry of the last axis. Otherwise, as in `PReLU`, there
            is one for each entry of the axes not listed here.
        samples: The T that will be deployed. If set, training runs on T sampled comparators, and so learns to live
            with their noise. Outside training the layer stays smooth.
        sampling: "independent" or "stratified", as will be deployed.
        seed: Makes those samples repeatable.

    Example:
        >>> import keras, numpy as np, ncore
        >>> layer = ncore.NoisyThreshold(sigma_initializer=keras.initializers.Constant(2.0))
        >>> [round(float(h), 3) for h in keras.ops.convert_to_numpy(layer(np.array([[-2.0, 0.0, 2.0]])))[0]]
        [0.159, 0.5, 0.841]
    """

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        operands = self.operands(inputs)
        h = self.kernel(firing_probability)(*operands, self.distribution)
        if training and self.samples:
            error = ops.stop_gradient(self.sample(*operands) - h)
            if self.sampling == "independent":
                # The error keeps its value but moves with its standard deviation, so the gradient sees the variance.
                spread = ops.sqrt(h * (1 - h) + 1e-6)
                error = error * (spread / ops.stop_gradient(spread))
            h = h + error
        return ops.cast(h, self.compute_dtype)
