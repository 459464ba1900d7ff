"""Builds the HTML report on a solution."""

from collections.abc import Sequence
from functools import partial

from driftwell.report import html
from driftwell.report.accuracy import divergence_account, divergence_verdict
from driftwell.report.answer import Moments, fates_table, moments_table
from driftwell.report.density_sections import marginals_section, pairs_section
from driftwell.report.errors import draw_error
from driftwell.report.exits import exits_section
from driftwell.report.interface import SolutionLike
from driftwell.report.numbers import short
from driftwell.report.problem import Problem
from driftwell.report.problem_page import problem_page
from driftwell.report.slices import Slice
from driftwell.report.tiles import tile, tiled


def render_page(
    solution: SolutionLike,
    moments: Moments | None,
    slices: Sequence[Slice],
    problem: Problem,
    facts: dict[str, str],
) -> str:
    """Returns the page. If little mass lasts, there are no `moments` and `slices` end early."""
    answer = [divergence_verdict(solution), f"<h2>The law at t = {short(solution.t1, 6)}</h2>"]
    sections = []
    if solution.loses_mass:
        left = "The paths that are left:" if moments else "Too little is left to know its law."
        answer += [fates_table(solution), html.paragraphs([left])]
        sections += [exits_section(solution), html.note(_about_survivors(solution, slices[-1].t))]
    if moments:
        answer.append(moments_table(solution.names, moments))
    answer += ["<h2>Its error</h2>", divergence_account(solution)]
    error = tile(partial(draw_error, solution=solution), "The error over time")
    sections += [
        marginals_section(slices, solution.names),
        pairs_section(slices, solution.names),
        html.section("The error over time, and the run", tiled([error, html.table(facts)])),
    ]
    return problem_page(problem, answer, sections)


def _about_survivors(solution: SolutionLike, end: float) -> str:
    text = "The densities below are of the paths that are left, scaled to a mass of one."
    return text + f" They end at t = {end:.3g}, when too few are left." * (end < solution.t1)
