"""Builds the sections of a page that show marginal and pair densities."""

from collections.abc import Sequence
from functools import partial

from matplotlib.axes import Axes

from driftwell.core.arrays import Floats
from driftwell.report import html
from driftwell.report.marginals import MOST_VARIABLES, draw_history, draw_profile
from driftwell.report.pairs import Pair, draw_pair, frame_edges, telling_pairs, telling_slices
from driftwell.report.slices import Slice
from driftwell.report.tiles import SQUARE, WIDE, tile, tiled

CONTOURS = "The contours hold 50% and 90% of the mass, and each panel has its own colour scale."


def marginals_section(slices: Sequence[Slice], names: Sequence[str]) -> str:
    groups = []
    for column, name in enumerate(names[:MOST_VARIABLES]):
        history = partial(draw_history, slices=slices, column=column, name=name)
        profile = partial(draw_profile, law=slices[-1], column=column, name=name)
        tiles = (
            tile(history, f"The density of {name} over time"),
            tile(profile, f"{name} at the end"),
        )
        groups.append(tiled(tiles))
    legend = "Darker is denser."
    if not slices[0].path.domain.wraps[:MOST_VARIABLES].all():
        legend += " The solid line is the mean, and the dotted ones are the 5% and 95% points."
    note = html.note(legend + _which_variables(names) + _how_drawn(slices[-1], 1))
    return html.section("Marginals over time", note, tiled(groups, "groups"))


def steady_marginals_section(law: Slice, names: Sequence[str]) -> str:
    tiles = [
        tile(
            partial(draw_profile, law=law, column=k, name=name, is_steady=True),
            f"The law of {name}",
        )
        for k, name in enumerate(names[:MOST_VARIABLES])
    ]
    note = html.note(_which_variables(names) + _how_drawn(law, 1))
    return html.section("Marginals", note, tiled(tiles))


def pairs_section(slices: Sequence[Slice], names: Sequence[str]) -> str:
    """Shows each pair through time, or else all pairs of a lone slice side by side."""
    if len(names) == 1:
        return ""
    is_steady = len(slices) == 1
    shown = slices if is_steady else telling_slices(slices)
    rows = []
    for pair in (pairs := telling_pairs(shown)):
        frames = zip(shown, frame_edges(shown, pair), strict=True)
        rows.append("".join(_frame(law, pair, edges, names, is_steady) for law, edges in frames))
    pictures = tiled(rows) if is_steady else "".join(tiled([r], "frames") for r in rows)
    count = len(names) * (len(names) - 1) // 2
    choice = f" These are the {len(pairs)} most dependent of {count:,} pairs." * (
        count > len(pairs)
    )
    note = html.note(CONTOURS + choice + _how_drawn(slices[-1], 2))
    return html.section("Pair densities" + " through time" * (not is_steady), note, pictures)


def _frame(
    law: Slice, pair: Pair, edges: Sequence[Floats], names: Sequence[str], is_steady: bool
) -> str:
    when, inches = ("steady", WIDE) if is_steady else (f"t = {law.t:.3g}", SQUARE)

    def draw(axes: Axes) -> None:
        draw_pair(axes, law, pair, edges, names)
        axes.set_title(when, loc="right", y=1)

    return tile(draw, f"The density of {names[pair[0]]} and {names[pair[1]]}, {when}", inches)


def _which_variables(names: Sequence[str]) -> str:
    count = len(names)
    return f" These are the first {MOST_VARIABLES} of {count} variables." * (count > MOST_VARIABLES)


def _how_drawn(law: Slice, axes: int) -> str:
    text = " The densities are smoothed from draws, so small ripples are noise."
    return text * (not law.is_exact(axes))
