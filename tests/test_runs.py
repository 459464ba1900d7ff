"""How runs end: limits, interruptions, failures and seeds."""

import signal

import numpy as np
import pytest
from finite_volumes import FiniteVolumeLaw
from polynomial import cubic
from scipy import stats

import driftwell as dw
from driftwell.cli.problems.problem_file import Job
from driftwell.cli.results import solve_into
from driftwell.matching import outer_loop
from driftwell.matching.error.residual_integral import ResidualIntegral
from driftwell.matching.training.budget import Budget

pytestmark = pytest.mark.usefixtures("without_grid")

PROBLEM = cubic(dw.Gaussian(0.3, 0.25), 0.5)
GRID = FiniteVolumeLaw(
    -4, 4, stats.norm(0.3, 0.5).pdf, lambda t, x, p: x - x**3, lambda x, p: p, 0.5
)


@pytest.fixture(autouse=True)
def usual_ctrl_c():
    """A job that was started in the background ignores it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def solve(**settings):
    return dw.solve(PROBLEM, progress=False, **settings)


def test_a_seed_decides_the_run():
    first, again, other = (solve(seed=seed).sample(0.5, 9) for seed in (4, 4, 5))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_a_tighter_tolerance_is_met():
    solution = solve(tol=3e-5)
    assert GRID.kl(solution, 0.5) <= solution.error.kl_bound <= 3e-5


def test_max_steps_ends_with_one_warning():
    with pytest.warns(dw.AccuracyWarning, match="stalled.*max_steps") as caught:
        solution = solve(tol=1e-9, max_steps=1010)
    assert [warning.filename for warning in caught] == [__file__]
    assert solution.steps <= 1010
    assert GRID.kl(solution, 0.5) <= solution.error.kl_bound


def test_max_time_returns_the_best_state(monkeypatch):
    monkeypatch.setattr(Budget, "elapsed", property(lambda budget: budget.steps / 1000))
    with pytest.warns(dw.AccuracyWarning, match="Raise max_time"):
        solution = solve(tol=1e-9, max_time=2.0)
    assert solution.status == "time_limit"
    assert GRID.kl(solution, 0.5) <= solution.error.kl_bound < 1e-2


@pytest.mark.parametrize("after", [400, 1500])
def test_an_interruption_keeps_the_best_state(monkeypatch, after):
    record = Budget.record

    def interrupt(budget, steps, begins_window):
        if budget.steps >= after and not budget.interrupted:
            signal.raise_signal(signal.SIGINT)
        return record(budget, steps, begins_window)

    monkeypatch.setattr(Budget, "record", interrupt)
    with pytest.warns(dw.AccuracyWarning, match="interrupted"):
        solution = solve(tol=1e-9)
    assert (solution.status, solution.t1) == ("interrupted", 0.5)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert GRID.kl(solution, 0.5) <= solution.error.kl_bound


def test_an_interruption_outside_training_keeps_a_result_too(monkeypatch):
    extended = ResidualIntegral.extended

    def interrupt(*arguments):
        monkeypatch.undo()
        signal.raise_signal(signal.SIGINT)
        return extended(*arguments)

    monkeypatch.setattr(ResidualIntegral, "extended", interrupt)
    with pytest.warns(dw.AccuracyWarning, match="interrupted"):
        assert GRID.total_variation(solve(tol=1e-9), 0.5) < 0.02


def test_the_command_loses_neither_results_nor_progress(tmp_path, monkeypatch):
    job = Job("", "", ["x"], PROBLEM, {"method": dw.NeuralODE()}, np.array([0.5]), 3, True, None)
    solve_into(tmp_path, job)
    earlier, record = (tmp_path / "solution.safetensors").read_bytes(), Budget.record

    def interrupt(budget, steps, begins_window):
        if budget.steps >= 400:
            budget.interrupt()
        return record(budget, steps, begins_window)

    monkeypatch.setattr(Budget, "record", interrupt)
    with pytest.warns(dw.AccuracyWarning):
        assert "were kept" in solve_into(tmp_path, job, tol=1e-9)[1]
    with pytest.raises(ValueError, match="tol must be positive"):
        solve_into(tmp_path, job, tol=-1)
    monkeypatch.setattr("driftwell.matching.training.budget.GRACE_SECONDS", 0)
    with pytest.raises(dw.SolveError, match="time ran out"):
        solve_into(tmp_path, job, tol=1e-9, max_time=1e-9)
    assert (tmp_path / "solution.safetensors").read_bytes() == earlier
    (checkpoint,) = tmp_path.glob("checkpoint*")
    with pytest.raises(ValueError, match="before t1"):
        dw.load(checkpoint, PROBLEM).refine(1e-3)


@pytest.mark.slow
def test_a_later_sweep_that_diverges_is_tried_again(monkeypatch):
    fit_windows, finished = outer_loop.fit_windows, []

    def unlucky(task, field, steps, *others):
        finished.append(len(task.finished.sweeps))
        fails = len(finished) == 2
        reached = fit_windows(task, field, 25 if fails else steps, *others)
        return reached._replace(failure="diverged") if fails else reached

    monkeypatch.setattr(outer_loop, "fit_windows", unlucky)
    with pytest.warns(dw.AccuracyWarning):
        solve(tol=1e-9, max_steps=6_000)
    assert finished[:3] == [0, 1, 1]


def test_an_unusable_result_is_refused_and_attached():
    narrow = cubic(dw.Gaussian(0.1, 0.04), 3.0, linear=20.0, cube=-5.0)
    with pytest.raises(dw.SolveError, match=r"unusable|diverged") as caught:
        dw.solve(narrow, max_steps=1, progress=False)
    assert caught.value.partial.error.estimate > 0.05


@pytest.mark.slow
@pytest.mark.parametrize("start", [dw.Gaussian(0, 1), dw.Gaussian(1, 1e-6)])
def test_a_drift_that_blows_up_is_named(start):
    with pytest.raises(dw.SolveError, match="drift or the diffusion blows up"):
        problem = cubic(start, 2.0, linear=0.0, square=1.0, cube=0.0, diffusion=1e-4)
        dw.solve(problem, progress=False)


@pytest.mark.slow
def test_integration_by_parts_reaches_the_same_law():
    solution = solve(method=dw.NeuralODE(objective="by_parts"), tol=0.05)
    assert GRID.total_variation(solution, 0.5) < 0.02


@pytest.mark.slow
@pytest.mark.parametrize("objective", ["by_parts", "score"])
def test_the_published_preset_learns_and_is_stored(objective, tmp_path):
    method = dw.NeuralODE.published(steps=400, paths=64, times=4, objective=objective)
    solution = solve(method=method, tol=0.1)
    # The start itself is 0.28 away.
    assert GRID.total_variation(solution, 0.5) < 0.07
    assert GRID.kl(solution, 0.5) <= solution.error.kl_bound
    solution.save(tmp_path / "s")
    assert np.array_equal(dw.load(tmp_path / "s").sample(0.3, 5), solution.sample(0.3, 5))
