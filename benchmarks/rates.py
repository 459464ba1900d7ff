"""The share of the device's float32 matrix-product rate that the two inner loops reach."""

import numpy as np

from benchmarks.harness import timed


def jobs(options):
    for n, dim in ((1_000, 10), (16_000, 50), (16_000, 200)):
        yield "kernel sums", f"{n:,} x {dim}", kernel_sums, n, dim
    for dim, paths in ((2, None), (30, None), (100, None), (100, 2_048)):
        yield "training step", f"{dim}-D, {paths or 'usual'} paths", training, dim, paths


def _least_seconds(call):
    import jax

    return min(timed(lambda: jax.block_until_ready(call()))[1] for _ in range(4))


def _figures(operations, seconds):
    import jax

    # On a CPU, BLAS reaches a higher rate than XLA does.
    xp, size = (np, 2_048) if jax.default_backend() == "cpu" else (jax.numpy, 8_192)
    square = xp.ones((size, size), np.float32)
    with jax.default_matmul_precision("highest"):
        peak = 2 * size**3 / _least_seconds(lambda: square @ square)
    return {
        "ms": 1e3 * seconds,
        "gflops": operations / seconds / 1e9,
        "share": operations / seconds / peak,
    }


def kernel_sums(n, dim):
    import driftwell as dw

    x = np.random.default_rng(0).standard_normal((n, dim))
    field = dw.velocity_field(x, lambda x: -x @ x / 2, method=dw.SVGD())
    return _figures(4 * n * n * (dim + 1), _least_seconds(lambda: field(x)))


def _products(jaxpr):
    """The operations in all matrix products, with each loop unrolled."""
    total = 0
    for step in jaxpr.eqns:
        if step.primitive.name == "dot_general":
            summed = [step.invars[0].aval.shape[a] for a in step.params["dimension_numbers"][0][0]]
            total += 2 * step.outvars[0].aval.size * int(np.prod(summed))
        inner = (value for value in step.params.values() if hasattr(value, "eqns"))
        total += step.params.get("length", 1) * sum(map(_products, inner))
    return total


def training(dim, paths):
    import jax

    import driftwell as dw
    from benchmarks.wells import Wells
    from driftwell.matching.training import steps as training

    class Measured(Exception):
        pass

    def measure(*arguments):
        operations = _products(jax.make_jaxpr(train.function)(*arguments))
        seconds = _least_seconds(lambda: train(*arguments))
        raise Measured(operations / training.CHUNK, seconds / training.CHUNK)

    train, training._train_chunk = training._train_chunk, measure
    try:
        dw.solve(Wells(dim).problem(), dw.NeuralODE(**{"paths": paths} if paths else {}))
    except Measured as found:
        return _figures(*found.args)
