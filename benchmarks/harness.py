"""Every job gets a fresh process, so that its first call is cold and its peak memory its own."""

import multiprocessing
import os
import resource
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measured, function, *arguments).result()


def timed(function, *arguments, **options):
    began = time.perf_counter()
    result = function(*arguments, **options)
    return result, time.perf_counter() - began


def _measured(function, *arguments):
    warnings.simplefilter("ignore")
    # Code that an earlier job compiled would make this one warm.
    with tempfile.TemporaryDirectory() as os.environ["XDG_CACHE_HOME"]:
        figures = {name: float(value) for name, value in function(*arguments).items()}
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    peak = max(usage.ru_maxrss for usage in usages)
    return figures | {"peak_mib": peak / (2**20 if sys.platform == "darwin" else 2**10)}
