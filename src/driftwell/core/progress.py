"""Draws a progress bar on standard error, with the error so far and the time left."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

# It takes the stage's name, the share of it that is done, the error and the seconds left.
Report = Callable[[str, float | None, float | None, float | None], None]


@contextmanager
def progress_bar(enabled: bool) -> Iterator[Report]:
    """Yields the function that moves the bar, which shows only in a terminal or a notebook."""
    if not enabled:
        yield lambda *_: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    console = Console(stderr=True)
    columns = TextColumn("{task.description}"), BarColumn(24), TextColumn("{task.fields[note]}")
    hidden = not (console.is_terminal or console.is_jupyter)
    with Progress(*columns, console=console, transient=True, disable=hidden) as bar:
        task = bar.add_task("compiling", total=1.0, note="")

        def report(stage: str, done: float | None, error: float | None, left: float | None) -> None:
            notes = [] if error is None else [f"error {error:.1e}"]
            notes += [] if left is None else [f"about {max(left, 1):.0f} s left"]
            bar.update(task, description=stage, completed=done or 0, note=", ".join(notes))

        yield report
