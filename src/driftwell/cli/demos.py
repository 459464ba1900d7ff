"""`driftwell demo`."""

from pathlib import Path
from typing import Any

from driftwell.cli.suggestions import suggestion
from driftwell.core import checks
from driftwell.core.files import replacing, require_folder
from driftwell.gallery.catalogue import DEMOS


def listing() -> str:
    return "\n".join(
        f"{name:12}{demo.summary}{' Takes --dim.' * ('dim' in demo.options)}"
        for name, demo in DEMOS.items()
    )


def run_demo(name: str, folder: Path, progress: bool, options: dict[str, Any]) -> str:
    """Writes the demo's files, and returns what to print."""
    name = name.lower()
    if name not in DEMOS:
        raise ValueError(f"unknown demo {name!r}: {suggestion(name, DEMOS)}")
    for option in options.keys() - DEMOS[name].options:
        raise ValueError(f"the demo {name!r} takes no --{option.replace('_', '-')}")
    checks.count("--dim", options.get("dim", 1), most=checks.MAX_DIMENSION)
    require_folder(folder)
    lines, picture, files = DEMOS[name].show(progress=progress, **options)
    folder.mkdir(parents=True, exist_ok=True)
    stem = folder / f"demo-{name}"
    with replacing(stem.with_suffix(".png")) as scratch:
        picture.savefig(scratch, dpi=110)
    for suffix, write in files.items():
        write(stem.with_suffix(suffix))
    return "\n".join([*lines, "wrote " + ", ".join(f"{stem}{s}" for s in (".png", *files))])
