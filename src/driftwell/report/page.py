"""One HTML file that needs nothing else."""

import base64
import io
from html import escape

import numpy as np
from matplotlib.figure import Figure

from driftwell.report.evolution import Evolution
from driftwell.report.plots import error_figure, marginals_figure

VERDICTS = {
    "converged": "Converged: the error is within the tolerance.",
    "stalled": "Short of the tolerance: training stopped before the error was within it.",
    "time_limit": "Short of the tolerance: the time ran out.",
    "interrupted": "Short of the tolerance: the run was interrupted.",
}
STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2430 }
body { max-width: 56rem; margin: 2rem auto; padding: 0 1rem }
h1 { overflow-wrap: anywhere } h2 { margin-top: 2rem; font-size: 1.2rem } img { max-width: 100% }
th, td { padding: .15rem 1.5rem .15rem 0; text-align: left; font-variant-numeric: tabular-nums }
pre { background: #f4f6f8; padding: 1rem; overflow-x: auto }
.verdict { padding: .6rem 1rem; border-left: 4px solid #c77700; background: #fff4e0 }
.converged { border-color: #1a7f37; background: #e8f6ec }
"""


def render_page(solution: Evolution, title: str, facts: dict[str, str], source: str) -> str:
    """`title`, `facts` and `source` are shown as text, whatever they contain."""
    error = solution.error
    bound = "none for this equation" if error.kl_bound is None else f"{error.kl_bound:.2g}"
    figures = {
        "Bound on the KL divergence": bound,
        "Estimated error": f"{error.estimate:.2g}",
        "Tolerance": f"{solution.tol:.2g}",
    }
    (mean,), (cov,) = solution.moments([solution.t1])
    spread = np.sqrt(np.diag(cov))
    # A mean is shown to a thousandth of its standard deviation.
    digits = (3 - np.floor(np.log10(spread))).astype(int)
    moments = {
        name: f"mean {round(m, k) + 0.0:.12g}, standard deviation {sd:.4g}"
        for name, m, sd, k in zip(solution.names, mean, spread, digits, strict=True)
    }
    shown = "" if len(mean) <= 6 else f"<p>The first six of {len(mean)} variables.</p>"
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(title)}</title>
<style>{STYLE}</style>
<h1>{escape(title)}</h1>
<p class="verdict {solution.status}">{VERDICTS[solution.status]}</p>
{_table(figures | facts)}
<h2>Marginals over time</h2>
{shown}{_image(marginals_figure(solution, blank()), "Each variable's density over time")}
<h2>At t = {solution.t1:.6g}</h2>
{_table(moments)}
<h2>Error</h2>
<p>The KL divergence from this solution to the true law, up to each time.</p>
{_image(error_figure(solution, blank()), "The error over time")}
<h2>Problem</h2>
<pre>{escape(source)}</pre>
</html>
"""


def blank() -> Figure:
    return Figure(layout="constrained")


def _table(rows: dict[str, str]) -> str:
    cells = (
        f"<tr><th>{escape(key)}</th><td>{escape(value)}</td></tr>" for key, value in rows.items()
    )
    return f"<table>{''.join(cells)}</table>"


def _image(figure: Figure, description: str) -> str:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=130)
    data = base64.b64encode(picture.getvalue()).decode()
    return f'<img alt="{escape(description)}" src="data:image/png;base64,{data}">'
