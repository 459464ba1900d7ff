"""Converts between a pytree of arrays and one flat vector."""

from typing import Any

import jax
import numpy as np

from driftwell.core import checks
from driftwell.core.arrays import Array, Floats


class PytreeLayout:
    """Knows where each leaf of a pytree lies in the flat vector, whose length is `dim`."""

    def __init__(self, structure: Any, shapes: list[tuple[int, ...]]) -> None:
        self._structure, self._shapes = structure, shapes
        self._edges = np.cumsum([0, *(int(np.prod(shape)) for shape in shapes)])
        self.dim = int(self._edges[-1])

    def unflatten(self, x: Array) -> Any:
        """Turns x (..., dim) into a pytree, whose leaves all keep the leading axes."""
        pieces = zip(self._edges, self._edges[1:], self._shapes, strict=False)
        leaves = [x[..., low:high].reshape(x.shape[:-1] + shape) for low, high, shape in pieces]
        return jax.tree.unflatten(self._structure, leaves)

    def labels(self) -> np.ndarray:
        """Returns the name of each coordinate, such as "beta[2]"."""
        point = self.unflatten(np.zeros(self.dim))
        return np.array(
            [label(name, index) for name, x in named(point) for index in np.ndindex(x.shape)]
        )


def named(tree: Any) -> list[tuple[str, Floats]]:
    """Returns the leaves, each with its path as a name."""
    return [
        (jax.tree_util.keystr(path, simple=True, separator=".") or "x", leaf)
        for path, leaf in jax.tree.leaves_with_path(tree)
    ]


def label(name: str, index: tuple[int, ...]) -> str:
    return name + (str(list(index)) if index else "")


def flattened(name: str, tree: Any, many: bool) -> tuple[Floats, PytreeLayout]:
    """Returns rows (n, d) from one point, or from `many` along every leaf's first axis."""
    found, structure = jax.tree.flatten(tree, is_leaf=_is_list_of_numbers)
    leaves = [checks.real_array(name, leaf) for leaf in found]
    leaves = leaves if many else [leaf[None] for leaf in leaves]
    counts = {leaf.shape[:1] for leaf in leaves}
    if len(counts) != 1 or counts & {(), (0,)}:
        raise ValueError(f"{name} must hold arrays, and all with the same number of particles")
    rows = np.concatenate([leaf.reshape(len(leaf), -1) for leaf in leaves], axis=1)
    return rows, PytreeLayout(structure, [leaf.shape[1:] for leaf in leaves])


def _is_list_of_numbers(node: Any) -> bool:
    return isinstance(node, list) and all(
        isinstance(item, int | float) or _is_list_of_numbers(item) for item in node
    )
