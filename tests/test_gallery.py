import pytest
from PIL import Image

import driftwell as dw
from driftwell.cli.demos import listing, run_demo
from driftwell.gallery import problems
from driftwell.gallery.equation_demos import true_error

slow = pytest.mark.slow


def test_a_demo_writes_its_picture_and_figures(tmp_path):
    text = run_demo("OU", tmp_path, False, {"dim": 3})
    assert float(text.split("KL from the reference: ")[1].split()[0]) < 1e-6
    assert dw.load(tmp_path / "demo-ou.safetensors").dim == 3
    for suffix in ("png", "gif"):
        with Image.open(tmp_path / f"demo-ou.{suffix}") as picture:
            assert picture.width > 300


def test_the_list_and_mistakes(tmp_path):
    assert "kuramoto    Collective behaviour" in listing()
    with pytest.raises(ValueError, match="did you mean 'trap'"):
        run_demo("trapp", tmp_path, False, {})
    with pytest.raises(ValueError, match="takes no --dim"):
        run_demo("trap", tmp_path, False, {"dim": 3})


@pytest.mark.parametrize(
    "name",
    [
        "flock",
        pytest.param("interest", marks=slow),
        *(pytest.param(name, marks=slow) for name in ("schlogl", "kuramoto", "seepage", "trap")),
    ],
)
def test_the_reported_error_covers_the_true_one(name):
    equation, reference = getattr(problems, name)()
    solution = dw.solve(equation, progress=False)
    assert true_error(solution, reference) < solution.error.figure + 1e-8
