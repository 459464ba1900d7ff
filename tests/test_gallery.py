import re

import numpy as np
import pytest
from PIL import Image

import driftwell as dw
from driftwell.cli.demos import listing, run_demo
from driftwell.gallery import problems
from driftwell.gallery.equation_demos import true_error
from driftwell.gallery.references import linear_law


@pytest.mark.slow
def test_a_demo_writes_its_picture_and_figures(tmp_path):
    text = run_demo("OU", tmp_path, False, {"dim": 3})
    assert float(text.split("KL from the reference: ")[1].split()[0]) < 1e-6
    assert dw.load(tmp_path / "demo-ou.safetensors").dim == 3
    for suffix in ("png", "gif"):
        with Image.open(tmp_path / f"demo-ou.{suffix}") as picture:
            assert picture.width > 300


def test_both_methods_of_the_adaptation_demo_mend_the_classifier(tmp_path):
    text = run_demo("adaptation", tmp_path, False, {})
    before, published, default = map(float, re.findall(r"([\d.]+)% of the target", text))
    assert (before < 80, published > 97, default > 99) == (True, True, True)


def test_the_list_and_mistakes(tmp_path):
    assert "kuramoto    Collective behaviour" in listing()
    with pytest.raises(ValueError, match="did you mean 'trap'"):
        run_demo("trapp", tmp_path, False, {})
    with pytest.raises(ValueError, match="takes no --dim"):
        run_demo("trap", tmp_path, False, {"dim": 3})


def test_cohesion_narrows_the_reference_and_leaves_its_mean():
    law = linear_law(-np.eye(1), lambda t: 0, np.eye(1), [2], [[1]], 0.5, lambda t: 3.0)
    assert (law.mean[0], law.cov[0, 0]) == pytest.approx((2 / np.e**0.5, 0.25 + 0.75 / np.e**4))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["flock", "interest", "schlogl", "kuramoto", "seepage", "trap"])
def test_the_reported_error_covers_the_true_one(name):
    equation, reference = getattr(problems, name)()
    solution = dw.solve(equation, progress=False)
    assert true_error(solution, reference) < solution.error.figure + 1e-8
