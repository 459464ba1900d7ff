"""No output replaces a file of the user's, and a kill leaves no litter for long."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

import driftwell as dw
from driftwell.cli import results
from driftwell.cli.demos import run_demo
from driftwell.cli.main import main
from driftwell.cli.problems.problem_file import Job
from driftwell.core import files
from driftwell.gallery.catalogue import DEMOS
from driftwell.gallery.demo_result import DemoResult as Showing

STORED = Path(__file__).parent / "stored"
PROBLEM = dw.FokkerPlanck(lambda t, x: -x, 1.0, dw.Gaussian(2.0, 1.0), 1.0)
JOB = Job("", "", ["x"], PROBLEM, {"method": dw.NeuralODE()}, np.array([1.0]), 3, True, None)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def first_results(tmp_path_factory):
    results.solve_into(folder := tmp_path_factory.mktemp("out"), JOB)
    return folder


@pytest.fixture
def out(first_results, tmp_path, monkeypatch):
    """A copy of a folder of results. Later runs into it skip the solver and the pictures."""
    solution = dw.load(first_results / "solution.safetensors")
    monkeypatch.setattr(results, "solve", lambda *_, **__: solution)
    monkeypatch.setattr("driftwell.report.page.render_page", lambda *_: os.urandom(9).hex())
    return shutil.copytree(first_results, tmp_path / "out")


@pytest.mark.parametrize("name", results.FILES)
def test_the_users_file_among_earlier_results_is_kept(out, name):
    (out / name).write_text("mine")
    before = contents(out)
    with pytest.raises(ValueError, match=f"{name} exists.*--force"):
        results.solve_into(out, JOB)
    assert contents(out) == before
    results.solve_into(out, JOB, force=True)
    assert (out / name).read_bytes() != b"mine"


def test_a_result_that_was_edited_is_kept(out):
    (out / "moments.csv").write_text((out / "moments.csv").read_text().replace("mean_x", "mean_y"))
    with pytest.raises(ValueError, match=r"moments\.csv exists"):
        results.solve_into(out, JOB)


def test_a_file_that_appears_during_the_solve_is_kept_and_so_is_the_progress(tmp_path, monkeypatch):
    def solve(*arguments, **settings):
        (tmp_path / "samples.csv").write_text("mine")
        return dw.solve(*arguments, **settings)

    monkeypatch.setattr(results, "solve", solve)
    with pytest.raises(ValueError, match=r"samples\.csv exists"):
        results.solve_into(tmp_path, JOB)
    checkpoint, own = sorted(tmp_path.iterdir())
    assert (dw.load(checkpoint).t1, own.read_text()) == (1, "mine")


@pytest.mark.parametrize("replaced", range(4))
def test_earlier_results_are_replaced_wherever_the_last_run_died(out, monkeypatch, replaced):
    replace, done = Path.replace, []

    def die(scratch, target):
        if target.name in results.FILES:
            if len(done) == replaced:
                raise SystemExit
            done.append(target)
        replace(scratch, target)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Path, "replace", die)
        results.solve_into(out, JOB)
    before = contents(out)
    results.solve_into(out, JOB)
    assert contents(out).keys() == set(results.FILES)
    assert contents(out)["report.html"] != before["report.html"]


def test_a_demo_replaces_its_own_picture_only(tmp_path, monkeypatch):
    demo = DEMOS["ou"]._replace(show=lambda **_: Showing([], Figure((1, 1))))
    monkeypatch.setitem(DEMOS, "ou", demo)
    for _ in range(2):
        run_demo("ou", tmp_path, False, {})
    (tmp_path / "demo-ou.png").write_text("mine")
    with pytest.raises(ValueError, match="--force"):
        run_demo("ou", tmp_path, False, {})
    run_demo("ou", tmp_path, False, {}, force=True)
    assert b"PNG" in (tmp_path / "demo-ou.png").read_bytes()


@pytest.mark.parametrize("kind", ["solution", "transport"])
def test_save_replaces_a_stored_or_empty_file_only(tmp_path, kind):
    result, path = dw.load(STORED / f"{kind}-1.safetensors"), tmp_path / "file"
    path.touch()
    result.save(path)
    result.save(path)
    weights_of_a_network = (2).to_bytes(8, "little") + b"{}"
    for content in (b"x,y\n1,2\n", weights_of_a_network):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="is not a driftwell file"):
            result.save(path)
        assert contents(tmp_path) == {"file": content}


def test_a_checkpoint_takes_an_empty_file_and_no_other(tmp_path):
    path = tmp_path / "file"
    for content in (b"x,y\n1,2\n", (STORED / "solution-1.safetensors").read_bytes()):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="choose another path"):
            dw.solve(PROBLEM, checkpoint=path)
        assert path.read_bytes() == content
    path.write_bytes(b"")
    dw.solve(PROBLEM, checkpoint=path, progress=False)
    assert dw.load(path).t1 == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("sample m.py --data data.nc -o data.nc", "is an input too"),
        ("sample m.py -o folder/../m.py", "is an input too"),
        ("solve folder/report.html -o folder", "is an input too"),
        ("sample m.py -o draws.csv", "give it the ending .nc"),
    ],
)
def test_not_even_force_replaces_an_input_or_mislabels(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    Path("folder").mkdir()
    Path("m.py").write_text("init = [0.0]\ndef log_density(x): return -x[0] ** 2")
    Path("data.nc").write_text("{}")
    Path("folder/report.html").write_text("t1 = 1")
    monkeypatch.setattr(os, "environ", os.environ | {"XDG_CACHE_HOME": str(tmp_path)})
    monkeypatch.setattr(sys, "argv", ["driftwell", *arguments.split(), "--force"])
    with pytest.raises(SystemExit, match=message):
        main()


def test_a_failed_write_keeps_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(KeyboardInterrupt), files.replacing(tmp_path / "file") as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert contents(tmp_path) == {"file": b"old"}


def write(path):
    with files.replacing(path) as scratch:
        scratch.write_text("new")


def test_the_next_write_clears_what_a_killed_one_left_and_nothing_else(tmp_path):
    script = """
import sys
from driftwell.core.files import replacing
with replacing("a.csv") as a, replacing("b.html") as b:
    a.write_text("half"), b.write_text("half"), print(flush=True), sys.stdin.read()
"""
    (tmp_path / ".a-20240124.csv").write_text("mine")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, **pipes) as writer:
        writer.stdout.readline()
        write(tmp_path / "c")
        assert list(contents(tmp_path).values()).count(b"half") == 2
        writer.kill()
        writer.wait()
    write(tmp_path / "c")
    assert contents(tmp_path) == {".a-20240124.csv": b"mine", "c": b"new"}


def test_many_writes_may_be_pending_at_once(tmp_path):
    with ExitStack() as pending, ThreadPoolExecutor(4) as pool:
        pending.enter_context(files.replacing(tmp_path / ("long" * 63))).write_text("new")
        list(pool.map(write, [tmp_path / "shared"] * 20))
    assert contents(tmp_path) == {"long" * 63: b"new", "shared": b"new"}


@pytest.mark.skipif(sys.platform != "linux", reason="sets the cache folder as on Linux")
def test_the_compile_cache_stays_within_its_limit(tmp_path):
    script = """
from driftwell.cli import compile_cache
compile_cache.LARGEST_CACHE = 20_000
compile_cache.use_compile_cache()
import jax, numpy as np
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
for size in range(1, 30):
    jax.jit(jax.numpy.sin)(np.zeros(size))
"""
    (cache := tmp_path / "driftwell").mkdir()
    (cache / "from-before-the-limit-cache").write_bytes(bytes(200_000))
    environment = {name: value for name, value in os.environ.items() if "JAX_COMP" not in name}
    environment["XDG_CACHE_HOME"] = str(tmp_path)
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
    assert 10_000 < sum(path.stat().st_size for path in cache.glob("*-cache")) <= 20_000


def test_a_replaced_file_keeps_its_permissions(tmp_path):
    (path := tmp_path / "patients.csv").touch(0o600)
    before = path.stat().st_mode
    with files.replacing(path) as scratch:
        scratch.write_text("new")
    assert (path.stat().st_mode, path.read_text()) == (before, "new")
