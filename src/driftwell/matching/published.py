"""The training settings of Li, Hurault and Solomon (2023), as a baseline."""

from dataclasses import dataclass

import diffrax
import numpy as np
import optax

from driftwell.core.arrays import Array, Floats
from driftwell.matching.coupling_flow import CouplingFlow
from driftwell.matching.frame import Cloud
from driftwell.matching.networks.coupling import OneByOneCouplingNetwork
from driftwell.matching.networks.field import Field
from driftwell.matching.networks.published import PublishedNetwork
from driftwell.matching.paths.window import Window
from driftwell.matching.training.method import Method

FINAL_RATE = 1e-6
PATH_TOLERANCE = 1e-4


@dataclass(frozen=True, kw_only=True)
class PublishedMethod(Method):
    """Adam with a short memory and a cosine decay."""

    learning_rate: float = 1e-3

    def optimiser(self) -> optax.GradientTransformation:
        return optax.scale_by_adam(b2=0.9)

    def rates(self, step: Floats, total: int, dim: int) -> Floats:
        return (
            FINAL_RATE + (self.learning_rate - FINAL_RATE) * np.cos(np.pi / 2 * step / total) ** 2
        )


@dataclass(frozen=True, kw_only=True)
class PublishedNeuralODE(PublishedMethod):
    """Follows its paths with adaptive Dormand-Prince steps."""

    def field(self, rng: np.random.Generator, dim: int) -> Field:
        return PublishedNetwork.at_rest(rng, dim)

    def trace(self, window: Window, cloud: Cloud, phases: Array) -> Cloud:
        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(lambda s, state, _: window.rates(s, state)),
            diffrax.Dopri5(),
            t0=0.0,
            t1=1.0,
            dt0=None,
            y0=cloud,
            saveat=diffrax.SaveAt(ts=phases),
            stepsize_controller=diffrax.PIDController(rtol=PATH_TOLERANCE, atol=PATH_TOLERANCE),
            adjoint=diffrax.ForwardMode(),
            throw=False,
        )
        return Cloud(*solution.ys)


@dataclass(frozen=True, kw_only=True)
class PublishedCouplingFlow(PublishedMethod, CouplingFlow):
    """2d affine couplings that each change one coordinate; in one dimension, a monotone map."""

    def field(self, rng: np.random.Generator, dim: int) -> Field:
        bends = self.bends if dim == 1 else 0
        return OneByOneCouplingNetwork.at_rest(rng, dim, 2 * dim, 128, bends)
