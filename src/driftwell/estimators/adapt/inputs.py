"""Reads and checks what the adapter is given: columns, labels, weights and batches."""

from collections.abc import Mapping

import numpy as np
from sklearn.utils.validation import column_or_1d

from driftwell.core import checks
from driftwell.core.arrays import Floats
from driftwell.estimators.adapt.weights import class_means, effective_rows
from driftwell.estimators.tables import frames
from driftwell.estimators.tables.columns import KINDS
from driftwell.estimators.tables.frames import InputTable, TableLike, is_numeric
from driftwell.estimators.tables.identifiers import Role, roles_among
from driftwell.particles.kernels import spreads

MOST_CLASSES, FEWEST_ROWS = 1_000, 4
# Up to so many numbers are classes even if they are ordered, as grades are.
MOST_GRADES = 10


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


def target_numbers(source: InputTable, target: InputTable, wanted: list[int]) -> Floats:
    """Returns the target's columns for the wanted ones, by name if both tables have names."""
    if source.has_names and target.has_names:
        names = [source.names[index] for index in wanted]
        if lacking := [name for name in names if name not in target.names]:
            raise ValueError(f"the target lacks the source's numeric columns {lacking!s:.300}")
        wanted = [target.names.index(name) for name in names]
    elif len(target.names) != len(source.names):
        raise ValueError(
            f"X_target must have {len(source.names)} columns, found {len(target.names)}"
        )
    return numbers(target, wanted, "X_target")


def numbers(table: InputTable, indices: list[int], name: str) -> Floats:
    columns = [frames.as_numbers(table.columns[index]) for index in indices]
    for index, cells in zip(indices, columns, strict=True):
        label = table.names[index]
        if not is_numeric(cells):
            raise ValueError(f"column {label!r} of {name} must hold numbers")
        if np.isnan(cells).any():
            raise ValueError(f"column {label!r} of {name} has gaps (NaN): impute them first")
    return np.stack(columns, axis=1)


def row_labels(name: str, given: TableLike, count: int) -> np.ndarray:
    labels = column_or_1d(given)
    if len(labels) != count:
        raise ValueError(f"{name} must have {count} labels, found {len(labels)}")
    may_have_gaps = labels.dtype.kind not in "biuU"
    if may_have_gaps and frames.gaps_in(InputTable(labels[:, None], name).columns[0]).any():
        raise ValueError(f"{name} has gaps (NaN): every source row needs a label")
    return labels


def distinct(name: str, given: TableLike, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the sorted distinct labels, and each row's index among them."""
    labels = row_labels(name, given, count)
    try:
        return np.unique(labels, return_inverse=True)
    except TypeError:
        raise ValueError(f"{name} mixes text and numbers: give it labels of one type") from None


def places_among(known: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns each label's index among the known ones, or -1."""
    places = {label: place for place, label in enumerate(known.tolist())}
    return np.array([places.get(label, -1) for label in labels.tolist()])


def classes_of(y: TableLike, x: Floats) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Returns the classes and each row's index among them, unless `y` is a measurement."""
    if y is None or (np.ndim(np.asarray(y)) > 1 and np.shape(y)[1] > 1):
        return None, None
    classes, labels = distinct("y", y, len(x))
    if classes.dtype.kind in "iuf" and len(classes) > MOST_GRADES:
        most = max(20, len(x) / 4) if frames.are_whole(classes) else 20
        if len(classes) > most or not _are_unordered(x, labels):
            return None, None
    checks.count("the number of classes", len(classes), most=MOST_CLASSES)
    return classes, labels


def row_weights(name: str, given: TableLike, count: int) -> Floats:
    if given is None:
        return np.ones(count)
    weights = checks.real_array(name, given)
    if weights.shape != (count,):
        raise ValueError(f"{name} must have shape ({count},), found {weights.shape}")
    if weights.min() < 0:
        raise ValueError(f"{name} must not be negative, found {weights.min():g}")
    if not weights.any():
        raise ValueError(f"{name} must have a weight above zero")
    return weights


def require_enough(name: str, weights: Floats) -> None:
    """Refuses too few rows, and weights that leave too few."""
    found = effective_rows(weights) if weights.any() else 0
    if round(found) < FEWEST_ROWS:
        counted = "rows" if (weights == weights[0]).all() else "rows' worth of weight"
        raise ValueError(f"{name} needs at least {FEWEST_ROWS} {counted}, found {found:.2g}")


def _is_flag(cells: Floats) -> bool:
    return bool(np.unique(cells[~np.isnan(cells)]).tolist() == [0, 1])


def _are_unordered(x: Floats, labels: np.ndarray) -> bool:
    """Whether the labels tell of the columns, and mostly what no curve in their order does."""
    z, counts = (x - x.mean(0)) / spreads(x), np.bincount(labels)
    means, ranks = class_means(z, labels), (counts.cumsum() - counts / 2) / len(z)
    curves = np.linalg.qr(np.vander(ranks, 3) * np.sqrt(counts)[:, None])[0]
    between = np.sqrt(counts)[:, None] * means
    # Each degree of freedom explains about one unit a column by chance.
    chance, total = z.var(0).sum(), (between**2).sum()
    smooth = ((curves.T @ between) ** 2).sum() - 2 * chance
    rough = total - smooth - (len(counts) - 1) * chance
    return bool(rough > max(smooth, (len(counts) - 3) * chance))
