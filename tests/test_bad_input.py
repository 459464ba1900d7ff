import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import driftwell as dw

GOOD = {"drift": lambda t, x: -x, "diffusion": 1.0, "initial": dw.Gaussian([0, 0], 1), "t1": 1.0}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"drift": lambda t, x: x[0]}, r"drift must return shape \(2,\), found \(\)"),
        ({"drift": lambda t, x: np.sin(x)}, "cannot trace drift.*jax.numpy"),
        ({"drift": lambda t, x: math.sin(t) * x}, "cannot trace drift"),
        ({"drift": lambda t, x: x if t < 1 else -x}, "jnp.where"),
        ({"drift": lambda x, t: -x}, "takes the time first"),
        ({"drift": lambda x: -x}, r"drift\(t, x\) failed"),
        ({"drift": lambda t, x: jnp.array([x[1], x[2]])}, "indexes past the end"),
        ({"drift": lambda t, x: jax.jit(lambda y: y[2])(x) * x}, "indexes past the end"),
        ({"drift": lambda t, x: x[np.array([1, 2])]}, "indexes past the end"),
        ({"drift": lambda t, x: x.at[2].set(0)}, "indexes past the end"),
        ({"drift": lambda t, x: 1j * x}, "complex"),
        ({"drift": lambda t, x: jnp.log(x)}, "drift must be finite"),
        ({"drift": 3.0}, "drift must be a function"),
        ({"diffusion": -1}, "positive semi-definite"),
        ({"diffusion": [[1, 2], [2, 1]]}, "positive semi-definite"),
        ({"diffusion": [[1e-12, 2e-12], [2e-12, 1e-12]]}, "positive semi-definite"),
        ({"diffusion": lambda t, x: 0.5 - t}, "negative eigenvalue at t = 0.56"),
        ({"diffusion": [[1, 0.5], [0, 1]]}, "diffusion must be symmetric"),
        ({"diffusion": [1, 1, 1]}, r"diffusion must be a scalar or have shape \(2,\)"),
        ({"diffusion": np.nan}, "diffusion must be finite"),
        ({"diffusion": "1"}, "diffusion must hold real numbers"),
        ({"initial": np.zeros(2)}, "initial must be a distribution"),
        ({"t1": 0}, "t1 must be positive"),
        ({"t1": np.inf}, "t1 must be finite"),
    ],
)
def test_a_bad_equation(change, message):
    with pytest.raises(ValueError, match=message):
        dw.FokkerPlanck(**GOOD | change)


@pytest.mark.parametrize(
    ("mean", "cov", "message"),
    [
        ([0, 0], [1, -1], "positive definite"),
        ([0, 0], [[1, 1], [1, 1]], "positive definite"),
        ([0, 0], np.eye(3), "cov must be a scalar or have shape"),
        ([[0, 0]], 1, r"mean must have shape \(d,\)"),
        ([np.nan], 1, "mean must be finite"),
        (np.zeros(101), 1, "at most 100"),
    ],
)
def test_a_bad_start(mean, cov, message):
    with pytest.raises(ValueError, match=message):
        dw.Gaussian(mean, cov)


@pytest.mark.parametrize(
    "setting",
    [
        {"tol": 0},
        {"max_time": -1},
        {"max_steps": 2.5},
        {"seed": -1},
        {"method": "ode"},
        {"names": "x"},
    ],
)
def test_a_bad_setting(setting):
    with pytest.raises(ValueError, match=f"^{next(iter(setting))} must"):
        dw.solve(dw.FokkerPlanck(**GOOD), progress=False, **setting)


@pytest.fixture(scope="module")
def solution():
    return dw.solve(dw.FokkerPlanck(**GOOD), progress=False)


@pytest.mark.parametrize(
    ("query", "message"),
    [
        (lambda s: s.sample(1.1, 5), r"t must lie in \[0, 1\]"),
        (lambda s: s.density(-0.1, [0, 0]), r"t must lie in \[0, 1\]"),
        (lambda s: s.transport([0, 0], 0, 2), "t_to must lie in"),
        (lambda s: s.score(1, [0, 0, 0]), r"x must have shape \(2,\) or \(n, 2\)"),
        (lambda s: s.density(1, [0, np.nan]), "x must be finite"),
        (lambda s: s.density([[0.1, 0.2]], [0, 0]), "t must be a list of times"),
        (lambda s: s.sample(1, 10**12), "n must be at most"),
        (lambda s: s.expectation(np.cos, 1), r"cannot trace f\(x\)"),
        (lambda s: s.plot(["y"]), "variables must be among"),
    ],
)
def test_a_bad_query(solution, query, message):
    with pytest.raises(ValueError, match=message):
        query(solution)
