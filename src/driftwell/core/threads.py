"""Spreads work on the host over its cores."""

import operator
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from contextvars import copy_context
from functools import cache, partial
from typing import Any

import jax
from threadpoolctl import ThreadpoolController

from driftwell.core.arrays import precise

# Each thread holds a block in memory.
MOST_THREADS = 8


def serial_blas() -> AbstractContextManager[object]:
    """Limits BLAS to one thread, since its idle threads spin on cores that other work needs."""
    return ThreadpoolController().limit(limits=1, user_api="blas")


def side_by_side[Block, Result](
    function: Callable[[Block], Result], blocks: Sequence[Block]
) -> list[Result]:
    """Maps `function` over the blocks, on as many threads as BLAS is allowed."""
    allowed = min((library.num_threads for library in _blas().lib_controllers), default=1)
    if (threads := min(allowed, len(blocks), MOST_THREADS)) < 2:
        return list(map(function, blocks))
    # The context holds NumPy's error state.
    jobs = [partial(copy_context().run, function, block) for block in blocks]
    with _blas().limit(limits=1), ThreadPoolExecutor(threads) as pool:
        return list(pool.map(operator.call, jobs))


def core_count() -> int:
    return min(os.process_cpu_count() or 1, MOST_THREADS)


@contextmanager
def compiled_code_threads() -> Iterator[Executor]:
    """Yields one thread a core, for compiled calls that are too small for XLA to spread out."""
    pool = _PreciseThreads(core_count())
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


class _PreciseThreads(ThreadPoolExecutor):
    """Runs each job as a `precise` block, since JAX's settings hold in one thread alone."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        device = jax.default_device.value

        @precise()
        def job() -> Any:
            with jax.default_device(device):
                return function(*args, **kwargs)

        return super().submit(copy_context().run, job)


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
