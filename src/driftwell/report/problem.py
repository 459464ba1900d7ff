"""What a page says of the problem that it answers."""

from typing import NamedTuple

from driftwell.report.mathml import Line

Statement = dict[str, list[Line]]


class Problem(NamedTuple):
    """A problem's title, its lines of mathematics under each heading, and the text of its file."""

    title: str
    statement: Statement
    source: str

    def restated(self, **lines: list[Line]) -> Problem:
        """Replaces the lines under some headings. A heading with none is not shown."""
        return self._replace(statement=self.statement | lines)
