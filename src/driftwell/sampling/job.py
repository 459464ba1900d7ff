"""Runs the default sampler or a kernel's flow on a model, and builds the result."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

import jax
import numpy as np

from driftwell.core import checks
from driftwell.core.arrays import Floats, Rng
from driftwell.core.errors import SolveError, warn_of_shortfall
from driftwell.core.threads import serial_blas
from driftwell.particles.divergences import REVERSE_KL
from driftwell.particles.fields import checked_method
from driftwell.particles.log_density import LogDensity, PastDeadline, ScoredPoints
from driftwell.particles.loop import Run, State, follow
from driftwell.particles.particle_flow import ParticleFlow
from driftwell.particles.stein import SVGD, stein_discrepancy
from driftwell.sampling.diagnostics import particle_errors
from driftwell.sampling.models.flattening import named
from driftwell.sampling.models.model import Model
from driftwell.sampling.posterior import Posterior
from driftwell.sampling.sampler import Sampler, chain_count
from driftwell.sampling.search.gaussian_fit import ImproperError
from driftwell.sampling.search.modes import ModeFinder
from driftwell.sampling.thinning import representatives

MOST_DIMENSIONS, MOST_VALUES, MOST_KERNEL_STEPS = 2_000, 10**7, 2_000
# Picked particles match the means of about a quarter as many parameters.
USUAL_PARTICLES, MORE_PARTICLES = 256, 1_024


class SamplingJob:
    """Checks the settings, and traces the model's log density."""

    def __init__(self, model: Model, n: int | None, method: SVGD | None) -> None:
        dim = checks.count("the number of parameters", model.layout.dim, most=MOST_DIMENSIONS)
        if n is None:
            n = USUAL_PARTICLES if 4 * dim <= USUAL_PARTICLES else MORE_PARTICLES
        self._model, self._n = model, checks.count("n", n, least=2, most=MOST_VALUES // dim)
        self._method = method and checked_method(model.log_density, REVERSE_KL, method)
        if method is not None and n <= dim:
            raise ValueError(
                f"{n} particles cannot spread over {dim} dimensions: use more than {dim}"
            )
        self._target = LogDensity(model.log_density, dim, n if method else chain_count(n, dim))

    def run(
        self, start: Floats, rng: Rng, deadline: float, progress: bool, trajectory: bool = False
    ) -> Posterior:
        """Samples from the rows of `start`, until the clock reads `deadline` at the latest."""
        sampler = Sampler(self._target, self._n, rng, self._model.layout.labels())
        is_flow = self._method is not None
        states = (
            self._kernel_states(start, rng) if is_flow else map(self._state, sampler.run(start))
        )
        try:
            with serial_blas(), self._target.on_all_cores():
                run = follow(self._until(deadline, states), progress, trajectory)[0]
        except ImproperError as error:
            cause = error.cause(self._model.layout.labels())
            raise SolveError(f"the density is improper, with no finite mass: {cause}") from None
        self._target.deadline = np.inf
        with np.errstate(all="ignore"):
            result = self._posterior(run, sampler, rng)
        if result.status != "converged":
            advice = {
                "interrupted": "Let the run go on for longer.",
                "time_limit": "Allow a larger max_time.",
                "stalled": sampler.advice or "Change the bandwidth, or leave out `method`.",
            }
            warn_of_shortfall(
                f"status {result.status!r}: the particles have not reached the target "
                f"({result.diagnosis()}). {advice[result.status]}"
            )
        return result

    def _until(self, deadline: float, states: Iterator[State]) -> Iterator[State]:
        """Ends the states at the deadline, but not before there is one to return."""
        yield (state := next(states))
        self._target.deadline = deadline
        try:
            for state in states:
                yield state
        except PastDeadline:
            yield state._replace(status="time_limit")

    def _state(self, points: ScoredPoints) -> State:
        divergence = np.nan_to_num(stein_discrepancy(points.x, points.score, most=256))
        return State(np.resize(points.x, (self._n, self._target.dim)), divergence)

    def _kernel_states(self, start: Floats, rng: Rng) -> Iterator[State]:
        # A kernel's field never separates equal particles.
        if not len(np.unique(start, axis=0)) == len(start) == self._n:
            finder = ModeFinder(self._target, rng)
            list(finder.find_first(start))
            start = finder.components[0].place(rng.standard_normal((self._n, start.shape[1]))).x
        flow = ParticleFlow(self._target, method=self._method)
        yield from islice(flow.states(start), MOST_KERNEL_STEPS)

    def _posterior(self, run: Run, sampler: Sampler, rng: Rng) -> Posterior:
        """Picks the particles from whatever the chains have drawn."""
        model = self._model
        labelled = partial(Posterior, _plates=model.plates, _observations=model.observations)
        if (kept := sampler.kept()) is None:
            if (rough := sampler.approximate_draws()) is not None:
                run = self._ended_at(run, rough)
            return labelled(**vars(run), draws=model.shaped(run.particles))
        pool, found = np.concatenate(kept.x), sampler.diagnosis()
        pooled = model.monitored(pool)
        columns = [leaf.reshape(len(pool), -1) for leaf in jax.tree.leaves(pooled)]
        run = self._ended_at(run, pool[representatives(columns, self._n, rng)])
        draws = model.shaped(run.particles)
        chains = jax.tree.map(
            lambda a: a.reshape(kept.x.shape[:2] + a.shape[1:]).swapaxes(0, 1), pooled
        )
        by_name = dict(named(chains))
        errors = (particle_errors(x, by_name.get(k), found.effective_size) for k, x in named(draws))
        return labelled(
            **vars(replace(run, status=sampler.status or run.status)),
            draws=draws,
            errors=jax.tree.unflatten(jax.tree.structure(draws), errors),
            all_draws=chains,
            effective_size=found.effective_size,
            r_hat=found.r_hat,
            divergences=found.divergences,
            _chains=kept,
        )

    def _ended_at(self, run: Run, particles: Floats) -> Run:
        few = self._target(particles[:256])
        history = np.r_[run.history, self._state(few).divergence]
        path = None if run.trajectory is None else np.r_[run.trajectory, particles[None]]
        return Run(particles, run.status, history, path)
