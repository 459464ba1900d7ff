"""The fitted map of source rows, which is one for all classes or one for each."""

from typing import Literal, NamedTuple

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.estimators.adapt.discriminant import Discriminant
from driftwell.particles.moves import Move, applied

Kind = Literal["none", "shift", "scale", "linear", "flow"]


class RowMap(NamedTuple):
    """Holds the `moves` of each of the `model`'s classes, or with no model those of all rows."""

    kind: Kind
    moves: list[tuple[Move, ...]]
    model: Discriminant | None = None

    def __call__(self, x: Floats, labels: np.ndarray | None = None) -> Floats:
        """Moves each row with its class. A label of -1 is guessed."""
        if self.model is None:
            return applied(self.moves[0], x)
        classes, moved = self.model.logits(x).argmax(1), x.copy()
        if labels is not None:
            classes = np.where(labels < 0, classes, labels)
        for label in np.unique(classes):
            moved[classes == label] = applied(self.moves[label], x[classes == label])
        return moved


UNMOVED = RowMap("none", [()])
