"""Lays out a page about a problem file: the answer beside the problem, and then the details."""

from collections.abc import Sequence
from html import escape

from driftwell.report import html, mathml
from driftwell.report.problem import Problem


def problem_page(problem: Problem, answer: Sequence[str], sections: Sequence[str]) -> str:
    """`answer` and `sections` are markup."""
    stated = "".join(_entry(*entry) for entry in problem.statement.items() if entry[1])
    body = f"""<div class="lead">
<section>{"".join(answer)}</section>
<section class="problem"><h2>The problem</h2><dl>{stated}</dl></section>
</div>
{"\n".join(sections)}
{html.section("The problem file", html.listing(problem.source))}"""
    return html.page(problem.title, body)


def _entry(heading: str, lines: Sequence[mathml.Line]) -> str:
    formulas = "".join(map(mathml.displayed, lines))
    return f'<dt>{escape(heading)}</dt><dd class="{escape(heading.lower())}">{formulas}</dd>'
