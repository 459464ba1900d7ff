"""Models whose likelihoods have closed forms, and the exact maximum of such a form."""

import jax.numpy as jnp
import numpy as np
from scipy import optimize, stats

import driftwell as dw

POSITIVE = (0, None)


def square_root(speed, level, vol):
    drift, noise = (lambda t, x: speed * (level - x)), (lambda t, x: vol * jnp.sqrt(x))
    return dw.FokkerPlanck.from_sde(drift, noise, dw.PointMass(1.0), 1.0, domain=dw.Box(0, np.inf))


def square_root_step(speed, level, vol, x, gap):
    scale = vol**2 * -np.expm1(-speed * gap) / 4 / speed
    return stats.ncx2(4 * speed * level / vol**2, x * np.exp(-speed * gap) / scale, scale=scale)


def square_root_path(truth, gaps, rng):
    x = [truth[1]]
    for gap in gaps:
        x.append(square_root_step(*truth, x[-1], gap).rvs(random_state=rng))
    return np.r_[0, np.cumsum(gaps)], np.array(x)


def decision(drift, wall, start=0.0):
    walls = dw.Box(-wall, wall, "absorbing")
    return dw.FokkerPlanck(lambda t, x: drift + 0 * x, 0.5, dw.PointMass(start), 1.0, domain=walls)


def decision_rate(t, side, drift, wall, start=0.0):
    """The density of leaving by the low (0) or high (1) side, by the method of images."""
    sign = 2 * np.asarray(side) - 1
    distance, late = wall - sign * start, np.maximum(t, 1e-9)
    images = distance + 4 * wall * np.arange(-15, 16)[:, None]
    free = (images * np.exp(-(images**2) / 2 / late)).sum(0) / np.sqrt(2 * np.pi * late**3)
    return free * np.exp(sign * drift * distance - drift**2 * late / 2)


def decisions(n, rng, *parameters):
    """Returns times and sides."""
    grid = np.arange(0.5, 6_000) / 500
    rates = np.r_[*(decision_rate(grid, side, *parameters) for side in (0, 1))].clip(0)
    side, cell = np.divmod(rng.choice(len(rates), n, p=rates / rates.sum()), len(grid))
    return grid[cell] + rng.uniform(-0.001, 0.001, n), side


def assert_is_maximum(fit, log_likelihood, tol=0.03):
    """Holds a fit against the maximum of an exact function, and against its curvature there."""
    _, found, errors = (np.array(column) for column in zip(*fit.rows(), strict=True))

    def cost(z):
        return -np.sum(log_likelihood(*(found + errors * z)))

    best = optimize.minimize(cost, 0 * found, method="BFGS", options={"eps": 1e-5})
    steps = np.eye(len(found)) / 20
    curvature = [
        [
            100 * sum(s * r * cost(best.x + s * a + r * b) for s in (-1, 1) for r in (-1, 1))
            for a in steps
        ]
        for b in steps
    ]
    assert fit.status == "converged"
    np.testing.assert_allclose(best.x, 0, atol=tol)
    np.testing.assert_allclose(fit.correlations, np.linalg.inv(curvature), atol=2 * tol)
    assert abs(fit.log_likelihood + best.fun) < 0.02 + 2 * fit.error.log_likelihood
