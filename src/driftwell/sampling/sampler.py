"""The default sampler: it finds the modes, and runs Markov chains until their draws suffice."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from driftwell.core.arrays import Floats, Rng, stack
from driftwell.core.errors import Status
from driftwell.particles.log_density import LogDensity, ScoredPoints
from driftwell.sampling.approximation.mixture import Mixture
from driftwell.sampling.chains import Chains, Move
from driftwell.sampling.diagnostics import GROUPS, has_zero_mean, mixing
from driftwell.sampling.search.gaussian_fit import FEW_DIMENSIONS
from driftwell.sampling.search.modes import MOST_MODES, NEGLIGIBLE_LOG_MASS, ModeFinder

# These effective sample sizes give means to 0.011 and 0.032 standard deviations. The first is the
# aim up to ten dimensions. It then falls, since the particles could not hold that accuracy anyway.
HIGH_AIM, LOW_AIM = 8_000, 1_000
# Past the first number of gradients a run ends as soon as it has mixed, and past the second anyway.
USUAL_GRADIENTS, MOST_GRADIENTS = 200_000, 1_000_000
# Chains have mixed if each is worth this many independent draws, and R-hat is at most that.
LEAST_SIZE_A_CHAIN, MOST_R_HAT = 8, 1.01
MOST_DIVERGENT_SHARE = 0.01
# The warm-up refits after so many moves, until no spread clearly grows by that factor.
WARM_UP_ENDS, MOST_SPREADING = (4, 12, 20, 30, 42, 56), 1.1
LEAST_MOVES, LEAST_DRAWS, KEPT_STATES = 24, 3_000, 64
MOST_RESTARTS = 3
# No refit is needed while a draw is worth this much of an independent one.
GOOD_EFFICIENCY = 0.15
# Draws this many standard deviations from every mode suggest an improper density.
ESCAPE = 300.0


class Diagnosis(NamedTuple):
    """Holds the worst figures over all coordinates, and whether they show the chains to mix."""

    effective_size: float
    r_hat: float
    divergences: int
    has_mixed: bool


def chain_count(n: int, dim: int) -> int:
    """Many chains spread the cost of a call. Fewer spend less on warming up."""
    count = np.clip(n // 32, 256 if dim <= FEW_DIMENSIONS else 64, 4_096)
    return int(count - count % GROUPS)


class Sampler:
    """Draws enough to pick n particles from. It can be stopped at any time.

    Once a run has ended by itself it has a `status`, and `advice` if it fell short. `labels` names
    the coordinates for that.
    """

    def __init__(self, target: LogDensity, n: int, rng: Rng, labels: np.ndarray) -> None:
        self._target, self._n, self._rng, self._labels = target, n, rng, labels
        self._size = chain_count(n, target.dim)
        self._finder = ModeFinder(target, rng)
        self._forget_moves()
        self.status: Status | None = None
        self.advice = ""

    def run(self, start: Floats) -> Iterator[ScoredPoints]:
        """Yields the latest points now and then."""
        yield from self._finder.find_first(start)
        for _ in range(MOST_RESTARTS):
            yield from self._finder.find_others(start)
            yield from self._warm_up()
            # Chains on the flank of a mode that the search missed climb towards it.
            points = self._chains.points
            rise = points.log_density.max() - self._moves[1].log_density.max()
            top = points.x[points.log_density.argmax()]
            if not (rise > NEGLIGIBLE_LOG_MASS and (yield from self._finder.outweighs(top))):
                break
        yield from self._run_chains()

    def kept(self) -> Move | None:
        """Returns evenly spaced moves from after the warm-up, with leading axes (moves, chains)."""
        first = self._first_kept()
        moves = [move for count, move in self._moves.items() if count > first]
        return stack(moves) if len(moves) > 1 else None

    def approximate_draws(self) -> Floats | None:
        """Returns n draws from the known modes' Gaussians, if one has been fitted."""
        modes = self._finder.components
        return Mixture(modes).draw(self._n, self._rng) if modes else None

    def diagnosis(self) -> Diagnosis:
        """Judges the kept moves, of which there must be some."""
        if (moves := len(self._divergences)) not in self._diagnoses:
            kept, counts = self.kept(), self._divergences[self._first_kept() :]
            assert kept is not None
            sizes, r_hats = mixing(kept.x)
            has_mixed = (
                sizes.min() > LEAST_SIZE_A_CHAIN * self._size
                and r_hats.max() <= MOST_R_HAT
                and np.mean(counts) <= MOST_DIVERGENT_SHARE * self._size
                # Stein's identity does not hold if the density jumps to zero at a boundary.
                and (self._chains.met_boundary or has_zero_mean(kept.score))
            )
            figures = float(sizes.min()), float(r_hats.max()), sum(counts)
            self._diagnoses[moves] = Diagnosis(*figures, bool(has_mixed))
        return self._diagnoses[moves]

    def _first_kept(self) -> int:
        """Counts the moves that are warm-up: a longer run has needed a longer one."""
        moves = len(self._divergences)
        return max(min(self._warm_up_moves, moves // 2), moves // 5)

    def _forget_moves(self) -> None:
        self._moves: dict[int, Move] = {}
        self._divergences: list[int] = []
        self._diagnoses: dict[int, Diagnosis] = {}
        self._stride, self._warm_up_moves = 1, WARM_UP_ENDS[-1]

    def _warm_up(self) -> Iterator[ScoredPoints]:
        self._forget_moves()
        self._chains = Chains(self._target, Mixture(self._finder.components), self._size, self._rng)
        spread = np.full(self._target.dim, 0.0)
        for end in WARM_UP_ENDS:
            first = max(self._chains.moves, end // 3)
            self._advance(end)
            x = self._refit(first)
            yield self._chains.points
            before, spread = spread, np.abs(x - x.mean(0)).mean(0)
            noise = 2 * np.sqrt(np.log(2 * self._target.dim) / len(x))
            if (spread < (MOST_SPREADING + noise) * before).all():
                break
        self._warm_up_moves = end

    def _run_chains(self) -> Iterator[ScoredPoints]:
        target, size, chains = self._target, self._size, self._chains
        aim = max(np.clip(10 * HIGH_AIM / target.dim, LOW_AIM, HIGH_AIM), self._n)
        fitted_at = chains.moves
        end = fitted_at + max(LEAST_MOVES, int(np.ceil(max(LEAST_DRAWS, 2 * self._n) / size)))
        # Chains can sink for ever into a place with unlimited mass.
        most = USUAL_GRADIENTS / 4 if self._finder.unbounded else MOST_GRADIENTS
        began, allowance = target.evaluations, max(1, self._n / LOW_AIM)
        while True:
            self._advance(end, began + most * allowance)
            found, spent = self.diagnosis(), (target.evaluations - began) / allowance
            is_enough = found.effective_size > aim or spent > USUAL_GRADIENTS
            is_slow = found.effective_size * most < LEAST_SIZE_A_CHAIN * size * spent
            is_hopeless = spent > (min(most, 2 * USUAL_GRADIENTS) if is_slow else most)
            if (is_enough and found.has_mixed) or is_hopeless:
                break
            yield chains.points
            shortfall = aim / found.effective_size
            is_inefficient = found.effective_size < GOOD_EFFICIENCY * size * (end - fitted_at)
            if end >= 1.5 * fitted_at and (is_inefficient or shortfall > 2):
                self._refit(self._first_kept())
                fitted_at = end
            end = int(end * np.clip(shortfall, 1.15, 1.5))
        self.advice = self._advice(found, chains.points.x)
        self.status = "stalled" if self.advice else "converged"

    def _advance(self, end: int, most_evaluations: float = np.inf) -> None:
        """Moves the chains until they have made so many moves. Memory stays bounded."""
        while (count := self._chains.moves + 1) <= end:
            if self._target.evaluations > most_evaluations:
                break
            move = self._chains.move()
            self._divergences.append(int(move.diverged.sum()))
            if count % self._stride == 0:
                self._moves[count] = move
            if len(self._moves) > 2 * max(KEPT_STATES, 2 * self._n // self._size):
                self._stride *= 2
                self._moves = {k: m for k, m in self._moves.items() if k % self._stride == 0}

    def _refit(self, first: int) -> Floats:
        """Fits the mixture to the draws after so many moves, and returns those draws."""
        recent = [move for count, move in self._moves.items() if count > first]
        x, _, scores, _ = (np.concatenate(part) for part in zip(*recent, strict=True))
        self._chains.refit(x, scores)
        return x

    def _advice(self, found: Diagnosis, pool: Floats) -> str:
        """Says why the run fell short. It is empty if the run did not."""
        modes = self._finder.components
        if error := self._finder.unbounded:
            return f"They cover only a part of an improper density: {error.cause(self._labels)}."
        if not found.has_mixed:
            distances = [np.abs(mode.standardise(pool)[0]).max(1) for mode in modes]
            if np.quantile(np.min(distances, axis=0), 0.9) > ESCAPE:
                return "They keep spreading: the density may be improper, with no finite mass."
        # Along a curved ridge there is no end of modes, but chains reach them all by themselves.
        if not self._finder.is_complete and not self._chains.are_connected():
            return (
                f"The search for modes was still finding new ones, and follows {MOST_MODES} at "
                "most: remove the model's symmetries, by ordering labels or fixing signs."
            )
        if not found.has_mixed:
            return "A sharp or curved ridge is the usual cause: reparametrise the model."
        return ""
