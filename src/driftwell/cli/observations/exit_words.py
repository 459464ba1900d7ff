"""Reads from a table's words how each trial ended."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from driftwell.cli.observations.cells import Cells, plain_word
from driftwell.cli.suggestions import suggestion
from driftwell.fitting.data.exits import CENSORED

SIDES = "low", "high"
# With one variable, these need no option.
USUAL_WORDS = ("0", "false", "lower", "bottom", "down"), ("1", "true", "upper", "top", "up")
FLAGS = {"0": 0, "false": 0, "no": 0, "1": 1, "true": 1, "yes": 1}


def read_endings(
    cells: Cells, variables: Sequence[str], options: Sequence[str]
) -> tuple[NDArray[np.int64] | None, NDArray[np.bool_]]:
    """Returns each trial's wall, or None if those are not known, and whether it was censored."""
    is_censored = np.zeros(len(cells), bool)
    if "--censored" in cells.columns:
        advice = "write 0 or 1, false or true, or no or yes"
        is_censored = cells.decoded("--censored", FLAGS, ~is_censored, advice) == 1
    if not (options or "--choice" in cells.columns):
        return None, is_censored
    walls = SIDES if len(variables) == 1 else [f"{variables[0]}_{side}" for side in SIDES]
    advice = (
        f"say what each word means, as --wall WORD={walls[0]}, --wall WORD={walls[1]} "
        "or --wall WORD=censored"
    )
    codes = cells.decoded("--choice", _wall_codes(variables, options), ~is_censored, advice)
    return codes, is_censored | (codes == CENSORED)


def _wall_codes(variables: Sequence[str], options: Sequence[str]) -> dict[str, int]:
    """Returns the wall that each word stands for. `options` are those of --wall."""
    names = [f"{name}_{side}" for name in variables for side in SIDES]
    walls = {name: code for code, name in enumerate(names)} | {"censored": CENSORED}
    walls |= {"low": 0, "high": 1} if len(variables) == 1 else {}
    plain = [plain_word(name) for name in walls]
    # Letter case may be all that tells two variables apart.
    codes = {w: code for w, code in zip(plain, walls.values(), strict=True) if plain.count(w) == 1}
    given: dict[str, int] = {}
    for option in options:
        word, _, wall = (part.strip() for part in option.rpartition("="))
        if not word:
            raise ValueError(f"--wall takes WORD=WALL, such as left=low, found {option!r}")
        if (code := walls.get(wall, codes.get(plain_word(wall)))) is None:
            raise ValueError(f"--wall names the unknown wall {wall!r}: {suggestion(wall, walls)}")
        if given.setdefault(plain_word(word), code) != code:
            raise ValueError(f"--wall gives {word!r} two meanings")
    for side, words in enumerate(USUAL_WORDS):
        # Otherwise --wall 1=low alone would send both 0 and 1 through the low wall.
        if len(variables) == 1 and side not in given.values():
            codes |= dict.fromkeys(words, side)
    return codes | given
