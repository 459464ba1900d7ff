from pathlib import Path

import numpy as np
import pytest
from finite_volumes import FiniteVolumeLaw
from scipy import stats

import driftwell as dw
from driftwell.core import storage

STORED = Path(__file__).parent / "stored"
SOLUTION = STORED / "solution-1.safetensors"
each_version = pytest.mark.parametrize("version", [1, 2])


@each_version
def test_a_stored_solution_opens_whole(version):
    """It solves b = x - x^3, D = 1, from N(0.3, 0.25) to t = 0.3."""
    solution = dw.load(STORED / f"solution-{version}.safetensors")
    grid = FiniteVolumeLaw(
        -4, 4, stats.norm(0.3, 0.5).pdf, lambda t, x, p: x - x**3, lambda x, p: p, 0.3
    )
    assert (solution.status, solution.names, solution.t1) == ("converged", ("x0",), 0.3)
    assert grid.kl(solution, 0.3) < solution.error.kl_bound < 1e-3


def test_stored_exits_and_a_steady_law_open_whole():
    passage = dw.load(STORED / "passage-1.safetensors")
    assert passage.mean_time == pytest.approx(np.tanh(1))
    law = dw.load(STORED / "law-1-steady.safetensors")
    assert law.is_steady and law.density([1.0]) == pytest.approx(stats.norm.pdf(1), rel=5e-3)
    # Brownian paths from N(0, 0.01) meet a wall at 1 - t.
    x, spread = np.linspace(-0.6, 0.6, 601), 0.2**0.5
    hits = stats.norm.cdf((x - 0.8) / spread) + np.exp(2 - 2 * x) * stats.norm.cdf(
        (x - 1.2) / spread
    )
    exited = dw.load(STORED / "solution-2-moving.safetensors").exited(0.2)[0, 1]
    assert exited == pytest.approx(np.average(hits, weights=stats.norm.pdf(x, 0, 0.1)), rel=1e-5)


def test_a_stored_grid_opens_whole():
    """It solves b = -x, D = 1, from N(2, 1) to t = 1."""
    solution, x = dw.load(STORED / "solution-2-grid.safetensors"), np.linspace(-2, 4, 7)
    expected = stats.norm.logpdf(x, 2 * np.exp(-0.5))
    np.testing.assert_allclose(solution.log_density(0.5, x[:, None]), expected, atol=1e-8)
    np.testing.assert_allclose(solution.velocity(0.5, x[:, None]), -2 * np.exp(-0.5), atol=1e-7)


def test_a_stored_law_opens_whole():
    """It solves b = -x, D = 1, from N(2, 1), and is the law at t = 0.5."""
    law, x = dw.load(STORED / "law-1.safetensors"), np.linspace(-2, 4, 7)
    assert (law.t, law.status) == (0.5, "converged")
    expected = stats.norm.logpdf(x, 2 * np.exp(-0.5))
    np.testing.assert_allclose(law.log_density(x[:, None]), expected, atol=1e-3)


@each_version
def test_a_stored_transport_opens_whole(version):
    """It carries 400 standard normal points onto two moons, with every kind of move."""
    flow = dw.load(STORED / f"transport-{version}.safetensors")
    assert {type(move).__name__ for move in flow.moves} == {
        "AffineMove",
        "SlicedMove",
        "KernelMove",
    }
    source = np.random.default_rng(0).standard_normal((400, 2))
    np.testing.assert_allclose(flow(source), flow.particles, atol=1e-9)
    np.testing.assert_allclose(flow.particles.mean(0), [0.5, 0.25], atol=0.05)


@each_version
def test_a_stored_checkpoint_opens_whole(version):
    """It solves b = -x, D = 1, from N(2, 1) to t = 1."""
    means, _ = dw.load(STORED / f"checkpoint-{version}.safetensors").moments(1)
    assert means.item() == pytest.approx(2 / np.e, abs=1e-4)


@pytest.mark.parametrize("kept", [0, 7, 300, -1])
def test_a_truncated_file_is_refused(tmp_path, kept):
    (tmp_path / "cut").write_bytes(SOLUTION.read_bytes()[:kept])
    with pytest.raises(ValueError, match="cut short"):
        dw.load(tmp_path / "cut")


@pytest.mark.parametrize("name", ["solution-1", "transport-1"])
def test_a_file_whose_end_was_zeroed_is_refused(tmp_path, name):
    dw.load(STORED / f"{name}.safetensors").save(tmp_path / "file")
    whole = (tmp_path / "file").read_bytes()
    (tmp_path / "file").write_bytes(whole[:-30_000] + bytes(30_000))
    with pytest.raises(ValueError, match="do not match its checksum"):
        dw.load(tmp_path / "file")


def test_so_is_a_solution_of_format_1_which_has_no_checksum(tmp_path):
    (tmp_path / "file").write_bytes(SOLUTION.read_bytes()[:-20_000] + bytes(20_000))
    with pytest.raises(ValueError, match="is damaged"):
        dw.load(tmp_path / "file")


def test_no_flipped_bit_changes_what_is_read(tmp_path):
    path, header = tmp_path / "file", {"tol": 1e-3, "names": ["é"]}
    arrays = {"a": np.arange(2.0), "b": np.array([[3, 4]]), "c": np.zeros((0, 2)), "d": np.True_}
    storage.write_archive(path, "solution", 2, header, arrays)
    whole, refusals = path.read_bytes(), 0
    for bit in range(8 * len(whole)):
        path.write_bytes((int.from_bytes(whole) ^ 1 << bit).to_bytes(len(whole)))
        try:
            with storage.opened_archive(path, {"solution": 2}) as archive:
                assert archive.header == {"kind": "solution", "version": 2, **header}
                np.testing.assert_equal(archive.arrays, arrays)
        except ValueError as error:
            assert "damaged" in str(error) or "newer" in str(error)
            refusals += 1
    # The others spell the same JSON, as \u00E9 does for \u00e9.
    assert refusals > 0.99 * 8 * len(whole)


@pytest.mark.parametrize(
    ("version", "message"), [(99, "format version 99.*upgrade driftwell"), (1, "is damaged")]
)
def test_a_newer_or_empty_file_is_refused(tmp_path, version, message):
    storage.write_archive(tmp_path / "file", "solution", version, {}, {"x": np.zeros(1)})
    with pytest.raises(ValueError, match=message):
        dw.load(tmp_path / "file")


RELAXING = {"drift": lambda t, x: -x, "diffusion": 0.5, "initial": dw.PointMass(0.0), "t1": 1.0}


@pytest.fixture(scope="module")
def relaxed(tmp_path_factory):
    path = tmp_path_factory.mktemp("stored") / "relaxed"
    dw.solve(dw.FokkerPlanck(**RELAXING), progress=False).save(path)
    # A copy that was made without the equation still knows it.
    dw.load(path).save(path)
    return path


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"drift": lambda t, x: -1.01 * x}, "another drift"),
        ({"drift": lambda t, x: -x + (t > 0.5)}, "another drift"),
        ({"diffusion": 0.51}, "or diffusion"),
        ({"t1": 2.0}, "another t1: 2, for 1"),
        ({"domain": dw.Box(-9, 9)}, "another domain"),
        ({"initial": dw.PointMass(0.1)}, "the start must be"),
        ({"initial": dw.Gaussian(0, 1)}, "the start must be"),
    ],
)
def test_a_solution_is_not_paired_with_another_problem(relaxed, change, message):
    assert dw.load(relaxed, dw.FokkerPlanck(**RELAXING)).refine(1e-2).steps == 0
    with pytest.raises(ValueError, match=message):
        dw.load(relaxed, dw.FokkerPlanck(**RELAXING | change))


def test_a_stored_log_density_opens_whole():
    """It solves b = x - x^3, D = 1, from N(0.3, 0.25) to t = 0.3, with `NeuralDensity`."""
    solution, x = dw.load(STORED / "solution-2-density.safetensors"), np.linspace(-1, 1, 5)
    grid = FiniteVolumeLaw(
        -4, 4, stats.norm(0.3, 0.5).pdf, lambda t, x, p: x - x**3, lambda x, p: p, 0.3
    )
    assert grid.kl(solution, 0.3) < solution.error.figure < 1e-3
    velocity = x - x**3 - grid.score(0.3, x)
    np.testing.assert_allclose(solution.velocity(0.3, x[:, None])[:, 0], velocity, atol=0.05)
