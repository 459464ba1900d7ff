"""The manual's code runs. Blocks marked `py` need a cluster or a peer, and are left out."""

import re
import shutil
from pathlib import Path

import pytest
from matplotlib import pyplot

import driftwell as dw
from driftwell.cli.problems.problem_file import read_problem

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


def case(page):
    """The pages on fitting compile derivatives, and run a sampler on them."""
    is_long = page.stem.startswith(("fitting", "tutorial"))
    return pytest.param(page, id=page.stem, marks=[pytest.mark.slow] * is_long)


@pytest.mark.parametrize("page", [case(page) for page in PAGES if blocks(page, "python")])
def test_the_code_runs(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("agg")
    exec("\n".join(blocks(page, "python")), {})
    for number in pyplot.get_fignums():
        pyplot.figure(number).canvas.draw()
    pyplot.close("all")


def test_the_problem_file_is_read(tmp_path):
    (tmp_path / "p").write_text(blocks(ROOT / "docs/problem-files.md", "toml")[0])
    assert read_problem(tmp_path / "p").names == ["x", "v"]


def test_the_reference_has_every_public_name_and_links_lead_somewhere():
    reference = (ROOT / "docs/api.md").read_text("utf-8")
    assert [name for name in dw.__all__ if f"`{name}" not in reference] == []
    for page in PAGES:
        for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / link).exists(), (page, link)
