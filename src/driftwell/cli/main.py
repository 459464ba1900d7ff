"""Starts the command line. It imports little, so that Ctrl-C is handled from the first moment."""

import atexit
import gc
import io
import os
import sys
import warnings
from contextlib import suppress

from driftwell.core.errors import AccuracyWarning, SolveError
from driftwell.core.interrupts import interruptible

# Shells and Typer give this exit status to Ctrl-C.
INTERRUPTED = 130
OBJECTS_BETWEEN_COLLECTIONS = 200_000


def main() -> None:
    """Runs a command. A failure gives one line on standard error, and exit status 1."""
    # XLA logs a false alarm about the processor for each program that it loads from the cache.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Imports and traces make millions of objects that last, which collections would only revisit.
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    warnings.simplefilter("ignore")
    warnings.simplefilter("always", AccuracyWarning)
    warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
    try:
        with interruptible():
            from driftwell.cli.commands import app

            app()
    except KeyboardInterrupt:
        _stop_now()
    except SystemExit as end:
        if end.code == INTERRUPTED:
            _stop_now()
        raise
    except (ValueError, OSError, SolveError) as error:
        sys.exit(f"error: {' '.join(str(error).split())}")


def _stop_now() -> None:
    """Skips Python's own exit, which would wait for XLA's compiler thread and then crash."""
    with suppress(OSError):
        sys.stdout.flush()
    os._exit(INTERRUPTED)
