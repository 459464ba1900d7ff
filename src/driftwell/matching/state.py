"""What a run of velocity matching is given, and what it has reached."""

from concurrent.futures import Executor
from dataclasses import replace
from typing import NamedTuple, Self

import jax

from driftwell.equations.base import Equation
from driftwell.matching.error.growth import amplification, with_estimate_floor
from driftwell.matching.error.reversal import with_backward_paths
from driftwell.matching.networks.field import Field
from driftwell.matching.sweep import Sweep
from driftwell.matching.training.budget import Budget
from driftwell.matching.training.recipe import VelocityMatching
from driftwell.matching.windows.change_search import ChangeSearch
from driftwell.solution.checkpoint import Checkpoint
from driftwell.solution.error import SUSPECT_ESTIMATE, Error
from driftwell.solution.method import Settings


class Context(NamedTuple):
    """Everything that all sweeps of one solve share."""

    equation: Equation
    method: VelocityMatching
    settings: Settings
    budget: Budget
    checkpoint: Checkpoint
    search: ChangeSearch
    threads: Executor

    def with_backward_paths(self, sweep: Sweep) -> Sweep:
        """Measures the error on backward paths too, if the residual misses the tolerance."""
        equation, _, settings, budget, *_ = self
        if sweep.flow.error.figure <= settings.tol or budget.interrupted:
            return sweep
        began = budget.elapsed
        flow = with_backward_paths(equation, sweep.flow, settings.rng, budget.must_stop)
        budget.reserved = budget.elapsed - began
        return sweep._replace(flow=flow)


class SolverState(NamedTuple):
    """The sweeps that are finished.

    Attributes:
        errors: each sweep's error, with any growth through a mean field taken in.
        is_growth_measured: whether enough sweeps were compared to see how errors are amplified.
        is_short_of_time: whether `max_time` has cut some training short, or rules out more.
        is_stuck: whether much more training has brought no gain.
        failure: why the first sweep did not finish, and the part of it that did.
    """

    sweeps: tuple[Sweep, ...] = ()
    errors: tuple[Error, ...] = ()
    is_growth_measured: bool = False
    is_short_of_time: bool = False
    is_stuck: bool = False
    failure: tuple[str, Sweep] | None = None

    @property
    def best(self) -> Sweep:
        """The sweep with the least error. A bound too large to be of use is too noisy to rank."""
        ranks = [(min(error.figure, SUSPECT_ESTIMATE), error.estimate) for error in self.errors]
        index = ranks.index(min(ranks))
        sweep = self.sweeps[index]
        return sweep._replace(flow=replace(sweep.flow, error=self.errors[index]))

    def is_within(self, tol: float) -> bool:
        return bool(self.sweeps) and self.best.flow.error.figure <= tol

    def reusable_field(self, untrained: Field) -> Field:
        """Returns the last sweep's first field if it has the same form, and else `untrained`."""
        last = self.sweeps[-1].first_field if self.sweeps else None
        shapes = [[leaf.shape for leaf in jax.tree.leaves(field)] for field in (last, untrained)]
        is_alike = type(last) is type(untrained) and shapes[0] == shapes[1]
        return last if last and is_alike else untrained

    def with_sweep(self, equation: Equation, sweep: Sweep) -> Self:
        """Adds a sweep. With an interaction, it is compared with the two before it."""
        flow, count = sweep.flow, len(self.sweeps)
        errors, is_measured = [*self.errors, flow.error], self.is_growth_measured
        for index in range(count)[-2:] if equation.interacts else ():
            other = self.sweeps[index].flow
            factors, is_negligible = amplification(equation, flow, other)
            for k, own in ((index, other), (count, flow)):
                errors[k] = with_estimate_floor(
                    errors[k], flow.error.times[1:], own.error.estimate * factors
                )
            is_measured |= is_negligible or count > 1
        return self._replace(
            sweeps=(*self.sweeps, sweep),
            errors=tuple(errors),
            is_growth_measured=is_measured or not equation.interacts,
        )
