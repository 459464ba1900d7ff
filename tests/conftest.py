"""Makes compilation cheaper, since it takes most of the quick tests' time."""

import os
import tempfile
from importlib.metadata import version

import pytest


def pytest_configure(config: pytest.Config) -> None:
    """Workers, and the processes that tests start, inherit these settings."""
    if hasattr(config, "workerinput") or config.option.markexpr != "not slow":
        return
    shared = tempfile.TemporaryDirectory()
    config.add_cleanup(shared.cleanup)
    os.environ["JAX_COMPILATION_CACHE_DIR"] = shared.name
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.3"
    # XLA's older code generator takes half the time, and gives code that is a tenth slower.
    if version("jaxlib").startswith("0.10."):
        flags = os.environ.get("XLA_FLAGS", "")
        os.environ["XLA_FLAGS"] = f"{flags} --xla_cpu_use_fusion_emitters=false"
