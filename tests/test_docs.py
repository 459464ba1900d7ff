"""The manual's code runs. Blocks marked `py` need a cluster or a peer, and are left out."""

import dataclasses
import re
import shutil
from pathlib import Path

import pytest
from matplotlib import pyplot

import driftwell as dw
from driftwell.cli.problems.problem_file import read_problem

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
REFERENCE = "".join(page.read_text("utf-8") for page in (ROOT / "docs/reference").glob("*.md"))
RESULTS = "Solution", "Law", "Passage", "Fit", "Posterior", "Transport", "PooledEstimates"
# Only other parts of the package call these.
INTERNAL = {"as_start", "restored"}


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


def test_the_reference_has_every_public_name():
    assert set(dw.__all__) - set(re.findall(r"^::: driftwell\.(\w+)$", REFERENCE, re.M)) == set()


@pytest.mark.parametrize("name", RESULTS)
def test_the_reference_has_every_method_of_a_result(name):
    result = getattr(dw, name)
    listed = re.search(rf"::: driftwell\.{name}\n[^#]*?members: \[(.*?)\]", REFERENCE, re.S)[1]
    fields = {field.name for field in dataclasses.fields(result)}
    public = {member for member in dir(result) if not member.startswith("_")}
    assert set(re.findall(r"\w+", listed)) == public - fields - INTERNAL


def test_the_site_has_every_page():
    listed = re.findall(r'"([\w/-]+\.md)"', (ROOT / "zensical.toml").read_text("utf-8"))
    assert {ROOT / "docs" / page for page in listed} == set((ROOT / "docs").rglob("*.md"))


@pytest.mark.parametrize("name", ["README.md", "CHANGELOG.md"])
def test_links_from_outside_the_site_lead_somewhere(name):
    """The site's strict build checks its own links."""
    for path, anchor in re.findall(
        r"\]\((?!http)([^)#]+)#?(.*?)\)", (ROOT / name).read_text("utf-8")
    ):
        assert (ROOT / path).exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", (ROOT / path).read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
