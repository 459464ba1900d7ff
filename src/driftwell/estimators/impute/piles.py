"""Gives drawn tables the piles that some columns have at an end, as many zeros are.

A Gaussian mixture cannot put many cells on one value. So the quantiles of such a column under the
model are mapped to its quantiles in the data.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.particles.global_moves import quantile_move

# A quantile map moves the gaps that its own target holds, so it is refitted so many times.
ROUNDS = 4
# The model's quantiles come from so many draws for each row, within these bounds.
DRAWS_A_ROW, FEWEST_DRAWS, MOST_CELLS = 8, 8_192, 2**18
# Those refits magnify the noise of the data's own gaps, so a small table is drawn several times.
MOST_COPIES, FEWEST_ROWS = 4, 2_048


class Piles(NamedTuple):
    """Holds the two `ends` of each column with a pile, and how far each cell (n, d) may move."""

    ends: dict[int, Floats]
    reach: Floats

    def match(
        self,
        tables: Floats,
        draw: Callable[[Floats], Floats],
        rows: Floats,
        repeats: np.ndarray | int = 1,
    ) -> None:
        """Moves `tables` in place. They come from a model that was fitted to `rows`.

        `draw` completes rows under that model, and `repeats` are the rows' weights in its fit.
        """
        if not self.ends:
            return
        dim, columns = rows.shape[1], list(self.ends)
        count = min(max(FEWEST_DRAWS, DRAWS_A_ROW * len(rows)), max(FEWEST_ROWS, MOST_CELLS // dim))
        copies = min(MOST_COPIES, -(-FEWEST_ROWS // len(rows)))
        rows, repeats = rows.repeat(copies, 0), np.broadcast_to(repeats, len(rows)).repeat(copies)
        model, drawn = draw(np.full((count, dim), np.nan)), draw(rows)
        data = drawn.copy()
        data[:, columns] = data[:, columns].clip(*np.transpose(list(self.ends.values())))
        for _ in range(ROUNDS):
            move = quantile_move(np.eye(dim)[columns], model, data.repeat(repeats, 0))
            data = np.where(np.isnan(rows), move(drawn), rows)
        for table in tables:
            table += (move(table) - table).clip(-self.reach, self.reach)
