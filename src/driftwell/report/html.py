"""Builds HTML pages that need no other file. Whatever text they are given stays text."""

import base64
import io
from collections.abc import Sequence
from html import escape

from matplotlib.figure import Figure

STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2430 }
body { max-width: 56rem; margin: 2rem auto; padding: 0 1rem }
h1 { overflow-wrap: anywhere } h2 { margin-top: 2rem; font-size: 1.2rem } img { max-width: 100% }
th, td { padding: .15rem 1.5rem .15rem 0; text-align: left; font-variant-numeric: tabular-nums }
pre { background: #f4f6f8; padding: 1rem; overflow-x: auto }
.verdict { padding: .6rem 1rem; border-left: 4px solid #c77700; background: #fff4e0 }
.converged { border-color: #1a7f37; background: #e8f6ec }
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


def table(rows: dict[str, str]) -> str:
    cells = (
        f"<tr><th>{escape(key)}</th><td>{escape(text)}</td></tr>" for key, text in rows.items()
    )
    return f"<table>{''.join(cells)}</table>"


def grid(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Returns a table with a header, and with a name at the start of each row."""

    def cells(tag: str, texts: Sequence[str]) -> str:
        return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)

    lines = [cells("th", header), *(cells("th", row[:1]) + cells("td", row[1:]) for row in rows)]
    return f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"


def paragraphs(texts: Sequence[str]) -> str:
    return "".join(f"<p>{escape(text)}</p>" for text in texts)


def listing(text: str) -> str:
    return f"<pre>{escape(text)}</pre>"


def image(figure: Figure, description: str) -> str:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=130)
    data = base64.b64encode(picture.getvalue()).decode()
    return f'<img alt="{escape(description)}" src="data:image/png;base64,{data}">'
