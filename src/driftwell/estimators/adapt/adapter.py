"""The scikit-learn transformer that moves the rows of one table onto another."""

import warnings
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted, column_or_1d

from driftwell.core import checks
from driftwell.core.arrays import Floats
from driftwell.estimators.adapt.adaptation import Adaptation, fit_adaptation
from driftwell.estimators.adapt.pipelines import require_target_transformed
from driftwell.estimators.adapt.shares import reweighted_rows
from driftwell.estimators.adapt.signs import kept_signs
from driftwell.estimators.base import RandomState, TableTransformer
from driftwell.estimators.tables import frames
from driftwell.estimators.tables.columns import KINDS
from driftwell.estimators.tables.frames import InputTable, TableLike, is_numeric, printable
from driftwell.estimators.tables.gap_codes import GapCodes, SuspectedCodes
from driftwell.estimators.tables.identifiers import Role, roles_among
from driftwell.particles.divergences import REVERSE_KL
from driftwell.particles.kernels import spreads
from driftwell.particles.transport import JUDGED_ROWS, MOST_COLUMNS
from driftwell.particles.two_sample import compare_samples

MOST_CLASSES, FEWEST_ROWS, MOST_LISTED = 1_000, 4, 30
VERDICTS = {
    "none": "the source already matches the target, and stays as it is",
    "shift": "one shift matches the source to the target",
    "flow": "a flow moves the source onto the target",
}


class FlowAdapter(TableTransformer):
    """Moves the numeric columns of source rows onto a target. It never sees a target's label.

    Identifiers, dates and flags of 0 and 1 stay as they are. A column that has one sign in both
    tables keeps it.

    Args:
        kinds: for a column's name or index, "number" to move it whatever it looks like, or "other"
            to hold it back.
        new_rows: whether `transform` is given "source" rows, which it moves, or "target" rows,
            which it leaves. A pipeline that is to predict on the target needs "target".
        random_state: None, an integer or a NumPy generator.

    Attributes:
        kind_: "none", "shift" or "flow": the least change that was found to be enough.
        classes_, target_shares_: the classes, and their estimated shares of the target.
        divergences_: from the target, before and after, with the classes in those shares.
    """

    # Under metadata routing, the target reaches the adapter without a `set_fit_request`.
    __metadata_request__fit: ClassVar = {"X_target": True}

    def __init__(
        self,
        *,
        kinds: Mapping[Any, str] | None = None,
        new_rows: str = "source",
        random_state: RandomState = None,
    ) -> None:
        self.kinds, self.new_rows, self.random_state = kinds, new_rows, random_state

    def fit(self, X: TableLike, y: TableLike = None, X_target: TableLike = None) -> Self:
        """Fits the map. `y` holds classes: with a measurement or None, all rows move as one."""
        self.fit_transform(X, y, X_target=X_target)
        return self

    def fit_transform(
        self, X: TableLike, y: TableLike = None, X_target: TableLike = None
    ) -> TableLike:
        """Fits the map, and returns the source rows, each moved with its own class."""
        checks.choice("new_rows", self.new_rows, ("source", "target"))
        table, rng = self._table_to_fit(X), self._generator()
        other = None if X_target is None else InputTable(X_target, "X_target", FEWEST_ROWS)
        kinds = table.by_index("kinds", self.kinds)
        self._moved = movable_columns(table, other, kinds)
        if not self._moved:
            raise ValueError("X has no numeric column to move: kinds= can name one as a 'number'")
        checks.count("the number of numeric columns", len(self._moved), most=MOST_COLUMNS)
        source = _numbers(table, self._moved, "X")
        self._codes = GapCodes({i: table.columns[i] for i in self._moved if i not in kinds})
        self._refuse(self._codes.found, "X")
        self.classes_, labels = _classes(y, len(table))
        if other is None:
            warnings.warn("no X_target was given, so nothing is moved", stacklevel=3)
            target, self._adaptation = source, Adaptation("none", [()])
        else:
            require_target_transformed(self, X_target)
            target = self._target(table, other)
            columns = zip(self._moved, target.T, strict=True)
            self._refuse(GapCodes({i: c for i, c in columns if i not in kinds}).found, "X_target")
            checks.count("the number of source rows", len(source), FEWEST_ROWS)
            self._adaptation = fit_adaptation(source, labels, target, rng)
        moved, shares = self._adaptation(source, labels), self._adaptation.shares
        self._signs = kept_signs(source, moved, target)
        moved = self._signed(source, moved)
        self.kind_, self.target_shares_ = self._adaptation.kind, shares
        odds = np.ones(len(source))
        if shares is not None and labels is not None:
            odds = (shares / np.bincount(labels))[labels]
        kept = reweighted_rows(odds, rng)[:JUDGED_ROWS]
        units, target = spreads(target), rng.permutation(target)[:JUDGED_ROWS]
        pairs = ((x[kept] / units, target / units) for x in (source, moved))
        self.divergences_ = tuple(compare_samples(*pair, REVERSE_KL).divergence for pair in pairs)
        return self._rebuilt(table, moved)

    def transform(self, X: TableLike, y: TableLike = None) -> TableLike:
        """Moves new rows, each by itself. Without `y`, a row's class is guessed."""
        table = self._table_like_fit(X)
        x, labels = _numbers(table, self._moved, "X"), None
        if y is not None and self.classes_ is not None:
            places = {label: place for place, label in enumerate(self.classes_.tolist())}
            labels = np.array([places.get(label, -1) for label in _labels(y, len(x)).tolist()])
        if self.new_rows == "target":
            return table.changed({})
        self._refuse(self._codes.new_in(table.columns), "X")
        return self._rebuilt(table, self._signed(x, self._adaptation(x, labels)))

    def summary(self) -> str:
        """Says which columns were moved and how, and how close they came to the target."""
        check_is_fitted(self)
        kept = [name for index, name in enumerate(self._names) if index not in self._moved]
        lines = [
            f"columns moved: {_listed([self._names[index] for index in self._moved])}",
            f"columns kept: {_listed(kept)}",
            VERDICTS[self.kind_],
            "divergence: {:.2g} before, {:.2g} after".format(*self.divergences_),
        ]
        if self.target_shares_ is not None and self.classes_ is not None:
            shares = zip(self.classes_[:20], self.target_shares_, strict=False)
            listed = ", ".join(f"{printable(name)} {share:.0%}" for name, share in shares)
            lines.append(f"the target's classes: {listed}")
        return "\n".join(lines)

    def _target(self, source: InputTable, target: InputTable) -> Floats:
        """Returns the target's columns for the moved ones, by name if both tables have names."""
        wanted = self._moved
        if source.has_names and target.has_names:
            names = [source.names[index] for index in wanted]
            if lacking := [name for name in names if name not in target.names]:
                raise ValueError(f"the target lacks the source's numeric columns {lacking!s:.300}")
            wanted = [target.names.index(name) for name in names]
        elif len(target.names) != len(source.names):
            raise ValueError(
                f"X_target must have {len(source.names)} columns, found {len(target.names)}"
            )
        return _numbers(target, wanted, "X_target")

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


def movable_columns(
    source: InputTable, target: InputTable | None, kinds: Mapping[int, str]
) -> list[int]:
    """Lists the columns of measurements, less flags of 0 and 1 unless there are only those."""
    for index, kind in kinds.items():
        checks.choice(f"the kind of column {source.names[index]!r}", kind, KINDS)
    roles = roles_among(source)
    others = {} if target is None else dict(zip(target.names, target.columns, strict=True))
    found = []
    for index, (name, cells) in enumerate(zip(source.names, source.columns, strict=True)):
        other = others.get(name, cells)
        # No running number has fractions in the target.
        has_fractions = is_numeric(other) and not frames.are_whole(other[~np.isnan(other)])
        has_role = index in roles and not (roles[index] == Role.RUNNING and has_fractions)
        is_measured = is_numeric(cells) and not has_role and not np.isnan(cells).all()
        if kinds[index] in ("number", "whole") if index in kinds else is_measured:
            found.append(index)
    return [i for i in found if i in kinds or not _is_flag(source.columns[i])] or found


def _is_flag(cells: Floats) -> bool:
    return bool(np.unique(cells[~np.isnan(cells)]).tolist() == [0, 1])


def _listed(names: list[Any]) -> str:
    more = f" and {len(names) - MOST_LISTED} more" * (len(names) > MOST_LISTED)
    return ", ".join(map(printable, names[:MOST_LISTED])) + more or "none"


def _numbers(table: InputTable, indices: list[int], name: str) -> Floats:
    columns = [frames.as_numbers(table.columns[index]) for index in indices]
    for index, cells in zip(indices, columns, strict=True):
        label = table.names[index]
        if not is_numeric(cells):
            raise ValueError(f"column {label!r} of {name} must hold numbers")
        if np.isnan(cells).any():
            raise ValueError(f"column {label!r} of {name} has gaps (NaN): impute them first")
    return np.stack(columns, axis=1)


def _labels(y: TableLike, count: int) -> np.ndarray:
    labels = column_or_1d(y)
    if len(labels) != count:
        raise ValueError(f"y must have {count} labels, found {len(labels)}")
    if frames.gaps_in(InputTable(labels[:, None], "y").columns[0]).any():
        raise ValueError("y has gaps (NaN): every source row needs a label")
    return labels


def _classes(y: TableLike, count: int) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Returns the classes and each row's index among them, unless `y` is a measurement."""
    if y is None or (np.ndim(np.asarray(y)) > 1 and np.shape(y)[1] > 1):
        return None, None
    classes, labels = np.unique(_labels(y, count), return_inverse=True)
    fractional = classes.dtype.kind == "f" and (classes != classes.round()).any()
    if classes.dtype.kind in "iuf" and len(classes) > max(20, 0 if fractional else count / 4):
        return None, None
    checks.count("the number of classes", len(classes), most=MOST_CLASSES)
    return classes, labels
