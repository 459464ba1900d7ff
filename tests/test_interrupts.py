"""Ctrl-C is never lost, and leaves a checkpoint however early it comes."""

import gc
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import driftwell as dw
from driftwell.cli import results
from driftwell.cli.problems.problem_file import Job
from driftwell.core import files, interrupts
from driftwell.particles.loop import State, follow
from driftwell.solution.checkpoint import Checkpoint

pytestmark = pytest.mark.usefixtures("without_grid")

EXAMPLE = Path(__file__).parents[1] / "examples/double_well.toml"
PROBLEM = dw.FokkerPlanck(lambda t, x: -x, 1.0, dw.Gaussian(2.0, 1.0), 1.0)
JOB = Job("", "", ["x"], PROBLEM, {"method": dw.NeuralODE()}, np.array([1.0]), 3, True, None)


@pytest.fixture(autouse=True)
def usual_ctrl_c():
    """A job that was started in the background ignores it."""
    before, hook = signal.signal(signal.SIGINT, signal.default_int_handler), sys.unraisablehook
    yield
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    assert sys.unraisablehook is hook


def press(*_, **__):
    signal.raise_signal(signal.SIGINT)


def press_in_a_collection():
    gc.callbacks.append(press)
    try:
        gc.collect(0)
    finally:
        gc.callbacks.remove(press)


def press_unheeded():
    with suppress(KeyboardInterrupt):
        press()


def press_in_an_import():
    try:
        press()
    except KeyboardInterrupt:
        raise ImportError("initialization failed") from None


def work_without_end():
    while True:
        threading.Event().wait(0.01)


@pytest.mark.parametrize("how", [press, press_in_a_collection, press_unheeded, press_in_an_import])
@pytest.mark.parametrize("then", [work_without_end, int])
def test_it_always_leaves_the_block(how, then):
    with pytest.raises(KeyboardInterrupt), interrupts.interruptible():
        how()
        then()


def test_cleaning_up_is_not_interrupted_again(tmp_path, monkeypatch):
    monkeypatch.setattr(interrupts, "SECONDS_BETWEEN_REPEATS", 1e-4)
    with pytest.raises(KeyboardInterrupt), interrupts.interruptible():
        try:
            press()
        finally:
            with files.replacing(tmp_path / "progress") as scratch:
                threading.Event().wait(0.02)
                scratch.write_text("kept")
    assert (tmp_path / "progress").read_text() == "kept"


def test_no_file_is_replaced_after_one_that_was_dropped(tmp_path):
    path = tmp_path / "file"
    with pytest.raises(KeyboardInterrupt), interrupts.interruptible(), files.replacing(path) as new:
        new.write_text("cut short")
        press_unheeded()
    assert list(tmp_path.iterdir()) == []


def test_the_first_is_a_request_unless_the_outer_block_is_exclusive():
    requests = []
    inner = interrupts.first_interrupt_calls(lambda: requests.append("first"))
    with interrupts.interruptible(), pytest.raises(KeyboardInterrupt), inner:
        press()
        requests.append("went on")
        press_in_a_collection()
    inner = interrupts.first_interrupt_calls(lambda: requests.append("unwanted"))
    with pytest.raises(KeyboardInterrupt), interrupts.interruptible(exclusive=True), inner:
        press()
    assert requests == ["first", "went on"]


@pytest.mark.parametrize("module", ["typer", "numpy"])
def test_during_the_first_imports_the_command_stops_without_a_word(tmp_path, module):
    script = f"""
import gc, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)

def press(*_):
    gc.callbacks.remove(press)
    signal.raise_signal(signal.SIGINT)

def on_import(event, arguments):
    if event == "import" and arguments[0] == {module!r}:
        gc.callbacks.append(press)
        gc.collect(0)

sys.addaudithook(on_import)
from driftwell.cli.main import main
main()
"""
    command = [sys.executable, "-c", script, "solve", EXAMPLE]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stderr, list(tmp_path.iterdir())) == (130, "", [])


def test_before_any_training_it_leaves_a_checkpoint_to_go_on_from(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "read", press)
        results.solve_into(tmp_path, JOB)
    (checkpoint,) = tmp_path.iterdir()
    with pytest.raises(ValueError, match="holds no solution yet"):
        dw.load(checkpoint)
    assert results.solve_into(tmp_path, JOB)[0].status == "converged"
    assert not checkpoint.exists()


@pytest.mark.filterwarnings("ignore:status .interrupted")
@pytest.mark.parametrize("has_whole_sweep", [False, True])
def test_the_command_stops_at_once_and_writes_a_whole_sweep(tmp_path, monkeypatch, has_whole_sweep):
    # This is the README's equation, whose compiled training other tests share.
    well = dw.FokkerPlanck(lambda t, x: x - x**3, 1.0, dw.Gaussian(0.3, 0.25), 0.1)
    note = Checkpoint.note

    def note_and_press(checkpoint, finished, begun):
        note(checkpoint, finished, begun)
        if finished or not has_whole_sweep:
            press()
            pytest.fail("it went on")

    monkeypatch.setattr(Checkpoint, "note", note_and_press)
    monkeypatch.setattr("driftwell.report.page.render_page", lambda *_: "")
    with suppress(KeyboardInterrupt):
        results.solve_into(tmp_path, replace(JOB, equation=well, times=[0.1]), tol=1e-300)
    (checkpoint,) = tmp_path.glob("checkpoint*")
    assert dw.load(checkpoint).t1 > 0
    assert (tmp_path / "moments.csv").exists() == has_whole_sweep


def test_a_checkpoint_without_progress_passes_to_the_mended_problem(tmp_path, monkeypatch):
    mistaken = dw.FokkerPlanck(lambda t, x: x, 1.0, dw.Gaussian(2.0, 1.0), 1.0)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "read", press)
        dw.solve(mistaken, checkpoint=tmp_path / "file", progress=False)
    assert dw.solve(PROBLEM, checkpoint=tmp_path / "file", progress=False).status == "converged"


def test_a_flow_keeps_its_last_state_even_if_a_collection_drops_it():
    def states():
        yield State(np.zeros((2, 1)), 1.0)
        press_in_a_collection()
        yield State(np.zeros((2, 1)), 0.5, "converged")

    with interrupts.interruptible():
        assert follow(states(), False)[0].status == "interrupted"


def test_an_adapter_is_not_fitted_with_half_a_flow(monkeypatch):
    def states(source, *_):
        yield State(source, 1.0, None, ())
        press()

    monkeypatch.setattr("driftwell.particles.transport._states", states)
    source, target = np.random.default_rng(0).standard_normal((2, 200, 2))
    target[:, 1] = target[:, 0] ** 2 + 0.1 * target[:, 1] + 9
    with pytest.raises(KeyboardInterrupt):
        dw.FlowAdapter().fit(source, X_target=target)
