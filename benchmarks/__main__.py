"""Runs each job beside its peers, one at a time. docs/performance.md has the command."""

import argparse
import json
import os
import platform
from importlib import import_module
from pathlib import Path

from benchmarks.harness import in_fresh_process
from benchmarks.plots import draw

GROUPS = (
    "equations",
    "dynamics",
    "ridges",
    "exits",
    "fits",
    "published",
    "sampling",
    "posteriors",
    "imputation",
    "adaptation",
    "calls",
    "rates",
)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(GROUPS)}; by default all")
    parser.add_argument("--only", default="", help="run the jobs whose title has this in it")
    parser.add_argument(
        "--data", type=Path, help="a folder of CSV tables, or of Office-Caltech10 features"
    )
    parser.add_argument("--out", type=Path, default=Path("out/benchmarks"))
    options = parser.parse_args()
    for group in set(options.groups) - set(GROUPS):
        parser.error(f"there is no group {group!r}")
    options.out.mkdir(parents=True, exist_ok=True)
    machine = {"processor": platform.machine(), "cores": os.cpu_count()}
    for group in options.groups or GROUPS:
        rows = []
        for problem, method, function, *arguments in import_module(f"benchmarks.{group}").jobs(
            options
        ):
            if options.only in f"{problem} {method}":
                figures = in_fresh_process(function, *arguments)
                rows.append({"problem": problem, "method": method, **figures})
                shown = ", ".join(f"{name} {value:.3g}" for name, value in figures.items())
                print(f"{group} | {problem} | {method} | {shown}", flush=True)
        (options.out / f"{group}.json").write_text(json.dumps({**machine, "rows": rows}, indent=1))
        draw(rows, options.out / f"{group}.png")


if __name__ == "__main__":
    main()
