"""Two CPU devices, and two processes on loopback, against one device."""

import inspect
import json
import os
import socket
import subprocess
import sys

import numpy as np
import pytest

import driftwell as dw

# Code for two devices is used once, so it is not worth optimising.
FLAGS = f"{os.environ.get('XLA_FLAGS', '')} --xla_backend_optimization_level=0"
QUICK_CPU = {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": FLAGS}
JOB = """
import json, sys
import jax
layout, rank, port = sys.argv[1], int(sys.argv[2]), sys.argv[3]
if layout == "devices":
    jax.config.update("jax_num_cpu_devices", 2)
if layout == "hosts":
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address, 2, rank, local_device_ids=[0], coordinator_bind_address=address
    )
assert jax.device_count() == 2
import numpy as np, driftwell as dw
"""


def figures(devices):
    """The equation is the README's, so that on one device other tests share its compiled code."""
    on = {"progress": False, "devices": devices}
    problem = dw.FokkerPlanck(lambda t, x: x - x**3, 1.0, dw.Gaussian(0.3, 0.25), 0.3)
    solution = dw.solve(problem, max_time=600, **on)
    assert solution.steps > 0
    x = np.linspace(-1, 1, 10).reshape(5, 2)
    draws = dw.sample(lambda x: -((x - 2) ** 2).sum() / 2, np.zeros(2), **on).draws
    source, target = np.random.default_rng(0).standard_normal((2, 301, 2))
    flow = dw.transport(source, target + 2, method=dw.LocalLinear(), **on)
    found = solution.log_density(0.3, x[:, :1]), np.r_[draws.mean(0), draws.std(0)], flow(x)
    return [values.tolist() for values in found]


def run(layout, processes):
    script = f"{JOB}{inspect.getsource(figures)}print(json.dumps(figures('all')))"
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    jobs = [
        subprocess.Popen(
            [sys.executable, "-c", script, layout, str(rank), port],
            stdout=subprocess.PIPE,
            env=environment | QUICK_CPU | {"GLOO_SOCKET_IFNAME": "lo"},
        )
        for rank in range(processes)
    ]
    try:
        return [json.loads(job.communicate(timeout=400)[0].splitlines()[-1]) for job in jobs]
    finally:
        for job in jobs:
            job.kill()


@pytest.fixture(scope="module")
def single():
    return figures(None)


@pytest.mark.slow
@pytest.mark.parametrize(("layout", "processes"), [("devices", 1), ("hosts", 2)])
def test_a_split_run_agrees_with_one_device(single, layout, processes):
    results = run(layout, processes)
    assert all(result == results[0] for result in results)
    # Sums in another order round differently, and training amplifies that up to its own error.
    for split, whole, tolerance in zip(results[0], single, (0.02, 1e-6, 1e-6), strict=True):
        np.testing.assert_allclose(split, whole, atol=tolerance)


ON_A_MESH = """
import jax, jax.numpy as jnp, numpy as np
jax.config.update("jax_num_cpu_devices", 2)
import driftwell as dw
mesh = jax.make_mesh((2,), ("data",), axis_types=(jax.sharding.AxisType.Explicit,))
y = jax.device_put(jnp.arange(8.0), jax.NamedSharding(mesh, jax.P("data")))
def log_density(x):  # softplus(u) - softplus(-u) is u, and has a rule for its derivative
    return -((jax.nn.softplus(y - x) - jax.nn.softplus(x - y)) ** 2).sum() / 2
means = [dw.sample(log_density, 0.0).draws.mean()]
with jax.set_mesh(mesh):
    means.append(dw.sample(log_density, 0.0, devices=mesh).draws.mean())
    problem = dw.FokkerPlanck(lambda t, x: y.mean() - x, 1.0, dw.Gaussian(3.5, 0.5), 1.0)
    means.append(dw.solve(problem, devices=mesh).expectation(lambda x: x[0], 1.0))
    assert jax.sharding.get_mesh() == mesh
np.testing.assert_allclose(means, 3.5, atol=0.02)
"""


def test_the_users_own_mesh_and_data_that_are_sharded_on_it():
    environment = os.environ | QUICK_CPU
    subprocess.run([sys.executable, "-c", ON_A_MESH], env=environment, check=True, timeout=400)


def test_devices_are_checked():
    with pytest.raises(ValueError, match="devices must be"):
        dw.transport([1, 2], [3, 4], devices=2)
