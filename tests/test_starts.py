import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from finite_volumes import FiniteVolumeLaw
from polynomial import cubic
from scipy import special, stats

import driftwell as dw
from driftwell.distributions.conversion import as_distribution
from driftwell.distributions.domains import whole_space
from driftwell.equations.first_step import start_of
from driftwell.gallery.references import kl_from_draws, linear_law

pytestmark = pytest.mark.usefixtures("without_grid")

slow = pytest.mark.slow


def relax(initial, t1=1.0, **settings):
    return dw.solve(cubic(initial, t1, linear=-1.0, cube=0.0), progress=False, **settings)


def relaxed_mixture(means, variance, weights, t):
    law = stats.norm(np.exp(-t) * np.array(means), np.sqrt(1 + (variance - 1) * np.exp(-2 * t)))
    return lambda x: special.logsumexp(law.logpdf(x), axis=1, b=weights)


def reloaded(solution, folder, **given):
    solution.save(folder / "solution")
    return dw.load(folder / "solution", **given)


def test_from_a_point():
    solution = relax(dw.PointMass(2))
    assert [m.item() for m in solution.moments(1)] == pytest.approx([0.73576, 0.86466], abs=1e-4)
    assert 0 < solution.t0 <= 1e-5
    with pytest.raises(ValueError, match="no smooth density before"):
        solution.density(0, 2.0)


def test_from_a_point_with_noise_in_one_coordinate():
    matrix = np.array([[0.0, 1], [-1, -1]])
    problem = dw.FokkerPlanck(lambda t, x: matrix @ x, [0, 1], dw.PointMass([2, 0]), 1.0)
    law = linear_law(matrix, lambda t: 0, np.diag([0, 1]), [2, 0], np.zeros((2, 2)), 0.1)
    assert kl_from_draws(dw.solve(problem, progress=False), 0.1, law.logpdf) < 1e-4


def test_separated_bumps(tmp_path):
    solution = relax(dw.GaussianMixture([0.3, 0.7], [[-8], [5]], [0.01, 0.01]), 3.0, tol=1e-6)
    solution, x = reloaded(solution, tmp_path), np.linspace(-1.5, 1.5, 7)[:, None]
    truth = relaxed_mixture([-8, 5], 0.01, [0.3, 0.7], 1.5)
    score = (truth(x + 1e-5) - truth(x - 1e-5))[:, None] / 2e-5
    np.testing.assert_allclose(solution.log_density(1.5, x), truth(x), atol=1e-4)
    np.testing.assert_allclose(solution.score(1.5, x), score, atol=1e-3)
    np.testing.assert_allclose(solution.velocity(1.5, x), -x - score, atol=1e-2)
    assert (solution.sample(0.01, 10_000) < 0).mean() == pytest.approx(0.3, abs=0.015)

    def below(t, x):
        spread = np.sqrt(1 - 0.99 * np.exp(-2 * t))
        return stats.norm(np.exp(-t) * np.array([-8, 5]), spread).cdf(x) @ [0.3, 0.7]

    # In one dimension a flow keeps each point's quantile.
    np.testing.assert_allclose(below(3, solution.transport(x, 1.5, 3)), below(1.5, x), atol=1e-3)


@pytest.mark.filterwarnings("ignore::driftwell.AccuracyWarning")
@pytest.mark.parametrize("n", [3, pytest.param(2000, marks=slow)])
def test_from_samples(n, tmp_path):
    samples = np.random.default_rng(0).gamma(2, size=n)
    solution = reloaded(relax(dw.Empirical(samples)), tmp_path)
    for t in (0.1, 1):
        kl = kl_from_draws(solution, t, relaxed_mixture(samples, 0, np.full(n, 1 / n), t))
        print(solution, solution.seconds, kl)
        assert kl < min(solution.error.estimate, 1e-3)


@pytest.mark.filterwarnings("ignore::driftwell.AccuracyWarning")
@pytest.mark.parametrize(
    ("initial", "law"),
    [
        (dw.Uniform(-1, 2), stats.uniform(-1, 3)),
        (dist.Exponential(2.0), stats.expon(0, 0.5)),
        (dist.Logistic(1.0, 0.3), stats.logistic(1, 0.3)),
    ],
)
@pytest.mark.slow
def test_edges_spread(initial, law, tmp_path):
    solution = reloaded(relax(initial, 0.3), tmp_path, initial=initial)
    grid = FiniteVolumeLaw(-6, 6, law.pdf, lambda t, x, p: -x, lambda x, p: p, 0.3, 1200)
    assert max(grid.kl(solution, 0.04), grid.kl(solution, 0.3)) < min(solution.error.estimate, 1e-3)


def test_a_start_of_ones_own_is_passed_to_load(tmp_path):
    initial = dist.Normal(jnp.array([1.0, -1.0]), 0.5)
    solution = relax(initial)
    with pytest.raises(ValueError, match=r"dw.load\(path, initial="):
        reloaded(solution, tmp_path)
    law = stats.norm(np.array([1, -1]) / np.e, np.sqrt(1 - 0.75 / np.e**2))
    loaded = reloaded(solution, tmp_path, initial=initial)
    assert kl_from_draws(loaded, 1, lambda x: law.logpdf(x).sum(1)) < 1e-6


@pytest.mark.parametrize(
    ("initial", "mean"),
    [(dw.Gaussian([1, 2], 3), [1, 2]), (dist.Gamma(2.0, 1.0), [2]), (dist.Beta(2.0, 6.0), [0.25])],
)
@pytest.mark.slow
def test_weighted_points_are_unbiased(initial, mean):
    x, weights = as_distribution(initial).wide_quadrature(np.random.default_rng(0), 2**16)
    assert weights.mean() == pytest.approx(1, abs=0.01)
    np.testing.assert_allclose(weights @ x / len(x), mean, rtol=0.015)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: dw.GaussianMixture([0.5, 0.2], [0, 1], 1), "sum to 1"),
        (lambda: dw.GaussianMixture([1], [0, 1], 1), "one entry for each of 2 means"),
        (lambda: dw.Uniform(1, 0), "low must be below high"),
        (lambda: dw.Empirical(np.zeros(10**5)), "at most 20,000"),
        (lambda: relax(dist.Poisson(2.0)), "must have a density"),
        (lambda: relax(dist.Normal().mask(False)), "must have a density"),
        (lambda: relax(dist.Dirichlet(jnp.ones(3))), "must have a density"),
        (
            lambda: dw.solve(dw.FokkerPlanck(lambda t, x: x, 0, dw.PointMass(1), 1)),
            "noise does not reach",
        ),
    ],
)
def test_refusals(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_numpyro_laws_whose_support_is_not_the_stated_one():
    moved = dist.transforms.AffineTransform(2.0, -3.0)
    law = as_distribution(dist.TransformedDistribution(dist.Exponential(1.0), moved))
    assert (law.low[0], law.high[0], law.has_edge(whole_space(1))) == (-np.inf, 2, True)
    assert as_distribution(dist.Delta(1.5).expand([2])).samples.tolist() == [[1.5, 1.5]]


@pytest.mark.slow
def test_heavy_tails_leave_the_bulk_resolved():
    problem = dw.Continuity(lambda t, x, law: -x - law.score(x) / 2, dist.Cauchy(), 1.0)
    x = np.linspace(-6, 6, 25)
    exact = special.voigt_profile(x, np.sqrt((1 - np.exp(-2)) / 2), np.exp(-1))
    found = dw.solve(problem, progress=False).density(1, x[:, None])
    np.testing.assert_allclose(found, exact, rtol=0.02)


def mixed(weights, *parts):
    chooser = dist.Categorical(probs=np.array(weights))
    return dist.MixtureGeneral(chooser, list(parts), support=dist.constraints.real)


def unvalidated_uniform(low):
    return dist.Uniform(low, low + 1, validate_args=False)


def sheared_square():
    shear = dist.transforms.LowerCholeskyAffine(np.zeros(2), np.array([[1, 0], [0.5, 1]]))
    return dist.TransformedDistribution(dist.Uniform(-np.ones(2), 1).to_event(1), shear)


@slow
@pytest.mark.filterwarnings("ignore::driftwell.AccuracyWarning")
@pytest.mark.parametrize(
    ("build", "variances"),
    [
        (lambda: mixed([0.5, 0.5], dist.Uniform(0, 1), dist.Uniform(2, 3)), [13 / 12]),
        (sheared_square, [1 / 3, 1.25 / 3]),
    ],
)
def test_hidden_edges_spread(build, variances):
    solution = dw.solve(dw.FokkerPlanck(lambda t, x: 0 * x, 0.5, build(), 0.5), progress=False)
    np.testing.assert_allclose(np.diag(solution.moments(0.5)[1][0]), np.add(variances, 0.5), 0.01)


CIRCLE = dw.Periodic(-np.pi, np.pi)


@pytest.mark.parametrize(
    ("build", "domain", "is_rough"),
    [
        (sheared_square, None, True),
        (lambda: mixed([0.5, 0.5], dist.Uniform(0, 1), dist.Uniform(2, 3)), None, True),
        (lambda: mixed([0.95, 0.05], dist.Normal(), dist.Uniform(0, 1)), None, True),
        (lambda: mixed([0.5, 0.5], *map(unvalidated_uniform, (0, 2))), None, True),
        (lambda: dist.Exponential(), dw.Periodic(0, 3), True),
        (lambda: dist.VonMises(1.0, 0.002), None, True),
        (lambda: dist.Gamma(2.0), None, True),
        (lambda: dist.VonMises(1.0, 0.002), CIRCLE, False),
        (lambda: dist.VonMises(3.0, 2.0), dw.Periodic(0, 2 * np.pi), False),
        (lambda: dist.Exponential(), dw.Box(0, np.inf), False),
        (lambda: dist.Laplace(np.zeros(30), 1e-6), None, False),
        (lambda: mixed([0.999, 0.001], dist.Normal(0, 0.01), dist.Cauchy(9)), None, False),
    ],
)  # fmt: skip
def test_a_start_is_judged_by_its_own_density(build, domain, is_rough):
    law = as_distribution(build())
    assert law.has_edge(domain or whole_space(law.dim)) == is_rough


def test_an_atom_is_named():
    with pytest.raises(ValueError, match=r"an atom: \d\.\d% of its mass has x\[0\] = 1\b"):
        relax(mixed([0.98, 0.02], dist.Normal(), dist.Delta(1.0)))


@pytest.mark.parametrize(
    ("initial", "domain"),
    [
        (dw.Uniform(0, 1), dw.Periodic(0, 1)),
        (dw.Uniform([0.1] * 3, 0.4), dw.Periodic(0.1, 0.4)),
        (dw.Uniform(0, 2 * np.pi), CIRCLE),
        (dist.VonMises(0.0, 1e-9), CIRCLE),
    ],
)
def test_the_seam_of_a_circle_counts_once(initial, domain):
    problem = dw.FokkerPlanck(lambda t, x: 0 * x, 1.0, initial, 1.0, domain=domain)
    start, domain = start_of(problem, 1e-3), problem.domain
    x = np.linspace(domain.low, domain.high, 5)
    assert start.time == 0
    np.testing.assert_allclose(
        np.exp(start.components[0].log_density_and_score(x)[0]), 1 / domain.period.prod(), 1e-6
    )


def test_even_points_have_the_faint_order_of_their_law():
    x = as_distribution(dist.VonMises(1.0, 0.002)).quadrature(np.random.default_rng(0), 512)
    assert np.exp(1j * x).mean() == pytest.approx(0.001 * np.exp(1j), abs=3e-6)
