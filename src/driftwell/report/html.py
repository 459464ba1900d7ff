"""Builds HTML pages that need no other file. Whatever text they are given stays text."""

import base64
import io
from collections.abc import Sequence
from html import escape

from matplotlib.figure import Figure

STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2430; background: white }
body { max-width: 76rem; margin: 1.5rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: clamp(1.4rem, 4vw, 1.9rem); line-height: 1.25; margin: 0 0 1rem }
h2 { font-size: 1.15rem; margin: 1.6rem 0 .4rem }
p { margin: .5rem 0 } img { max-width: 100% } summary { cursor: pointer }
pre { background: #f4f6f8; padding: 1rem; white-space: pre-wrap; font-size: .85rem }
pre { text-indent: 2ch hanging each-line }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; overflow-wrap: normal }
th, td { padding: .2rem clamp(.8rem, 2vw, 2rem) .2rem 0; text-align: left }
th { font-weight: 600 } tr + tr { border-top: 1px solid #e3e7ec }
thead th { font-size: .85rem; color: #55606e; border-bottom: 1px solid #aab3bf }
.scrolls { overflow-x: auto; margin: .4rem 0 } .scrolls img { width: 60rem; min-width: 44rem }
.note { font-size: .875rem; color: #55606e; max-width: 60rem }
.verdict { margin: 0; padding: .6rem 1rem; border-left: 4px solid #c77700; background: #fff4e0 }
.plain { border-color: #55606e; background: #eef2f7 }
.converged { border-color: #1a7f37; background: #e8f6ec }
.lead, .groups, .tiles, .frames { display: grid; gap: .5rem; align-items: start }
.lead, .groups { grid-template-columns: repeat(auto-fit, minmax(min(100%, 30rem), 1fr)) }
.lead { gap: 1.5rem 2.5rem } .lead > * { min-width: 0 }
.tiles { grid-template-columns: repeat(auto-fit, minmax(min(100%, 15rem), 1fr)) }
.tiles img { width: 100% } .tiles { max-width: calc(var(--count) * 28rem) }
.frames { grid-template-columns: repeat(6, 1fr); margin-bottom: 1rem }
@media (width < 60rem) { .frames { grid-template-columns: repeat(3, 1fr) } }
@media (width < 32rem) { .frames { grid-template-columns: repeat(2, 1fr) } }
.problem { background: #f7f8fa; padding: .6rem 1rem } .problem h2 { margin-top: 0 }
dl { display: grid; grid-template-columns: auto minmax(0, 1fr); gap: .6rem 1.2rem; margin: 0 }
dl { align-items: baseline }
dt { font-size: .85rem; font-weight: 600; color: #55606e; } dd { margin: 0 }
.parameters { display: flex; flex-wrap: wrap; gap: 0 1.8rem; align-items: baseline }
@media (width < 32rem) { dl { display: block } dt { margin-top: .5rem } }
.formula { overflow: auto hidden; padding: .2rem 0 .2rem 1.5rem; text-indent: -1.5rem }
math { font-size: 1rem; text-indent: 0; margin: .1rem 0 } mtd { padding: .1em .4em }
math { font-family: "Latin Modern Math", "STIX Two Math", "Cambria Math",
  "DejaVu Math TeX Gyre", math }
mtext { font: .94rem system-ui, sans-serif }
@media print { .verdict, .frames, .tiles { break-inside: avoid } }
"""


def page(title: str, body: str) -> str:
    """Wraps a whole page around `body`, which is markup."""
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(title)}</title>
<style>{STYLE}</style>
<h1>{escape(title)}</h1>
{body}
</html>
"""


def section(heading: str, *parts: str) -> str:
    """Puts a heading over `parts`, which are markup."""
    return f"<h2>{escape(heading)}</h2>{''.join(parts)}"


def folded(summary: str, markup: str) -> str:
    return f"<details><summary>{escape(summary)}</summary>{markup}</details>"


def scrolling(markup: str) -> str:
    """Lets what is too wide for the screen scroll by itself."""
    return f'<div class="scrolls">{markup}</div>'


def verdict(status: str, text: str) -> str:
    return f'<p class="verdict {escape(status)}">{escape(text)}</p>'


def note(text: str) -> str:
    return f'<p class="note">{escape(text.strip())}</p>' if text else ""


def table(rows: dict[str, str]) -> str:
    cells = (
        f"<tr><th>{escape(key)}</th><td>{escape(text)}</td></tr>" for key, text in rows.items()
    )
    return scrolling(f"<table>{''.join(cells)}</table>")


def grid(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Returns a table with a header, and with a name at the start of each row."""

    def cells(tag: str, texts: Sequence[str]) -> str:
        return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)

    body = "".join(f"<tr>{cells('th', row[:1])}{cells('td', row[1:])}</tr>" for row in rows)
    return scrolling(f"<table><thead><tr>{cells('th', header)}</tr></thead>{body}</table>")


def paragraphs(texts: Sequence[str]) -> str:
    return "".join(f"<p>{escape(text)}</p>" for text in texts)


def listing(text: str) -> str:
    return f"<pre>{escape(text)}</pre>"


def image(figure: Figure, description: str) -> str:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=140)
    data = base64.b64encode(picture.getvalue()).decode()
    return f'<img alt="{escape(description)}" src="data:image/png;base64,{data}">'
