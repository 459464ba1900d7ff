"""What is kept from one solve to the next: compiled code, checkpoints and solutions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from finite_volumes import FiniteVolumeLaw
from polynomial import cubic
from scipy import stats

import driftwell as dw
from driftwell.core.arrays import precise
from driftwell.matching.training.budget import Budget
from driftwell.solution import checkpoint
from driftwell.tracing.traced import Traced

pytestmark = pytest.mark.usefixtures("without_grid")


def well(depth=1.0, noise=1.0, mean=0.3, t1=0.5):
    return cubic(dw.Gaussian(mean, 0.25), t1, linear=depth, diffusion=noise)


def grid(depth=1.0, noise=1.0, mean=0.3, t1=0.5):
    start = stats.norm(mean, 0.5).pdf
    return FiniteVolumeLaw(
        -4, 4, start, lambda t, x, p: depth * x - x**3, lambda x, p: noise * p, t1
    )


def test_other_parameter_values_compile_nothing(caplog):
    dw.solve(well(), progress=False)
    with jax.log_compiles():
        solution = dw.solve(well(1.3, 0.8, 0.1, 0.4), progress=False)
    assert not [record for record in caplog.records if "XLA compilation" in record.getMessage()]
    assert grid(1.3, 0.8, 0.1, 0.4).kl(solution, 0.4) <= solution.error.kl_bound <= 1e-3


def hidden_in_a_jit(value):
    return jax.jit(lambda x: np.array([value, 1.0]) * x)


def hidden_in_a_helper(value):
    large = np.resize([value, 1.0], 4_000)
    helper = jax.jit(lambda x: (large * x[0])[:2])
    return lambda x: helper(x)


def used_in_float32(value):
    factors = np.array([value, 1.0])
    function = jax.jit(lambda x: factors * x)
    function(np.ones(2, np.float32))
    return function


def hidden_in_a_callback(value):
    return lambda x: jax.pure_callback(lambda y: np.array([value, 1.0]) * y, x, x)


@pytest.mark.parametrize(
    "build",
    [
        lambda value: lambda x: jnp.array([value * x[0], x[1]]),
        lambda value: lambda x: np.diag([value, 1.0]) @ x,
        lambda value: lambda x: x.at[0].multiply(np.float32(value)),
        lambda value: lambda x: x * jnp.array([(2 * x[1]) ** float(np.log2(value)), 1]),
        hidden_in_a_jit,
        hidden_in_a_helper,
        hidden_in_a_callback,
    ],
)
def test_reused_code_never_keeps_an_old_value(build):
    call = jax.jit(lambda function, x: function(x))
    with precise():
        for value in (2.0, 3.0, 2.0):
            found = call(Traced("f", build(value), x=(2,)), np.ones(2))
            np.testing.assert_allclose(found, [value, 1], rtol=1e-6)


def test_a_function_serves_in_float32_before_and_after():
    function = used_in_float32(1 + 1e-12)
    traced = Traced("f", function, x=(2,))
    with precise():
        assert traced(np.ones(2))[0] == 1 + 1e-12
    assert function(np.ones(2, np.float32))[1] == 1


@pytest.mark.slow
def test_a_stored_solution_is_refined(tmp_path):
    noisy = dw.NeuralODE(objective="by_parts")
    dw.solve(well(), noisy, tol=0.1, names=["q"], progress=False).save(tmp_path / "s")
    rough = dw.load(tmp_path / "s", well())
    fine = rough.refine(rough.error.kl_bound / 3, progress=False)
    assert grid().kl(fine, 0.5) <= fine.error.kl_bound <= rough.error.kl_bound / 3
    assert (fine.names, fine.refine(0.1).steps) == (("q",), 0)
    with pytest.raises(ValueError, match="refine needs the equation"):
        dw.load(tmp_path / "s").refine(1e-5)
    with pytest.raises(ValueError, match="solution of this problem"):
        dw.solve(well(1.1), improve=rough)


class Killed(BaseException):
    pass


def test_a_killed_solve_resumes_from_its_checkpoint(tmp_path, monkeypatch):
    path, record = tmp_path / "progress", Budget.record
    whole = dw.solve(well(), progress=False)

    def die(budget, steps, begins_window):
        if budget.steps > 0.7 * whole.steps:
            # A killed process writes nothing more.
            monkeypatch.setattr(checkpoint.Checkpoint, "flush", lambda self: None)
            raise Killed
        return record(budget, steps, begins_window)

    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN_WRITES", 0)
    monkeypatch.setattr(Budget, "record", die)
    with pytest.raises(Killed):
        dw.solve(well(), checkpoint=path, progress=False)
    monkeypatch.undo()
    assert dw.load(path).status == "interrupted"
    resumed = dw.solve(well(), checkpoint=path, progress=False)
    assert 0 < resumed.steps <= 0.6 * whole.steps
    assert grid().kl(resumed, 0.5) <= resumed.error.kl_bound <= 1e-3
    assert dw.solve(well(), checkpoint=path, progress=False).steps == 0
    kept = path.read_bytes()
    with pytest.raises(ValueError, match="no checkpoint of this problem"):
        dw.solve(well(noise=0.9), checkpoint=path)
    assert path.read_bytes() == kept
