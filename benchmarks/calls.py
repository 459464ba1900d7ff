"""Every public call and command, cold and warm, at a small size, the usual one and ten times it."""

import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import timed

EXAMPLES = Path(__file__).parents[1] / "examples"
EXAMPLE_COMMANDS = (
    "solve double_well.toml",
    "solve oscillators.toml",
    "steady double_well.toml",
    "passage decision.toml",
    "fit choices.toml choices.csv",
)
SIZES = {
    "solution": (1_000, 100_000, 1_000_000),
    "particles": (100, 1_000, 10_000),
    "rows": (200, 10_000, 100_000),
    "commands": (200, 10_000, 100_000),
}


def jobs(options):
    for group, sizes in SIZES.items():
        for size in sizes:
            yield group, f"{size:,}", globals()[group], size
    for line in EXAMPLE_COMMANDS:
        yield "example", line, example, *line.split()
    yield "start-up", "once", start_up
    yield "compiling", "a flow in 10-D", compiling


def _twice(calls):
    return {
        f"{name} {heat}": timed(call)[1]
        for name, call in calls.items()
        for heat in ("cold", "warm")
    }


def _table(n, seed=0):
    rng = np.random.default_rng(seed)
    hidden = rng.standard_normal((n, 3))
    return np.tanh(hidden @ np.cos(np.arange(30)).reshape(3, 10)) + 0.2 * rng.standard_normal(
        (n, 10)
    )


def solution(n):
    import driftwell as dw
    from benchmarks.wells import Wells

    found = dw.solve(Wells(2).problem(), dw.NeuralODE(), tol=1e-2, progress=False)
    x = np.random.default_rng(0).standard_normal((n, 2))
    queries = {name: partial(getattr(found, name), 1, x) for name in ("log_density", "velocity")}
    queries |= {
        "sample": partial(found.sample, 1, n),
        "transport": partial(found.transport, x, 0, 1),
    }
    if n < 10**6:
        queries |= {"score": partial(found.score, 1, x), "verify": partial(found.verify, n // 10)}
        queries["expectation"] = partial(found.expectation, lambda x: x @ x, 1, n)
    return _twice(queries)


def particles(n):
    import driftwell as dw

    def log_density(x):
        return -(x**4).sum() / 4 - (x[1:] - x[:-1]) @ (x[1:] - x[:-1])

    q, p = _table(n), _table(n, 1) + 0.3
    return _twice(
        {
            "sample": partial(dw.sample, log_density, np.zeros(10), n, progress=False),
            "svgd field": lambda: dw.velocity_field(q, log_density, method=dw.SVGD())(q),
            "local-linear field": lambda: dw.velocity_field(q, p)(q),
            "energy distance": partial(dw.metrics.energy_distance, q, p),
        }
    )


def rows(n):
    from driftwell import FlowAdapter, FlowImputer, transport

    x, target = _table(n), 1.5 * _table(n, 1) ** 3
    gapped = np.where(np.random.default_rng(2).random(x.shape) < 0.2, np.nan, x)
    imputer = FlowImputer(random_state=0)
    once = {"impute": imputer.fit_transform, "one draw": partial(imputer.sample, n_draws=1)}
    return {name: timed(call, gapped)[1] for name, call in once.items()} | {
        "transport": timed(transport, x, target, progress=False)[1],
        "adapt": timed(FlowAdapter(random_state=0).fit_transform, x, x[:, 0] > 0, X_target=target)[
            1
        ],
    }


def _command(folder, *words):
    script, environment = "from driftwell.cli.main import main; main()", {"XDG_CACHE_HOME": folder}
    line = [sys.executable, "-c", script, *map(str, words)]
    return partial(
        subprocess.run,
        line,
        cwd=folder,
        env=os.environ | environment,
        check=True,
        capture_output=True,
    )


def commands(n):
    x, header = _table(n), ",".join("abcdefghij")
    gapped = np.where(np.random.default_rng(2).random(x.shape) < 0.2, np.nan, x)
    with tempfile.TemporaryDirectory() as folder:
        for name, table in (("gaps", gapped), ("source", x), ("target", _table(n, 1) + 1)):
            np.savetxt(Path(folder, name), table, "%.4f", ",", header=header, comments="")
        data = {"x": x[: n // 10, 0].tolist(), "y": x[: n // 10, 1].tolist()}
        Path(folder, "data").write_text(json.dumps(data))
        run = partial(_command, folder)
        return {
            "impute": timed(run("impute", "gaps", "-o", "filled"))[1],
            "adapt": timed(run("adapt", "source", "target", "-o", "moved"))[1],
        } | _twice(
            {"sample": run("sample", EXAMPLES / "regression.py", "--data", "data", "--force")}
        )


def start_up():
    def least(call):
        return min(timed(call)[1] for _ in range(5))

    scripts = "import jax", "import driftwell", "from driftwell import solve"
    figures = {s: least(partial(subprocess.run, [sys.executable, "-c", s])) for s in scripts}
    with tempfile.TemporaryDirectory() as folder:
        return figures | {"--help": least(_command(folder, "--help"))}


def example(*words):
    with tempfile.TemporaryDirectory() as folder:
        arguments = [EXAMPLES / word if "." in word else word for word in words]
        return _twice({"seconds": _command(folder, *arguments)})


def compiling():
    """What a first solve takes beyond a repeat of it, with an empty cache and with a filled one."""
    script = "from benchmarks.calls import _first_solves_excess as f; print(f())"
    run = partial(subprocess.check_output, [sys.executable, "-c", script])
    return {name: float(run()) for name in ("first process", "second process")}


def _first_solves_excess():
    from benchmarks.wells import Wells
    from driftwell import solve

    first, repeat = (timed(solve, Wells(10).problem(), tol=1e-2, progress=False) for _ in range(2))
    return first[1] - repeat[1]
