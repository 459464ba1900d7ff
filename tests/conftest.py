"""Makes compilation cheaper, since it takes most of the quick tests' time."""

import gc
import os
import tempfile
from collections.abc import Iterator

import pytest

from driftwell.cli.main import OBJECTS_BETWEEN_COLLECTIONS


def pytest_configure(config: pytest.Config) -> None:
    """Workers, and the processes that tests start, inherit these settings."""
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    if hasattr(config, "workerinput"):
        return
    shared = tempfile.TemporaryDirectory()
    config.add_cleanup(shared.cleanup)
    os.environ["XDG_CACHE_HOME"] = os.environ["JAX_COMPILATION_CACHE_DIR"] = shared.name
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.3"


@pytest.fixture(scope="module")
def without_grid() -> Iterator[None]:
    """Makes the default a trained method, which small problems test most quickly."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("driftwell.solving.choice._suits_a_grid", lambda *_: False)
        yield
