"""A traced function computes what the user's own call computes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, random

import driftwell as dw
from driftwell.core.arrays import precise
from driftwell.tracing.traced import Traced

X = np.array([0.5, -1.5])
compiled = jax.jit(lambda function, x: (function(x), jax.jacrev(function)(x)))


def value_and_slope(traced, x=X):
    with precise():
        return jax.tree.map(np.asarray, compiled(traced, x))


def decay(drift, **settings):
    problem = dw.FokkerPlanck(drift, 0.1, dw.Gaussian(1.0, 0.1), 1.0)
    return dw.solve(problem, progress=False, **settings).expectation(lambda x: x[0], 1.0)


def through_cond(helper):
    return lambda x: lax.cond(x.sum() < 1e9, helper, helper, x)


def through_loop(helper):
    def body(_, x):
        return helper(x)

    return lambda x: lax.fori_loop(0, 1, body, x)


def through_scan(helper):
    def body(x, _):
        return helper(x), None

    return lambda x: lax.scan(body, x, length=1)[0]


WRAPPERS = [through_cond, through_loop, through_scan, jax.checkpoint, jax.jit]


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_helper_reads_the_present_value_of_a_global(wrapper):
    rate = 1.0
    helper, found = wrapper(lambda x: rate * x), {}
    for rate in (1.0, 3.0):
        found[rate] = Traced("f", lambda x: -helper(x), x=(2,))
    for rate, traced in found.items():
        np.testing.assert_allclose(value_and_slope(traced)[0], -rate * X)


def test_a_sweep_over_a_global_solves_and_samples_each_problem():
    rate = 1.0
    helper = through_cond(jax.jit(lambda x: rate * x))
    for rate in (1.0, 3.0):
        assert decay(lambda t, x: -helper(x)) == pytest.approx(np.exp(-rate), abs=2e-3)
        draws = dw.sample(lambda x: -(helper(x) ** 2) / 2, 0.0).draws
        assert draws.std() == pytest.approx(1 / rate, rel=0.03)


@pytest.mark.parametrize("wrapper", [lambda helper: helper, *WRAPPERS])
def test_an_array_that_is_written_to_in_place(wrapper):
    rates = np.ones(2)
    helper, found = wrapper(lambda x: rates * x), {}
    helper(X)
    for rate in (1 + 1e-12, 3.0):
        rates[:] = rate
        found[rate] = Traced("f", lambda x: -helper(x), x=(2,))
    for rate, traced in found.items():
        np.testing.assert_array_equal(value_and_slope(traced)[0], -rate * X)


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_the_users_own_code_can_still_use_an_array_that_was_traced(wrapper):
    rates = np.array([2.0, 3.0])
    helper = wrapper(lambda x: rates * x)
    Traced("f", lambda x: helper(x), x=(2,))
    np.testing.assert_allclose(jax.jit(lambda x: helper(x) + rates)(X), rates * (X + 1))


@pytest.mark.parametrize(
    "draw",
    [
        lambda key: random.normal(key, (2,)),
        lambda key: random.randint(key, (2,), 0, 1000),
        lambda key: jax.jit(random.uniform, static_argnums=1)(key, (2,)),
        pytest.param(lambda key: random.gamma(key, 2.0, (2,)), marks=pytest.mark.slow),
    ],
)
def test_random_numbers_are_those_of_the_users_own_call(draw):
    key = random.key(0)
    for function in (lambda x: x + draw(key), lambda x: x + draw(random.PRNGKey(1))):
        found = value_and_slope(Traced("f", function, x=(2,)))[0]
        np.testing.assert_allclose(found, function(X), rtol=1e-5)


@pytest.mark.slow
def test_a_random_force_with_a_checkpoint(tmp_path):
    key = random.key(0)
    force = 0.3 * float(random.normal(key, (1,))[0])
    mean = decay(lambda t, x: -x + 0.3 * random.normal(key, (1,)), checkpoint=tmp_path / "c")
    assert mean == pytest.approx(force + (1 - force) / np.e, abs=2e-3)


@pytest.mark.slow
def test_a_random_potential_keeps_its_numbers_when_it_is_differentiated():
    def potential(x):
        return jax.nn.softplus(random.normal(random.key(0), (2,)) @ x)

    problem = dw.GradientFlow(dw.Potential(potential) + dw.Entropy(1.0), dw.Gaussian(X, 1.0), 1.0)
    with precise():
        found = np.asarray(problem.drift(0.0, X[None])[0])
    np.testing.assert_allclose(found, -jax.grad(potential)(X), rtol=1e-5)


def test_numbers_that_change_from_call_to_call_are_refused():
    rng = np.random.default_rng(0)
    with pytest.raises(ValueError, match=r"drift.*other numbers at each call"):
        decay(lambda t, x: -x + rng.normal())
    with pytest.raises(ValueError, match=r"log_density.*other numbers at each call"):
        dw.sample(lambda x: -((x - rng.normal(size=5)) ** 2).sum(), 0.0)


def float32_functions():
    weights, plain = jnp.asarray([0.2, 0.5, 0.3]), np.array([2.0, 3.0])
    treated, control = jnp.array([True, False]), jnp.array([False, True])
    return {
        "scan": lambda x: lax.scan(lambda c, w: (c * w + x, None), weights[:2], weights)[0] * plain,
        "conv": lambda x: lax.conv(x[None, None], weights[None, None], (1,), "SAME")[0, 0],
        "cond": lambda x: lax.cond(x[0] > 0, lambda: jnp.logaddexp(x, 1), lambda: weights[:2]),
        "booleans": lambda x: x * (treated.astype(int) - control.astype(int)),
        "counted booleans": lambda x: x[treated.astype(int) + treated.astype(int) - 1],
    }


@pytest.mark.parametrize("name", ["scan", "conv", "cond", "booleans", "counted booleans"])
def test_code_that_runs_in_float32_runs(name):
    function = float32_functions()[name]
    value, slope = value_and_slope(Traced("f", function, x=(2,)))
    np.testing.assert_allclose(value, function(jnp.asarray(X)), rtol=1e-5)
    np.testing.assert_allclose(slope, jax.jacrev(function)(jnp.asarray(X)), rtol=1e-5)


@pytest.mark.slow
def test_a_drift_with_a_float32_loop_is_solved():
    shares = jnp.asarray([[0.0], [0.25], [0.75]])

    def drift(t, x):
        return lax.scan(lambda total, share: (total - share * x, None), shares[0], shares)[0]

    assert decay(drift) == pytest.approx(1 / np.e, abs=2e-3)


def with_forward_rule(slope):
    function = jax.custom_jvp(lambda x: x)
    function.defjvp(lambda primals, tangents: (function(*primals), slope() * tangents[0]))
    return function


def with_backward_rule(slope):
    function = jax.custom_vjp(lambda x: x)
    function.defvjp(lambda x: (x, None), lambda _, cotangent: (slope() * cotangent,))
    return function


@pytest.mark.parametrize("build", [with_forward_rule, with_backward_rule])
@pytest.mark.parametrize("shape", [(), (2,)])
def test_functions_that_differ_only_in_a_rule_share_no_code(build, shape):
    value = 2.0
    function, made = jax.jit(build(lambda: np.full(shape, value))), []
    for value in (2.0, 3.0, 2.0):
        made.append(Traced("f", lambda x: function(x), x=(2,)))
        np.testing.assert_allclose(value_and_slope(made[-1])[1], value * np.eye(2))
    assert jax.tree.structure(made[0]) == jax.tree.structure(made[2])


@pytest.mark.parametrize("build", [with_forward_rule, with_backward_rule])
def test_a_rule_beside_a_random_key(build):
    key, function = random.key(0), build(lambda: 2.0)
    traced = Traced("f", lambda x: function(x) + random.uniform(key), x=(2,))
    np.testing.assert_allclose(value_and_slope(traced)[1], 2 * np.eye(2))


def test_a_rule_keeps_the_globals_that_it_was_traced_with():
    value = 5.0
    traced = Traced("f", with_forward_rule(lambda: value), x=(2,))
    value = 7.0
    np.testing.assert_allclose(value_and_slope(traced)[1], 5 * np.eye(2))


def test_rules_that_differ_in_the_second_derivative_share_no_code():
    def square(bend):
        slope, function = with_forward_rule(lambda: bend), jax.custom_jvp(lambda x: x**2 / 2)
        function.defjvp(lambda x, tangents: (function(*x), slope(*x) * tangents[0]))
        return Traced("f", function, x=())

    second = jax.jit(lambda function, x: jax.grad(jax.grad(function))(x))
    with precise():
        assert [second(square(bend), 1.0) for bend in (2.0, 3.0)] == [2, 3]


def test_functions_that_differ_in_a_helpers_key_share_no_code():
    for seed in (0, 1):
        key = random.key(seed)
        helper = jax.jit(lambda x, key=key: x + random.normal(key, (2,)))
        traced = Traced("f", lambda x, helper=helper: helper(x), x=(2,))
        np.testing.assert_allclose(value_and_slope(traced)[0], helper(X), rtol=1e-5)


@pytest.mark.parametrize("transform", [jax.grad, jax.jit])
@pytest.mark.parametrize(
    "run",
    [
        lambda k: decay(lambda t, x: -k * x),
        lambda k: dw.solve(dw.FokkerPlanck(lambda t, x: -x, k, dw.Gaussian(0.0, 1.0), 1.0)),
        lambda k: dw.Gaussian([k, 0.0], 1.0),
        lambda k: dw.sample(lambda x: -k * x**2, 0.0),
    ],
)
def test_a_call_inside_a_jax_transformation_is_refused(transform, run):
    with pytest.raises(ValueError, match=r"cannot run inside jax\.grad"):
        transform(run)(1.0)
