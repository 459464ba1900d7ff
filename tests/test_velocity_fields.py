import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import optimize, special, stats

import driftwell as dw
from driftwell.particles.divergences import NAMED

# The conjugates as the literature writes them, which differ from ours by a shift of u.
CONJUGATES = {
    "reverse_kl": (lambda u: np.exp(u - 1), 1.0),
    "forward_kl": (lambda u: u**2 / 2 + u, 0.0),
    "pearson": (lambda u: (np.abs(2 * u + 1) ** 1.5 - 1) / 3, 0.0),
    "neyman": (lambda u: -1 - np.log(np.abs(u)), -1.0),
    "hellinger": (lambda u: u**3 / 3, 1.0),
    "jensen_shannon": (lambda u: np.exp(2 * u) - u, 0.0),
}
SLOPES = {  # r h'(r)
    "reverse_kl": lambda r: 1 + 0 * r,
    "forward_kl": lambda r: r,
    "pearson": lambda r: r**2,
    "neyman": lambda r: 1 / r,
    "hellinger": lambda r: r**0.5 / 2,
    "jensen_shannon": lambda r: r / (r + 1) / 2,
}


def normals(n, dim, seed, shift=0.0, scale=1.0):
    return shift + scale * np.random.default_rng(seed).standard_normal((n, dim))


def kernel(x, y, width):
    return np.exp(-((x - y) ** 2).sum(-1) / (2 * width**2))


def standard_normal(x):
    return -(x**2).sum() / 2


@pytest.mark.parametrize("name", CONJUGATES)
def test_local_linear_minimises_the_local_objective(name):
    q, p, x = normals(317, 2, 0), normals(229, 2, 1, 0.08), np.array([0.2, -0.1])
    conjugate, level = CONJUGATES[name]

    def loss(theta):
        u_p, u_q = ((y - x) @ theta[:2] + theta[2] for y in (p, q))
        return np.mean(kernel(q, x, 0.8) * conjugate(u_q)) - np.mean(kernel(p, x, 0.8) * u_p)

    best = optimize.minimize(loss, [0, 0, level], method="Nelder-Mead", tol=1e-10).x[:2]
    field = dw.velocity_field(q, p, name, dw.LocalLinear(bandwidth=0.8, ridge=0))
    np.testing.assert_allclose(field(x), best, atol=2e-3 * np.abs(best).max())


@pytest.mark.parametrize("name", SLOPES)
def test_local_linear_finds_the_analytic_field(name):
    levels = (np.arange(20_000) + 0.5) / 20_000
    q, x = stats.norm.ppf(levels), np.linspace(-1, 1, 5)
    exact = 0.3 * SLOPES[name](np.exp(0.3 * x - 0.045))
    field = dw.velocity_field(q, q + 0.3, name, dw.LocalLinear(bandwidth=0.15))
    np.testing.assert_allclose(field(x), exact, rtol=0.02)


def exact_slope(x, q, p, name, width, ridge):
    """Solves one local problem on all pairs, in float64, with the ridge as the field scales it."""
    kind, (q, p) = NAMED[name], ((y - x) / width for y in (q, p))
    logits = [-(y**2).sum(1) / 2 for y in (q, p)]
    near_q, near_p = map(special.softmax, logits)
    log_q, log_p = (special.logsumexp(row, b=1 / len(row)) for row in logits)
    ratio = np.exp(np.clip(log_p - log_q, *np.log(kind.ratios)))
    level, basis = kind.h(ratio), np.c_[q, np.ones(len(q))]
    belief = ridge * max(near_q @ near_q, near_p @ near_p) * np.r_[np.ones(len(x)), 0]
    penalty = kind.slopes(np.array(level))[1] * belief
    theta = np.r_[0 * x, level]

    def gradient(theta):
        q_term = near_q * kind.slopes(basis @ theta)[0] @ basis
        return ratio * np.r_[near_p @ p, 1] - q_term - penalty * theta

    for _ in range(200):
        hessian = basis.T * (near_q * kind.slopes(basis @ theta)[1]) @ basis + np.diag(penalty)
        step = np.linalg.solve(hessian, uphill := gradient(theta))
        if np.abs(step).max() < 1e-8:
            return theta[:-1] / width
        while gradient(theta + step) @ step < -0.1 * uphill @ step:
            step /= 2
        theta += step
    raise AssertionError("the oracle did not converge")


@pytest.mark.parametrize("name", SLOPES)
def test_data_that_span_many_bandwidths_give_the_field_of_all_pairs(name):
    """The far cluster would drown in float32, and the shift makes distant particles count."""
    q, p = normals(1_009, 2, 0), normals(907, 2, 1, 1.0)
    q[::3] += 1e4
    p[::4] += 1e4
    found = dw.velocity_field(q, p, name, dw.LocalLinear(0.2, 1.0))(q)[::20]
    exact = [exact_slope(x, q, p, name, 0.2, 1.0) for x in q[::20]]
    np.testing.assert_allclose(found, exact, rtol=1e-3, atol=1e-4 * np.median(np.abs(exact)))


def test_a_points_field_does_not_depend_on_the_other_points():
    q, p = (np.random.default_rng(seed).standard_t(3, (1_000, 3)) + seed for seed in (0, 1))
    field = dw.velocity_field(q, p, method=dw.LocalLinear(0.4, 1.0))
    together, apart = field(q), np.concatenate([field(part) for part in np.split(q, 4)])
    np.testing.assert_allclose(together, apart, rtol=1e-3, atol=1e-4)


def test_a_users_own_f_gives_the_named_field():
    q, p, method = normals(300, 2, 0), normals(300, 2, 1, 0.4), dw.LocalLinear(1.0, 1.0)
    own = dw.FDivergence(lambda r: (jnp.sqrt(r) - 1) ** 2 + 3 * r)
    found, named = (dw.velocity_field(q, p, kind, method)(q[:50]) for kind in (own, "hellinger"))
    np.testing.assert_allclose(found, named, atol=2e-3)
    with pytest.raises(ValueError, match="strictly convex"):
        dw.FDivergence(lambda r: jnp.log(r))


def test_the_error_falls_at_the_theorems_rate():
    """With a bandwidth of order n^(-1/7), the slope's error is of order n^(-2/7) in 1-D."""
    x, sizes, errors = np.linspace(-1, 1, 21), np.array([250, 2_000, 16_000]), []
    for n in sizes:
        method = dw.LocalLinear(1.2 * n ** (-1 / 7), 0)
        pairs = ((normals(n, 1, s), normals(n, 1, 99 + s, 0, 1.3)) for s in range(16))
        fits = np.array([dw.velocity_field(q, p, method=method)(x) for q, p in pairs])
        errors.append(np.sqrt(np.mean((fits - x * (1 - 1 / 1.69)) ** 2)))
    assert np.polyfit(np.log(sizes), np.log(errors), 1)[0] == pytest.approx(-2 / 7, abs=0.06)


def test_the_chosen_bandwidth_follows_the_structure_and_the_units():
    q, signs = normals(3_000, 1, 0, 0, 2), np.sign(normals(3_000, 1, 2))
    smooth = dw.velocity_field(q, normals(3_000, 1, 1, 0.5, 2))
    bumpy = dw.velocity_field(q, p := normals(3_000, 1, 1, 1.5 * signs, 0.5))
    assert bumpy.bandwidths[0] < smooth.bandwidths[0] / 3
    np.testing.assert_allclose(smooth([-1.0, 0.0, 1.0]), 0.125, atol=0.03)
    scaled = dw.velocity_field(1e6 * q[::-1], 1e6 * p)
    np.testing.assert_allclose(1e6 * scaled(1e6 * q[:20]), bumpy(q[:20]), atol=1e-5)


@pytest.mark.parametrize("name", SLOPES)
def test_a_degenerate_neighbourhood_gives_a_finite_field(name):
    q = np.c_[normals(40, 1, 0).repeat(2, 1), np.zeros(40)]
    field = dw.velocity_field(q, q + 30, name, dw.LocalLinear(0.01, 0))
    assert np.isfinite(field(np.r_[q, q + 30, 1e4 * q])).all()


def test_svgd_and_nadaraya_watson_follow_their_formulas():
    q, x = normals(29, 3, 0, 1.0), normals(17, 3, 1)
    k = kernel(x[:, None], q, 0.7)
    svgd = (k[:, :, None] * (-q + (x[:, None] - q) / 0.49)).mean(1)
    for method, exact in (dw.SVGD, svgd), (dw.NadarayaWatson, svgd / k.mean(1)[:, None]):
        field = dw.velocity_field(q, standard_normal, method=method(0.7))
        np.testing.assert_allclose(field(x), exact, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        (np.zeros((9, 1)), {"method": dw.SVGD()}, "SVGD needs a log density"),
        (standard_normal, {"method": dw.LocalLinear()}, "LocalLinear needs samples"),
        (standard_normal, {"divergence": "pearson"}, "'reverse_kl' only"),
        (np.zeros((9, 2)), {}, "share a dimension"),
        (np.zeros((9, 1)), {"divergence": "kl"}, "must be one of"),
    ],
)
def test_unsound_pairings_are_refused(target, options, message):
    with pytest.raises(ValueError, match=message):
        dw.velocity_field(normals(9, 1, 0), target, **options)


def test_a_fixed_step_is_an_euler_step():
    q, method = normals(50, 2, 0, 1.0), dw.SVGD(0.7)
    flow = dw.ParticleFlow(standard_normal, method=method, step_size=0.1)
    velocity = dw.velocity_field(q, standard_normal, method=method)(q)
    np.testing.assert_allclose(flow.step(flow.init(q)).particles, q + 0.1 * velocity, atol=1e-12)


@pytest.mark.parametrize(
    ("target", "method", "step_size"),
    [
        (standard_normal, dw.SVGD(), None),
        (standard_normal, dw.SVGD(), optax.adagrad(0.5)),
        (standard_normal, dw.NadarayaWatson(), None),
        (normals(500, 1, 5), dw.LocalLinear(), None),
    ],
)
def test_a_flow_reaches_its_target_and_stops(target, method, step_size):
    flow = dw.ParticleFlow(target, method=method, step_size=step_size)
    run = flow.run(normals(500, 1, 0, -1, 0.25), trajectory=True)
    assert run.status == "converged"
    assert stats.kstest(run.particles[:, 0], "norm").statistic < 0.09
    assert run.trajectory.shape == (len(run.history), 500, 1)
    assert run.history[-1] < run.history[0] / 10


def test_too_long_a_step_raises():
    flow = dw.ParticleFlow(lambda x: -(x**4).sum(), method=dw.NadarayaWatson(1.0), step_size=5.0)
    with pytest.raises(dw.SolveError, match="diverged"):
        flow.run(normals(50, 1, 0, 3))
