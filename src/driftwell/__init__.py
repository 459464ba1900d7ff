"""driftwell moves probability mass along velocity fields.

Names load on first use, so that the command line starts without JAX.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from driftwell._public import *  # noqa: F403

__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    # `from driftwell import cli` asks here first, and must not load JAX.
    if name == "__all__" or not (name.startswith("_") or name == "cli"):
        public = import_module("driftwell._public")
        if name == "__all__" or name in public.__all__:
            return getattr(public, name)
    raise AttributeError(f"module 'driftwell' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __getattr__("__all__")
