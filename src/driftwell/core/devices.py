"""Runs row-wise work in NumPy, on an accelerator, or split over a mesh of devices."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from driftwell.core.arrays import Array, concatenate, precise, slices, take, to_host
from driftwell.core.threads import side_by_side

# A block of this many pairs of points fits a CPU's cache, or fills an accelerator.
HOST_PAIRS, DEVICE_PAIRS = 2**18, 2**25
# The host is done with fewer pairs before an accelerator has compiled the code.
LEAST_PAIRS_FOR_DEVICE = 2**24

Devices = str | Sequence[jax.Device] | Mesh | None
_MESH: ContextVar[Mesh | None] = ContextVar("mesh", default=None)


@contextmanager
def on_devices(devices: Devices) -> Iterator[None]:
    """Splits the row-wise work inside the block over these devices. None changes nothing."""
    if devices is None:
        yield
        return
    if isinstance(devices, Mesh):
        devices = devices.devices.ravel().tolist()
    elif isinstance(devices, str) and devices == "all":
        devices = jax.devices()
    if not (isinstance(devices, list | tuple) and devices) or not all(
        isinstance(device, jax.Device) for device in devices
    ):
        raise ValueError(f"devices must be 'all', JAX devices or a Mesh, found {devices!r:.80}")
    token = _MESH.set(Mesh(np.array(devices), ("rows",)))
    try:
        yield
    finally:
        _MESH.reset(token)


def current_mesh() -> Mesh | None:
    return _MESH.get()


def agreed_seconds() -> float:
    """Reads the first host's clock on all hosts of the mesh, so that they decide alike."""
    now, mesh = time.perf_counter(), current_mesh()
    if mesh is None or not mesh.is_multi_process:
        return now
    with precise():
        return float(multihost_utils.broadcast_one_to_all(np.float64(now)))


def placed[Tree](tree: Tree, axis: int | None = None) -> Tree:
    """Puts arrays that every host holds on the mesh, split along `axis` or else replicated."""
    mesh = current_mesh()
    if mesh is None:
        return jax.device_put(tree)
    layout = NamedSharding(mesh, PartitionSpec(*([] if axis is None else [None] * axis + ["rows"])))

    def place(leaf: Array) -> Array:
        leaf = np.asarray(leaf)
        return jax.make_array_from_callback(leaf.shape, layout, lambda index: leaf[index])

    return jax.tree.map(place, tree)


def whole[Tree](tree: Tree, mesh: Mesh | None) -> Tree:
    """Gathers a result onto every device inside compiled code, so that every host can read it."""
    if mesh is None:
        return tree
    return jax.lax.with_sharding_constraint(tree, NamedSharding(mesh, PartitionSpec()))


def in_blocks[Tree](function: Callable[[Any], Tree], rows: Any, size: int) -> Tree:
    """Applies a row-wise function to blocks of one size, so that it is compiled once."""
    n = len(jax.tree.leaves(rows)[0])
    blocks = [take(rows, block) for block in slices(n, size)]
    if n % size:
        blocks[-1] = take(blocks[-1], np.arange(size) % (n % size))
    results = [function(block) for block in blocks]
    return take(concatenate(to_host(results)), slice(n))


class OnDevices:
    """Compiles a row-wise JAX function of (rows, *shared), and splits its rows over any mesh."""

    def __init__(self, function: Callable[..., Any]) -> None:
        def gathered(mesh: Mesh | None, *arguments: Any) -> Any:
            return whole(function(*arguments), mesh)

        self._compiled = jax.jit(gathered, static_argnames=("mesh",))

    @precise()
    def __call__(self, rows: Any, *shared: Any, size: int) -> Any:
        mesh, shared = current_mesh(), placed(shared)
        if mesh is None:
            return in_blocks(lambda block: self._compiled(None, block, *shared), rows, size)
        size += -size % mesh.size
        return in_blocks(lambda block: self._compiled(mesh, placed(block, 0), *shared), rows, size)


_on_devices = cache(OnDevices)


def leaves_host(pairs: int) -> bool:
    """Tells whether work on so many pairs of points goes to an accelerator or a mesh."""
    accelerated = pairs >= LEAST_PAIRS_FOR_DEVICE and jax.default_backend() != "cpu"
    return accelerated or current_mesh() is not None


def pairwise[Tree](function: Callable[..., Tree], rows: Any, *shared: Any, partners: int) -> Tree:
    """Computes `function(rows, *shared)` in bounded memory, where a row meets `partners` points.

    The function must run on NumPy and JAX arrays alike.
    """
    leaves = jax.tree.leaves((rows, shared))
    if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
        return function(rows, *shared)
    n = len(leaves[0])
    if leaves_host(n * partners):
        return _on_devices(function)(rows, *shared, size=min(n, DEVICE_PAIRS // partners + 1))
    blocks = [take(rows, block) for block in slices(n, max(HOST_PAIRS // partners, 64))]
    return concatenate(side_by_side(lambda block: function(block, *shared), blocks))
