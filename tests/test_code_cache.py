"""Compiled code is found again by a later process, and never mistaken for other code."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import driftwell as dw
from driftwell.core import code_cache
from driftwell.core.arrays import precise
from driftwell.core.compiled import Compiled
from driftwell.matching.networks.gated import GatedNetwork

X = np.array([[0.5], [2.0]])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda _: tmp_path)
    with precise():
        yield tmp_path / "solvers"


def in_new_process(equation, x=X):
    """Returns the drift from a `Compiled` that remembers nothing, and whether it was traced."""
    traces = []

    def drift(equation, x):
        traces.append(x)
        return equation.drift(0.0, x)

    return np.asarray(Compiled(drift)(equation, x)), bool(traces)


def equation(drift, kind=dw.FokkerPlanck, **options):
    return kind(drift, 1.0, dw.Gaussian(0.0, 0.01), 1.0, **options)


def test_other_numbers_find_the_stored_code_and_other_formulas_do_not():
    cases = [
        (lambda t, x: -2.0 * x, -2 * X, True),
        (lambda t, x: -3.0 * x, -3 * X, False),
        (lambda t, x: -3.0 * jnp.sin(x), -3 * np.sin(X), True),
        (lambda t, x: x**3, X**3, True),
        (lambda t, x: x**5, X**5, True),
    ]
    for drift, expected, is_new in cases:
        found, was_traced = in_new_process(equation(drift))
        np.testing.assert_allclose(found, expected, rtol=1e-14)
        assert was_traced == is_new


def test_a_domain_and_a_shape_have_their_own_code():
    for high in (1.5, 1.25):
        found, _ = in_new_process(equation(lambda t, x: x, domain=dw.Periodic(-high, high)))
        np.testing.assert_allclose(found, [[0.5], [2 - 2 * high]])
    assert in_new_process(equation(lambda t, x: x), X[:1])[0].shape == (1, 1)


def test_a_class_of_the_users_is_not_stored_since_its_code_may_change(folder):
    class Own(dw.FokkerPlanck):
        pass

    assert in_new_process(equation(lambda t, x: -x, Own))[1]
    assert not folder.exists()


def test_a_network_comes_back_whole_and_is_taken_again_without_a_reload(monkeypatch):
    def doubled(network):
        return jax.tree.map(lambda leaf: 2 * leaf, network)

    network = GatedNetwork.untrained(np.random.default_rng(0), 2, 4, 4)
    Compiled(doubled)(network)
    once = (later := Compiled(doubled))(network)
    monkeypatch.setattr(code_cache, "read", None)
    np.testing.assert_array_equal(later(once).inner, 4 * network.inner)


def test_a_damaged_file_is_replaced(folder):
    problem = equation(lambda t, x: -x)
    in_new_process(problem)
    (path,) = folder.iterdir()
    path.write_bytes(path.read_bytes()[:-100])
    assert [in_new_process(problem)[1] for _ in range(2)] == [True, False]


def test_a_folder_that_cannot_be_made_costs_only_time(folder):
    folder.write_text("a file")
    np.testing.assert_array_equal(in_new_process(equation(lambda t, x: -x))[0], -X)


def test_the_oldest_code_makes_room(folder, monkeypatch):
    first, second = equation(lambda t, x: x**3), equation(lambda t, x: x**5)
    in_new_process(first)
    monkeypatch.setattr(code_cache, "LARGEST_CACHE", 1.5 * next(folder.iterdir()).stat().st_size)
    in_new_process(second)
    assert [in_new_process(each)[1] for each in (second, first)] == [False, True]


def test_jaxs_own_switch_turns_it_off(folder):
    jax.config.update("jax_enable_compilation_cache", False)
    try:
        in_new_process(equation(lambda t, x: -x))
    finally:
        jax.config.update("jax_enable_compilation_cache", True)
    assert not folder.exists()


def test_code_is_stored_whole_when_jaxs_own_cache_holds_it_too(tmp_path):
    script = """
import jax.numpy as jnp, numpy as np
from driftwell.core.compiled import Compiled
print(Compiled(lambda x: jnp.sin(x) * jnp.arange(2))(np.zeros(2, np.float32) + np.pi / 2)[1])
"""
    environment = os.environ | {
        "XDG_CACHE_HOME": str(tmp_path),
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "jax"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    # Another count of cores misses our cache and hits JAX's. The third run loads what it stored.
    for cores in "122":
        line, own = [sys.executable, "-c", script], {"PYTHON_CPU_COUNT": cores}
        assert float(subprocess.check_output(line, env=environment | own)) == pytest.approx(1)


def test_nothing_is_stored_once_the_source_has_changed_under_a_process(folder, monkeypatch):
    monkeypatch.setattr(code_cache, "IMPORTED_AT", 0.0)
    in_new_process(equation(lambda t, x: -x))
    assert not folder.exists()


def test_it_runs_without_jit():
    with jax.disable_jit():
        np.testing.assert_array_equal(in_new_process(equation(lambda t, x: -x))[0], -X)
