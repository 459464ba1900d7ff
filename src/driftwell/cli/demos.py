"""Runs `driftwell demo`."""

from functools import partial
from pathlib import Path
from typing import Any

from driftwell.cli.output_files import OutputFiles, Writers
from driftwell.cli.suggestions import suggestion
from driftwell.core import checks
from driftwell.gallery.catalogue import DEMOS

ENDINGS = (".png", ".gif", ".safetensors")


def listing() -> str:
    return "\n".join(
        f"{name:12}{demo.summary}{' Takes --dim.' * ('dim' in demo.options)}"
        for name, demo in DEMOS.items()
    )


def run_demo(
    name: str, folder: Path, progress: bool, options: dict[str, Any], force: bool = False
) -> str:
    """Writes the demo's files, and returns what to print."""
    name = name.lower()
    if name not in DEMOS:
        raise ValueError(f"unknown demo {name!r}: {suggestion(name, DEMOS)}")
    for option in options.keys() - DEMOS[name].options:
        raise ValueError(f"the demo {name!r} takes no --{option.replace('_', '-')}")
    checks.count("--dim", options.get("dim", 1), most=checks.MAX_DIMENSION)
    stem = f"demo-{name}"
    outputs = OutputFiles(folder, f".{stem}.outputs", force)
    outputs.check(stem + ending for ending in ENDINGS)
    lines, picture, files = DEMOS[name].show(progress=progress, **options)
    writers: Writers = {".png": partial(picture.savefig, dpi=110), **files}
    outputs.write({stem + ending: write for ending, write in writers.items()})
    return "\n".join([*lines, "wrote " + ", ".join(f"{folder / stem}{end}" for end in writers)])
