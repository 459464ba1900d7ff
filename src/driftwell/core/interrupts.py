"""Makes sure that Ctrl-C is never lost, and can take it as a request to finish early.

Python raises KeyboardInterrupt in whatever code happens to run. A garbage collector's callback
(JAX has one) drops it, and other code may turn it into another error. So it is raised
again and again, until it has left the block that listens for it.
"""

import _thread
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib.machinery import ExtensionFileLoader
from types import FrameType

# This is soon enough to feel immediate.
SECONDS_BETWEEN_REPEATS = 0.05


def interruptible(exclusive: bool = False, at_once: bool = False) -> AbstractContextManager[None]:
    """Returns a block that any Ctrl-C within it leaves, as KeyboardInterrupt.

    An inner block takes the Ctrl-C for itself, so that its caller can return what was reached.
    With `exclusive`, inner blocks get none. With `at_once`, they take none as a mere request.
    """
    return _Listener(None, exclusive, at_once)


def first_interrupt_calls(request: Callable[[], None]) -> AbstractContextManager[None]:
    """Acts as `interruptible`, except that the first Ctrl-C only calls `request`."""
    return _Listener(request, exclusive=False, at_once=False)


def raise_if_interrupted() -> None:
    """Raises a Ctrl-C that was just dropped, ahead of a step that must not follow one."""
    listener = signal.getsignal(signal.SIGINT)
    is_pressed = isinstance(listener, _Listener) and listener.is_pressed
    if is_pressed and _in_main_thread() and not _is_unwinding():
        raise KeyboardInterrupt


class _Listener:
    """Handles SIGINT for one block. A handler of the user's own stays in place."""

    def __init__(self, request: Callable[[], None] | None, exclusive: bool, at_once: bool) -> None:
        self._request, self._exclusive, self._at_once = request, exclusive, at_once
        self.is_pressed = self._is_repeat = self._listens = False
        self._closed = threading.Event()
        self._repeater = threading.Thread(target=self._repeat, daemon=True)

    def __enter__(self) -> None:
        raise_if_interrupted()
        outer = self._outer = signal.getsignal(signal.SIGINT)
        gives_way = outer is signal.default_int_handler
        if isinstance(outer, _Listener):
            gives_way, self._at_once = not outer._exclusive, self._at_once or outer._at_once
        self._listens = gives_way and _in_main_thread()
        if self._listens:
            self._outer_hook, sys.unraisablehook = sys.unraisablehook, self._report_dropped
            signal.signal(signal.SIGINT, self)

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if not self._listens:
            return
        self._listens = False
        self._closed.set()
        if self._repeater.is_alive():
            self._repeater.join()
        sys.unraisablehook = self._outer_hook
        signal.signal(signal.SIGINT, self._outer)
        if self.is_pressed and not isinstance(error, KeyboardInterrupt):
            raise KeyboardInterrupt

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if (request := self._request) and not self._at_once:
            self._request = None
            request()
            return
        is_repeat, self._is_repeat = self._is_repeat, False
        was_pressed, self.is_pressed = self.is_pressed, True
        if self._listens and not was_pressed:
            self._repeater.start()
        if self._listens and not _must_wait(frame) and not (is_repeat and _is_unwinding()):
            raise KeyboardInterrupt

    def _repeat(self) -> None:
        while not self._closed.wait(SECONDS_BETWEEN_REPEATS):
            self._is_repeat = signal.getsignal(signal.SIGINT) is self
            if self._is_repeat:
                _thread.interrupt_main()

    def _report_dropped(self, dropped: sys.UnraisableHookArgs) -> None:
        if not isinstance(dropped.exc_value, KeyboardInterrupt):
            self._outer_hook(dropped)


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _must_wait(frame: FrameType | None) -> bool:
    """Tells whether an exception in this frame would do harm, so that a later repeat must serve.

    In this module it could leave a handler in place after its block. A compiled module that is
    being loaded would print it, or abort the process.
    """
    loading = ExtensionFileLoader.create_module.__code__, ExtensionFileLoader.exec_module.__code__
    return frame is not None and (
        frame.f_globals is globals()
        or any(caller.f_code in loading for caller, _ in traceback.walk_stack(frame))
    )


def _is_unwinding() -> bool:
    """Tells whether the code that runs now is cleaning up after a KeyboardInterrupt."""
    error = sys.exception()
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None
