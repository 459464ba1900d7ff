"""`FlowAdapter`."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted, column_or_1d

from driftwell.core import checks
from driftwell.core.arrays import Floats
from driftwell.estimators.adaptation import Adaptation, adaptation_of
from driftwell.estimators.base import TableTransformer
from driftwell.estimators.columns import is_identifier
from driftwell.estimators.frames import Frame, gaps_in, is_numeric
from driftwell.estimators.pseudo_labels import reweighted_rows
from driftwell.particles.divergences import REVERSE_KL
from driftwell.particles.kernels import spreads
from driftwell.particles.transport import JUDGED_ROWS, MOST_COLUMNS
from driftwell.particles.two_sample import gap_between

MOST_CLASSES, FEWEST_ROWS = 1_000, 4
VERDICTS = {
    "none": "the source already matches the target, and stays as it is",
    "shift": "one shift matches the source to the target",
    "flow": "a flow moves the source onto the target",
}


class FlowAdapter(TableTransformer):
    """Moves the numeric columns of source rows onto a target. It never sees a target's label.

    Identifiers and flags of 0 and 1 stay as they are.

    Args:
        new_rows: whether `transform` is given "source" rows, which it moves, or "target" rows,
            which it leaves. A pipeline that is to predict on the target needs "target".
        random_state: None, an integer or a NumPy generator.

    Attributes:
        kind_: "none", "shift" or "flow": the least change that was found to be enough.
        classes_, target_shares_: the classes, and their estimated shares of the target.
        divergences_: from the target, before and after, with the classes in those shares.
    """

    def __init__(self, *, new_rows: str = "source", random_state: Any = None) -> None:
        self.new_rows, self.random_state = new_rows, random_state

    def fit(self, X: Any, y: Any = None, X_target: Any = None) -> Self:
        """`y` holds the source's classes. A measurement, or None, moves all rows as one class."""
        self.fit_transform(X, y, X_target=X_target)
        return self

    def fit_transform(self, X: Any, y: Any = None, X_target: Any = None) -> Any:
        """The source rows, each moved with its own class."""
        checks.choice("new_rows", self.new_rows, ("source", "target"))
        frame, rng = self._first_frame(X), self._generator()
        self._moved = movable(frame)
        checks.count("the number of numeric columns", len(self._moved), most=MOST_COLUMNS)
        source = _numbers(frame, self._moved, "X")
        self.classes_, labels = _classes(y, len(frame))
        if X_target is None:
            warnings.warn("no X_target was given, so nothing is moved", stacklevel=3)
            target, self._adaptation = source, Adaptation("none", [()])
        else:
            target = self._target(frame, X_target)
            checks.count("the number of source rows", len(source), FEWEST_ROWS)
            self._adaptation = adaptation_of(source, labels, target, rng)
        moved, shares = self._adaptation(source, labels), self._adaptation.shares
        self.kind_, self.target_shares_ = self._adaptation.kind, shares
        odds = np.ones(len(source))
        if shares is not None and labels is not None:
            odds = (shares / np.bincount(labels))[labels]
        kept = reweighted_rows(odds, rng)[:JUDGED_ROWS]
        units, target = spreads(target), rng.permutation(target)[:JUDGED_ROWS]
        gaps = (gap_between(x[kept] / units, target / units, REVERSE_KL) for x in (source, moved))
        self.divergences_ = tuple(gap.divergence for gap in gaps)
        return self._rebuilt(frame, moved)

    def transform(self, X: Any, y: Any = None) -> Any:
        """New rows, each by itself. Without `y`, a row's class is guessed."""
        frame = self._frame(X)
        x, labels = _numbers(frame, self._moved, "X"), None
        if y is not None and self.classes_ is not None:
            places = {label: place for place, label in enumerate(self.classes_.tolist())}
            labels = np.array([places.get(label, -1) for label in _labels(y, len(x)).tolist()])
        if self.new_rows == "target":
            return frame.changed({})
        return self._rebuilt(frame, self._adaptation(x, labels))

    def summary(self) -> str:
        """What was done, and how close it came."""
        check_is_fitted(self)
        lines = [
            VERDICTS[self.kind_],
            "divergence: {:.2g} before, {:.2g} after".format(*self.divergences_),
        ]
        if self.target_shares_ is not None and self.classes_ is not None:
            shares = zip(self.classes_[:20], self.target_shares_, strict=False)
            lines.append("the target's classes: " + ", ".join(f"{c} {s:.0%}" for c, s in shares))
        return "\n".join(lines)

    def _target(self, source: Frame, table: Any) -> Floats:
        target, wanted = Frame(table, "X_target", FEWEST_ROWS), self._moved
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

    def _rebuilt(self, frame: Frame, moved: Floats) -> Any:
        pairs, rows = zip(self._moved, moved.T, strict=True), np.arange(len(frame))
        return frame.changed(
            {i: (rows, new) for i, new in pairs if (new != frame.columns[i]).any()}
        )


def movable(frame: Frame) -> list[int]:
    """The numeric columns, less identifiers and, unless there are only those, flags of 0 and 1."""
    named = enumerate(zip(frame.names, frame.columns, strict=True))
    numeric = [i for i, (name, c) in named if is_numeric(c) and not is_identifier(name, c)]
    return [i for i in numeric if np.unique(frame.columns[i]).tolist() != [0, 1]] or numeric


def _numbers(frame: Frame, indices: list[int], name: str) -> Floats:
    for index in indices:
        label, cells = frame.names[index], frame.columns[index]
        if not is_numeric(cells):
            raise ValueError(f"column {label!r} of {name} must hold numbers")
        if np.isnan(cells).any():
            raise ValueError(f"column {label!r} of {name} has gaps (NaN): impute them first")
    return np.stack([frame.columns[index] for index in indices], axis=1)


def _labels(y: Any, count: int) -> np.ndarray:
    labels = column_or_1d(y)
    if len(labels) != count:
        raise ValueError(f"y must have {count} labels, found {len(labels)}")
    if gaps_in(Frame(labels[:, None], "y").columns[0]).any():
        raise ValueError("y has gaps (NaN): every source row needs a label")
    return labels


def _classes(y: Any, count: int) -> tuple[np.ndarray | None, np.ndarray | None]:
    """The classes and each row's index among them, unless `y` is a measurement."""
    if y is None or (np.ndim(np.asarray(y)) > 1 and np.shape(y)[1] > 1):
        return None, None
    classes, labels = np.unique(_labels(y, count), return_inverse=True)
    fractional = classes.dtype.kind == "f" and (classes != classes.round()).any()
    if classes.dtype.kind in "iuf" and len(classes) > max(20, 0 if fractional else count / 4):
        return None, None
    checks.count("the number of classes", len(classes), most=MOST_CLASSES)
    return classes, labels
