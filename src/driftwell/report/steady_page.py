"""Builds the HTML reports on a steady law and on a first passage."""

from driftwell.report.currents import current_figure
from driftwell.report.exits import exits_figure
from driftwell.report.html import image, listing, page, table
from driftwell.report.interface import LawLike, SolutionLike
from driftwell.report.page import error_rows, moment_rows, verdict
from driftwell.report.plots import profiles_figure


def render_steady_page(law: LawLike, title: str, figures: dict[str, str], source: str) -> str:
    """Returns the page. `title`, `figures` and the problem's `source` are shown as plain text."""
    pictures = image(current_figure(law, None, shown=False), "The steady density and its current")
    if len(law.names) > 1:
        pictures += image(profiles_figure(law), "Each variable's steady density")
    body = f"""{verdict(law.status)}
{table(figures | error_rows(law.error, law.tol))}
<h2>The steady law</h2>
{pictures}
{table(moment_rows(law.names, *law.moments()))}
<h2>Problem</h2>
{listing(source)}"""
    return page(title, body)


def render_passage_page(
    status: str,
    summary: str,
    solution: SolutionLike | None,
    title: str,
    figures: dict[str, str],
    source: str,
) -> str:
    """Returns the page. It draws the exit times if there is a `solution` that has them."""
    picture = "<p>Their density was not computed.</p>"
    if solution:
        picture = image(exits_figure(solution, shown=False), "The exit time's density at each wall")
    body = f"""{verdict(status)}
{table(figures | {"run": summary})}
<h2>Exit times</h2>
{picture}
<h2>Problem</h2>
{listing(source)}"""
    return page(title, body)
