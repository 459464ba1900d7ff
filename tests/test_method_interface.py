"""Every query, plot and file works on a method that shares no code with velocity matching."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from finite_volumes import FiniteVolumeLaw
from matplotlib import pyplot
from polynomial import cubic
from scipy import stats
from test_docs import ROOT, blocks

import driftwell as dw
from driftwell.solution.method import Method

RELAXING = cubic(dw.Gaussian(2.0, 0.25), 1.0, linear=-1.0, cube=0.0)
X = np.linspace(-2, 3, 7)[:, None]


def exact(t):
    return stats.norm(2 * np.exp(-t), np.sqrt(1 - 0.75 * np.exp(-2 * t)))


@pytest.fixture(scope="module")
def method():
    """The manual's example, without its closing call."""
    names, (code,) = {}, blocks(ROOT / "docs/extending.md", "python")
    exec(code.partition("\nproblem = ")[0], names)
    return names["GaussianClosure"]()


@pytest.fixture(scope="module")
def solution(method):
    return dw.solve(RELAXING, method, tol=1e-9)


def test_a_law_answers_every_query(solution):
    law, truth = solution.at(0.4), exact(0.4)
    score = (truth.mean() - X) / truth.var()
    assert (law.t, law.status, law.error.times[-1]) == (0.4, "converged", pytest.approx(0.4))
    np.testing.assert_allclose(law.log_density(X), truth.logpdf(X[:, 0]), atol=1e-6)
    np.testing.assert_allclose(law.score(X), score, atol=1e-6)
    np.testing.assert_allclose(law.current(X), (-X - score) * truth.pdf(X), atol=1e-6)
    assert law.expectation(lambda x: jnp.exp(x[0])) == pytest.approx(
        np.exp(truth.mean() + truth.var() / 2)
    )
    assert law.entropy() == pytest.approx(truth.entropy())
    production = truth.mean() ** 2 + (truth.std() - 1 / truth.std()) ** 2
    assert law.entropy_production() == pytest.approx(production, rel=1e-5)
    assert stats.kstest(law.sample(4_000)[:, 0], truth.cdf).pvalue > 0.01


def test_paths_follow_from_the_velocity(solution):
    moved = solution.transport(X, 0.9, 0.2)
    np.testing.assert_allclose(moved, exact(0.2).ppf(exact(0.9).cdf(X)), atol=1e-4)
    late, early = solution.trajectories([1.0, 0.0], 5)
    np.testing.assert_allclose(exact(1).cdf(late), exact(0).cdf(early), atol=1e-5)


def test_verify_holds_it_against_a_simulation(solution):
    faster = cubic(RELAXING.initial, 1.0, linear=-1.3, cube=0.0)
    assert solution.verify(5_000).agrees
    assert not dataclasses.replace(solution, problem=faster).verify(5_000).agrees


def test_figures_and_datasets_are_made(solution):
    pyplot.switch_backend("agg")
    for figure in (solution.plot(), solution.plot_error(), solution.at(1).plot()):
        assert any(axes.has_data() for axes in figure.axes)
    pyplot.close("all")
    assert solution.to_xarray([1.0], 3)["means"].item() == pytest.approx(exact(1).mean())


def test_a_solution_and_a_law_are_stored(solution, tmp_path):
    solution.save(tmp_path / "solution")
    solution.at(0.4).save(tmp_path / "law")
    law = dw.load(tmp_path / "law", RELAXING)
    assert isinstance(law, dw.Law)
    assert np.array_equal(law.density(X), solution.density(0.4, X))
    assert law.entropy_production() == solution.entropy_production(0.4)
    assert np.array_equal(dw.load(tmp_path / "solution").score(1, X), solution.score(1, X))


def test_a_file_of_an_unknown_method_names_it(solution, tmp_path, monkeypatch):
    solution.save(tmp_path / "solution")
    monkeypatch.delitem(solution.path.kinds, "gaussian")
    with pytest.raises(ValueError, match="kind 'gaussian': import its method"):
        dw.load(tmp_path / "solution")


def test_solve_warns_of_an_error_past_tol(method):
    with pytest.warns(dw.AccuracyWarning, match="'stalled': reached KL bound"):
        rough = dw.solve(cubic(dw.Gaussian(0.3, 0.25), 0.1), method)
    start, drift = stats.norm(0.3, 0.5).pdf, lambda t, x, p: x - x**3
    truth = FiniteVolumeLaw(-5, 5, start, drift, lambda x, p: p, 0.1)
    assert 1e-3 < truth.kl(rough, 0.1) < rough.error.kl_bound


class Changed(Method):
    """Reports another method's outcome with some changes."""

    def __init__(self, method, **changes):
        self.method, self.changes = method, changes

    def run(self, problem, settings):
        return self.method.run(problem, settings)._replace(**self.changes)


def test_a_doubt_rules_out_convergence(method):
    with pytest.warns(dw.AccuracyWarning, match="A pulse is unseen"):
        assert (
            dw.solve(RELAXING, Changed(method, doubts=("A pulse is unseen.",))).status == "stalled"
        )


def test_a_failure_raises_with_the_partial_result(method):
    with pytest.raises(dw.SolveError, match="of 1: the grid ran out") as caught:
        dw.solve(RELAXING, Changed(method, failure="the grid ran out"))
    assert caught.value.partial.status == "stalled"
    with pytest.raises(dw.SolveError, match="stopped at t = 0 of 1"):
        dw.solve(RELAXING, Changed(method, path=None, failure="the grid ran out"))


def test_a_method_cannot_claim_convergence(method):
    with pytest.raises(ValueError, match="ended_by must be one of"):
        dw.solve(RELAXING, Changed(method, ended_by="converged"))
    half = dw.solve(cubic(RELAXING.initial, 0.5, linear=-1.0, cube=0.0), method).path
    with pytest.raises(dw.SolveError, match=r"stopped at t = 0.5 of 1") as caught:
        dw.solve(RELAXING, Changed(method, path=half))
    assert caught.value.partial.status == "stalled"


def altered(solution, **members):
    path = solution.path
    subclass = type("Altered", (type(path),), members)
    return dataclasses.replace(solution, path=subclass(path.domain, path.error, path.means_and_sds))


def test_verify_checks_the_draws_at_late_times(solution):
    wrong = altered(solution, draw=lambda _, t, n, rng: solution.path.draw(t, n, rng) + (t > 0.9))
    assert "at t = 1" in wrong.verify(5_000).finding


def test_points_with_no_weight_do_not_count(solution):
    def quadrature(_, times, n, rng):
        ((x, weights),) = solution.path.quadrature(times, n, rng)
        yield np.r_[x, [[1e200]]], np.r_[weights, 0]

    assert altered(solution, quadrature=quadrature).entropy(1) == pytest.approx(exact(1).entropy())


def test_a_faulty_path_is_named(solution, tmp_path):
    with pytest.raises(ValueError, match="needs a `kind` of its own"):
        altered(solution).save(tmp_path / "solution")
    with pytest.raises(dw.SolveError, match="velocity cannot be followed"):
        altered(solution, velocity=lambda _, t, x: x * np.nan).transport(X, 0, 1)


def test_names_may_be_an_array(method):
    assert dw.solve(
        cubic(RELAXING.initial, 1.0, cube=0.0), method, names=pd.Index(["v"])
    ).names == ("v",)
