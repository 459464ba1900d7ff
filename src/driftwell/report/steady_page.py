"""Builds the HTML reports on a steady law and on a first passage."""

from collections.abc import Mapping

from driftwell.core.errors import LEAST_CHANCE
from driftwell.report import html
from driftwell.report.accuracy import (
    divergence_account,
    divergence_verdict,
    probability_limit,
    verdict,
)
from driftwell.report.answer import Moments, moments_table, probability
from driftwell.report.currents import current_figure
from driftwell.report.density_sections import pairs_section, steady_marginals_section
from driftwell.report.exits import exits_section
from driftwell.report.interface import LawLike, PassageLike, SolutionLike
from driftwell.report.numbers import short, with_error
from driftwell.report.problem import Problem
from driftwell.report.problem_page import problem_page
from driftwell.report.slices import Slice
from driftwell.report.tiles import tiled


def render_steady_page(
    law: LawLike, moments: Moments, points: Slice, figures: dict[str, str], problem: Problem
) -> str:
    """Returns the page. `figures` are shown as plain text."""
    answer = [
        divergence_verdict(law),
        "<h2>The steady law</h2>",
        moments_table(law.names, moments),
        html.table(figures),
        "<h2>Its error</h2>",
        divergence_account(law, when=""),
    ]
    sections, has_current = [steady_marginals_section(points, law.names)], not law.is_at_rest()
    # The current of two variables is drawn over their density.
    if len(law.names) > 2 or not has_current:
        sections.append(pairs_section([points], law.names))
    if has_current:
        picture = html.image(current_figure(law, None, shown=False), "The steady current")
        sections.append(html.section("The probability current", tiled([picture])))
    return problem_page(problem, answer, sections)


def render_passage_page(
    passage: PassageLike, solution: SolutionLike | None, problem: Problem
) -> str:
    """Returns the page. It draws the exit times if there is a `solution` that has them."""
    rows = {
        name: probability(value, passage.error * (_computed_part(name, value) + LEAST_CHANCE))
        if _is_probability(name)
        else with_error(value, passage.error * value)
        for name, value in passage.figures().items()
    }
    account = (
        f"Each ± follows from the worst figure's relative error, {short(passage.error)}, "
        "which comes from comparing two grids. It is an estimate, not a bound."
    )
    status = verdict(passage.status, passage.error, passage.tol, "the estimated relative error")
    answer = [status, "<h2>The first passage</h2>", html.table(rows), html.note(account)]
    missing = html.section("Exits", html.paragraphs(["Their density was not computed."]))
    if solution and solution.status != "converged":
        answer += [
            html.note("The curves below come from a solve of their own."),
            divergence_verdict(solution),
        ]
    return problem_page(problem, answer, [exits_section(solution) if solution else missing])


def render_followed_passage_page(
    figures: Mapping[str, float], solution: SolutionLike, problem: Problem
) -> str:
    """Returns the page on a passage that was followed in time, whose error is a divergence."""
    limit = probability_limit(solution.error.figure)
    rows = {
        name: probability(value, limit) if _is_probability(name) else short(value, 4)
        for name, value in figures.items()
    }
    answer = [divergence_verdict(solution), "<h2>The first passage</h2>", html.table(rows)]
    answer.append(html.note("The mean time and its spread have no error bars of their own."))
    answer += ["<h2>Its error</h2>", divergence_account(solution)]
    return problem_page(problem, answer, [exits_section(solution)])


def _computed_part(name: str, probability: float) -> float:
    """The chance of never leaving is what the others leave over, and so has their error."""
    return 1 - probability if name == "P(never)" else probability


def _is_probability(name: str) -> bool:
    return name.startswith("P(")
