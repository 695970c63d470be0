"""A study's runs as independent jobs, which any thread of any machine can take."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops, tree

from ncore.studies.arms import Design, Dials, network_of, seeded_model, trainer
from ncore.studies.program import Outcome, Program, Schedule, Start


class Job(NamedTuple):
    """Runs that share a program and data, as (arm, seed, dials)."""

    design: int
    runs: list[tuple[Any, int, Dials]]


class _Cache(threading.local):
    """Each thread's latest program, data and initial weights. It is not sent to other machines."""

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Cache, ()

    def latest(self, name: str, key: Any, make: Callable[[], Any]) -> Any:
        if name not in vars(self) or vars(self)[name][0] != key:
            vars(self).pop(name, None)  # free the old value first
            vars(self)[name] = key, make()
        return vars(self)[name][1]


@dataclass(repr=False, eq=False)
class Study:
    designs: list[Design]
    schedule: Schedule
    data_for: Callable[[int], tuple[Any, Any]]  # from a seed to the training and validation arrays
    data_varies: bool
    keep_weights: bool
    backend: str = field(default_factory=keras.backend.backend)
    policy: str = field(default_factory=lambda: keras.config.dtype_policy().name)
    cache: _Cache = field(default_factory=_Cache)

    def run(self, job: Job) -> list[Outcome]:
        if keras.backend.backend() != self.backend:
            raise ValueError(f"Expected workers with KERAS_BACKEND={self.backend}. Found: {keras.backend.backend()}")
        keras.config.set_dtype_policy(self.policy)  # Keras keeps it for each thread
        design, first_seed = self.designs[job.design], job.runs[0][1]
        data, validation = self.cache.latest("data", self.data_varies and first_seed, lambda: self._tensors(first_seed))

        def program() -> Program:
            return Program(trainer(seeded_model(design.build, 0, data[0]), design), self.schedule, data, validation)

        def initial_values(seed: int) -> list[np.ndarray]:
            def make() -> list[np.ndarray]:
                network = network_of(seeded_model(design.build, seed, data[0]))
                return [ops.convert_to_numpy(variable) for variable in network.variables]

            return self.cache.latest("values", (job.design, seed), make)

        starts = [Start(seed, initial_values(seed), dials) for _, seed, dials in job.runs]
        outcomes = self.cache.latest("program", job.design, program).run(starts, data, validation)
        return [outcome if self.keep_weights else outcome._replace(weights=[]) for outcome in outcomes]

    def _tensors(self, seed: int) -> list[Any]:
        return [None if part is None else tree.map_structure(ops.convert_to_tensor, part) for part in self.data_for(seed)]
