"""Splits a data set by its conditions, into equal chunks of rows that share one equation."""

from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from driftwell.core.arrays import Array, Floats, Rng, take, to_host
from driftwell.fitting.data.base import Data, Rows, Terms, labels_of
from driftwell.fitting.method import Method, Pilot, Settings, Survey
from driftwell.fitting.model.backends import backend_of
from driftwell.fitting.model.parameters import ParameterLayout
from driftwell.fitting.model.sde import ParametricSDE
from driftwell.fitting.model.traced_model import Group, Model, taken_by, traced_groups
from driftwell.fitting.paths.noise import Noise
from driftwell.fitting.refinements import refinements

# A chunk is at most so many times as long as the mean group, which bounds the padding.
MOST_PADDING = 3
# A loop in Python over more equations would cost more than compiling it.
MOST_CHUNKS_ON_HOST = 40


class Chunks(NamedTuple):
    """Rows with two leading axes, the equation of each chunk, and where each real row lies."""

    rows: Rows
    equation: Array
    places: Array


class Part:
    """The rows of a data set that share their text conditions, with the methods that suit them."""

    def __init__(self, group: Group, data: Data, size: int, noise: Noise) -> None:
        self._model, self.own, self._equation_of_row = group
        self.data, self.dim, self._size = data, group.model.example.dim, size
        self.pairs = refinements(group.model.example, data, noise)
        self._last_survey: tuple[Any, Survey] | None = None
        self._chunks = cache(self._chunked)
        self._with_slopes = jax.jit(self._differentiated)

    def _chunked(self, by_time: bool) -> Chunks:
        rows, equations = take(self.data.rows, self.own), self._equation_of_row
        groups = labels_of([equations, *[rows.time] * by_time], len(equations))
        return _chunks(rows, equations, groups, _chunk_size(groups) if by_time else self._size)

    def survey(self, method: Method, vector: Array) -> Survey:
        """The levels of a method share their pilot, which need not run again at one point."""
        key = (method.pilot, vector.tobytes()) if isinstance(vector, np.ndarray) else None
        if key and (last := self._last_survey) and last[0] == key:
            return last[1]
        found = self._surveyed(method, vector)
        self._last_survey = (key, found) if key else None
        return found

    def _surveyed(self, method: Method, vector: Array) -> Survey:
        if not (method.pilot and method.pilot.has_slopes):
            return Survey(method.pilot and self._run(_surveys, method, vector, method.pilot))
        chunks = self._chunks(method.takes_one_time)
        slopes, found = backend_of(vector).received(self._with_slopes(vector, chunks, method.pilot))
        return Survey(found, None, slopes, vector)

    def _differentiated(self, vector: Array, chunks: Chunks, pilot: Pilot) -> tuple[Any, Any]:
        def twice(at: Array) -> tuple[Any, Any]:
            return (_surveys(self._model(at), chunks, pilot),) * 2

        slopes, found = jax.jacfwd(twice, has_aux=True)(vector)
        return jax.tree.map(lambda s: jnp.nan_to_num(s, posinf=0, neginf=0), slopes), found

    def terms(
        self, method: Method, vector: Array, survey: Survey, named: Mapping[str, Any]
    ) -> Terms:
        settings = {
            key: named[value] if isinstance(value, str) else np.float64(value)
            for key, value in self.data.settings.items()
        }
        return self._run(_terms, method, vector, method, survey.moved_to(vector), settings)

    def _run(self, compiled: Any, method: Method, vector: Array, *arguments: Any) -> Any:
        sdes, chunks = self._model(vector), self._chunks(method.takes_one_time)
        is_small = method.takes_all_chunks or len(chunks.equation) <= MOST_CHUNKS_ON_HOST
        if not (method.runs_on_host and is_small and isinstance(vector, np.ndarray)):
            return compiled(sdes, chunks, *arguments)
        with np.errstate(all="ignore"):
            return compiled.__wrapped__(to_host(sdes), chunks, *arguments)


def parts_of(
    model: Model, layout: ParameterLayout, probe: Floats, data: Data, rng: Rng
) -> list[Part]:
    if faults := taken_by(model, dict(data.faults)):
        raise ValueError(next(iter(faults.values())))
    conditions = taken_by(model, data.conditions)
    if shared := set(data.conditions) & set(layout.names):
        raise ValueError(f"{shared.pop()!r} must be a parameter or a condition, and is both")
    groups = list(traced_groups(model, layout, probe, conditions, len(data)))
    # One size lets all parts share their compiled code.
    size = _chunk_size(labels_of(conditions.values(), len(data)))
    noise = Noise(rng, max(group.model.example.dim for group in groups))
    return [Part(group, data, size, noise) for group in groups]


def _chunk_size(groups: NDArray[np.intp]) -> int:
    sizes = np.bincount(groups)
    return int(min(sizes.max(), MOST_PADDING * np.ceil(sizes.mean())))


def _chunks(rows: Rows, equation_of_row: Array, groups: NDArray[np.intp], size: int) -> Chunks:
    """A short chunk repeats its rows."""
    members = np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1])
    order = np.array(
        [np.resize(own[k : k + size], size) for own in members for k in range(0, len(own), size)]
    )
    places = np.unique(order, return_index=True)[1]
    return Chunks(take(rows, order), equation_of_row[order[:, 0]], places)


@jax.jit
def _surveys(sdes: ParametricSDE, chunks: Chunks, pilot: Pilot) -> Any:
    return sdes.backend.map(lambda c: pilot(take(sdes, c[0]), c[1]), (chunks.equation, chunks.rows))


@jax.jit
def _terms(
    sdes: ParametricSDE, chunks: Chunks, method: Method, surveys: Survey, settings: Settings
) -> Terms:
    def of_chunk(chunk: tuple[Array, Rows, Any]) -> Terms:
        return method.terms(take(sdes, chunk[0]), chunk[1], chunk[2], settings)

    every, xp = (chunks.equation, chunks.rows, surveys), sdes.backend.xp
    found = of_chunk(every) if method.takes_all_chunks else sdes.backend.map(of_chunk, every)
    logs, doubt = (values.ravel()[chunks.places] for values in found[:2])
    return Terms(xp.where(xp.isfinite(logs), logs, -np.inf), doubt, found.trust)
