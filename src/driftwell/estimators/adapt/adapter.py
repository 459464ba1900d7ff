"""The scikit-learn transformer that makes the rows of one table stand for another's."""

import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar, Self, get_args

import numpy as np
from sklearn.utils.validation import check_is_fitted

from driftwell.core import checks
from driftwell.core.arrays import Floats, Rng
from driftwell.estimators.adapt import inputs
from driftwell.estimators.adapt.adaptation import fit_adaptation, fit_published, left_alone
from driftwell.estimators.adapt.batches import fit_batches
from driftwell.estimators.adapt.diagnosis import Change
from driftwell.estimators.adapt.pipelines import require_target_transformed
from driftwell.estimators.adapt.row_map import Kind
from driftwell.estimators.adapt.signs import kept_signs
from driftwell.estimators.adapt.weights import Rows, effective_rows, resampled
from driftwell.estimators.base import RandomState, TableTransformer
from driftwell.estimators.tables.frames import InputTable, TableLike, printable
from driftwell.estimators.tables.gap_codes import GapCodes, SuspectedCodes
from driftwell.particles.divergences import REVERSE_KL
from driftwell.particles.kernels import spreads
from driftwell.particles.transport import JUDGED_ROWS, MOST_COLUMNS
from driftwell.particles.two_sample import compare_samples

MOST_BATCHES, MOST_LISTED = 1_000, 30
METHODS, ASSUMPTIONS = ("auto", "published"), ("measurement", "sampling")
CHANGES = {
    "none": "no change",
    "sampling": "a change in who was sampled",
    "unclear": "mixed evidence",
    "measurement": "a change of measurement",
}
ACTIONS = {
    "none": "the rows stay as they are",
    "shift": "one shift moves the source onto the target",
    "scale": "each column is rescaled by itself",
    "linear": "a linear map moves the source onto the target",
    "flow": "a flow moves the source onto the target",
}


class FlowAdapter(TableTransformer):
    """Makes source rows stand for a target. It never sees a target's label.

    If the target was measured differently, the numeric columns are moved. If it is another part of
    the same population, or the evidence is mixed, they stay, and `sample_weight_` weighs the rows.
    Identifiers, dates and flags of 0 and 1 never move. A column that has one sign in both tables
    keeps it.

    Args:
        kinds: for a column's name or index, "number" to move it whatever it looks like, or "other"
            to hold it back.
        assume: "measurement" or "sampling" if the kind of change is known. None tests for it.
            Rows that already match the target, in any class shares, stay in either case.
        method: "auto", or "published" for the method of Liu et al. (2024), which needs classes
            and always moves the rows.
        new_rows: whether `transform` is given "source" rows, which it moves, or "target" rows,
            which it leaves. A pipeline that is to predict on the target needs "target".
        random_state: None, an integer or a NumPy generator.

    Attributes:
        change_: "none", "sampling", "unclear" or "measurement".
        kind_: "none", "shift", "scale", "linear" or "flow": the simplest map that was enough.
        sample_weight_: a weight for each row of `fit`, with which the result is like the target.
            It includes your own weights, and keeps each batch's total.
        classes_: the classes.
        target_shares_: their estimated shares of the target.
        target_share_bounds_: a 95% interval for each of those shares, with shape (k, 2).
        batch_changes_: each batch's own change. `change_` and `kind_` hold the furthest of them.
        divergences_: from the target, of the source as it was, and of the weighted result. A
            small one does not prove that the classes are matched rightly.
    """

    # Under metadata routing, the target reaches the adapter without a `set_fit_request`.
    __metadata_request__fit: ClassVar = {"X_target": True}

    def __init__(
        self,
        *,
        kinds: Mapping[Any, str] | None = None,
        assume: str | None = None,
        method: str = "auto",
        new_rows: str = "source",
        random_state: RandomState = None,
    ) -> None:
        self.kinds, self.assume, self.method = kinds, assume, method
        self.new_rows, self.random_state = new_rows, random_state

    def fit(
        self,
        X: TableLike,
        y: TableLike = None,
        X_target: TableLike = None,
        *,
        sample_weight: TableLike = None,
        target_weight: TableLike = None,
        batches: TableLike = None,
    ) -> Self:
        """Fits the map and the weights.

        Args:
            X, X_target: the source and the target.
            y: the source's classes. A measurement is not used.
            sample_weight, target_weight: a weight for each row of the source, or of the target.
            batches: each source row's batch. Each batch is adapted to the target by itself.
        """
        weights = {"sample_weight": sample_weight, "target_weight": target_weight}
        self.fit_transform(X, y, X_target, batches=batches, **weights)
        return self

    def fit_transform(
        self,
        X: TableLike,
        y: TableLike = None,
        X_target: TableLike = None,
        *,
        sample_weight: TableLike = None,
        target_weight: TableLike = None,
        batches: TableLike = None,
    ) -> TableLike:
        """Fits as `fit` does, and returns the source rows, each moved with its own class."""
        self._check_options()
        table, rng = self._table_to_fit(X), self._generator()
        source, target = self._numbers_to_fit(table, X_target)
        self.classes_, labels = inputs.classes_of(y, source)
        weights = inputs.row_weights("sample_weight", sample_weight, len(source))
        self._batch_names, places = None, np.zeros(len(source), int)
        if batches is not None:
            self._batch_names, places = inputs.distinct("batches", batches, len(source))
            checks.count("the number of batches", len(self._batch_names), most=MOST_BATCHES)
        if target is None:
            warnings.warn("no X_target was given, so nothing is moved", stacklevel=3)
            target, masses, adapt = source, weights, left_alone
        else:
            masses = inputs.row_weights("target_weight", target_weight, len(target))
            self._require_adaptable(weights, places, masses)
            rows = Rows.of(target[masses > 0], masses[masses > 0], None, rng)
            adapt = partial(fit_adaptation, target=rows, assume=self.assume, rng=rng)
            if self.method == "published":
                adapt = partial(fit_published, target=rows)
        known = np.zeros_like(places) if labels is None else labels
        self._fitted = fit_batches(source, weights, known, places, adapt, rng)
        moved = self._fitted.moved(source, labels, places)
        self._signs = kept_signs(source, moved, target)
        moved = self._signed(source, moved)
        self._set_findings()
        sets = (source, weights), (moved, self.sample_weight_)
        self.divergences_ = tuple(_divergence(*own, target, masses, rng) for own in sets)
        return self._rebuilt(table, moved)

    def transform(self, X: TableLike, y: TableLike = None, batches: TableLike = None) -> TableLike:
        """Moves new rows, each by itself. Without `y`, a class is guessed if that is needed."""
        table = self._table_like_fit(X)
        x, labels = inputs.numbers(table, self._moved, "X"), None
        if y is not None and self.classes_ is not None:
            labels = inputs.places_among(self.classes_, inputs.row_labels("y", y, len(x)))
        if self.new_rows == "target":
            return table.changed({})
        self._refuse(self._codes.new_in(table.columns), "X")
        moved = self._fitted.moved(x, labels, self._batch_places(batches, len(x)))
        return self._rebuilt(table, self._signed(x, moved))

    def summary(self) -> str:
        """Says what kind of change was found and why, and what was done about it."""
        check_is_fitted(self)
        used = _listed([self._names[index] for index in self._moved])
        kept = _listed([name for index, name in enumerate(self._names) if index not in self._moved])
        lines = [f"columns {'compared' if self.kind_ == 'none' else 'moved'}: {used}"]
        lines.append(f"columns kept: {kept}")
        for index, (finding, row_map, _) in enumerate(self._fitted.parts[:MOST_LISTED]):
            found = f"{CHANGES[finding.change]}: {finding.reason}"
            if self._batch_names is None:
                lines += [found, ACTIONS[row_map.kind]]
            else:
                lines.append(f"{self._batch(index)}: {found}; {ACTIONS[row_map.kind]}")
        if np.ptp(weights := self.sample_weight_) > 0:
            worth = f"{effective_rows(weights):,.0f} of the {len(weights):,} rows"
            lines.append(f"with their weights, the result is worth {worth}")
        lines.append(
            "divergence: {:.2g} before, {:.2g} after, with weights".format(*self.divergences_)
        )
        if self.classes_ is not None:
            shares = zip(self.classes_[:20], *self._fitted.shares, strict=False)
            listed = (f"{_label(c)} {s:.0%} ({a:.0%} to {b:.0%})" for c, s, (a, b) in shares)
            lines.append(f"the target's classes: {', '.join(listed)}")
        return "\n".join(lines)

    def _check_options(self) -> None:
        checks.choice("new_rows", self.new_rows, ("source", "target"))
        checks.choice("method", self.method, METHODS)
        if self.assume is not None:
            checks.choice("assume", self.assume, ASSUMPTIONS)
        if self.method == "published" and self.assume == "sampling":
            raise ValueError("method='published' always moves rows, so it cannot assume 'sampling'")

    def _numbers_to_fit(self, table: InputTable, given: TableLike) -> tuple[Floats, Floats | None]:
        """Chooses the columns to move, and returns those of the source and of the target."""
        other = None if given is None else InputTable(given, "X_target", inputs.FEWEST_ROWS)
        kinds = table.by_index("kinds", self.kinds)
        self._moved = inputs.movable_columns(table, other, kinds)
        if not self._moved:
            raise ValueError("X has no numeric column to move: kinds= can name one as a 'number'")
        checks.count("the number of numeric columns", len(self._moved), most=MOST_COLUMNS)
        source = inputs.numbers(table, self._moved, "X")
        self._codes = GapCodes({i: table.columns[i] for i in self._moved if i not in kinds})
        self._refuse(self._codes.found, "X")
        if other is None:
            return source, None
        require_target_transformed(self, given)
        target = inputs.target_numbers(table, other, self._moved)
        columns = zip(self._moved, target.T, strict=True)
        self._refuse(GapCodes({i: c for i, c in columns if i not in kinds}).found, "X_target")
        return source, target

    def _require_adaptable(self, weights: Floats, places: np.ndarray, masses: Floats) -> None:
        if self.method == "published" and self.classes_ is None:
            raise ValueError("method='published' moves each class by itself, so y must be classes")
        inputs.require_enough("X_target", masses)
        for index in range(places.max() + 1):
            inputs.require_enough(self._batch(index), weights[places == index])

    def _batch(self, index: int) -> str:
        return "X" if self._batch_names is None else f"batch {_label(self._batch_names[index])}"

    def _batch_places(self, batches: TableLike, count: int) -> np.ndarray:
        if (batches is None) != (self._batch_names is None):
            raise ValueError("transform takes batches= if fit was given them, and only then")
        if self._batch_names is None:
            return np.zeros(count, int)
        given = inputs.row_labels("batches", batches, count)
        places = inputs.places_among(self._batch_names, given)
        for name in given[places < 0]:
            raise ValueError(f"batches holds {_label(name)}, which was no batch in fit")
        return places

    def _set_findings(self) -> None:
        parts, shares, self.sample_weight_ = self._fitted
        changes = [part.finding.change for part in parts]
        self.change_ = max(changes, key=get_args(Change).index)
        self.kind_ = max((part.row_map.kind for part in parts), key=get_args(Kind).index)
        names = self._batch_names
        self.batch_changes_ = (
            {} if names is None else dict(zip(names.tolist(), changes, strict=True))
        )
        self.target_shares_ = None if self.classes_ is None else shares.estimate
        self.target_share_bounds_ = None if self.classes_ is None else shares.bounds

    def _refuse(self, codes: dict[int, Floats], table: str) -> None:
        if codes:
            raise SuspectedCodes.of(codes, self._names, table)

    def _signed(self, x: Floats, moved: Floats) -> Floats:
        moved = moved.copy()
        for index, kept in self._signs.items():
            moved[:, index] = kept(x[:, index], moved[:, index])
        return moved

    def _rebuilt(self, table: InputTable, moved: Floats) -> TableLike:
        pairs, rows = zip(self._moved, moved.T, strict=True), np.arange(len(table))
        changes = {i: (rows, new) for i, new in pairs if (new != table.columns[i]).any()}
        return table.changed(changes)


def _divergence(x: Floats, weights: Floats, target: Floats, masses: Floats, rng: Rng) -> float:
    own, other = (resampled(given, rng)[:JUDGED_ROWS] for given in (weights, masses))
    units = spreads(target)
    return compare_samples(x[own] / units, target[other] / units, REVERSE_KL).divergence


def _label(label: object) -> str:
    return f"{label:.15g}" if isinstance(label, float) else printable(label)


def _listed(names: list[Any]) -> str:
    more = f" and {len(names) - MOST_LISTED} more" * (len(names) > MOST_LISTED)
    return ", ".join(map(printable, names[:MOST_LISTED])) + more or "none"
