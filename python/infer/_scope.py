"""Who closes C's handles, and when.

A close can come from any thread, from a signal handler or from the garbage collector, and
KeyboardInterrupt can come between any two steps. So closing only marks a scope. Its handles are
released by whoever then finds no call running in it, and doing that twice is harmless.
"""

import contextlib
import os
import queue
import threading
import time
from collections.abc import Callable
from ctypes import byref, c_void_p
from typing import Any, TypeVar

from ._native import CLOSED, call, lib
from .errors import ClosedError

T = TypeVar("T")
POLL_SECONDS = 0.05  # the longest that a wait goes without seeing Ctrl-C


class Scope:
    """Handles that are closed together, last first, and after those of the scopes inside it."""

    def __init__(self, parent: "Scope | None" = None) -> None:
        self.closed = False
        self.borrowed: list[object] = []  # Python's memory that the handles point into
        self._parent = parent
        self._process = os.getpid()
        self._handles: list[tuple[Any, c_void_p]] = []
        self._children: set[Scope] = set()
        self._calls: dict[object, int] = {}  # the thread of each that is running
        self._releasing = threading.RLock()
        if parent:
            parent.run(parent._children.add, self)
            if parent.closed:  # while it was being added
                self.closed = True

    def run(self, work: Callable[..., T], *arguments: object) -> T:
        """The handles of this scope, and of those around it, stay open while `work` runs."""
        if os.getpid() != self._process:
            raise ClosedError("an LLM does not survive a fork; make it in the process that uses it")
        if self.closed:
            raise ClosedError(CLOSED)
        token = object()
        try:
            self._calls[token] = threading.get_ident()
            if self.closed:
                raise ClosedError(CLOSED)
            return work(*arguments)
        finally:
            self._calls.pop(token, None)
            self._release_if_closed()

    def run_apart(self, work: Callable[..., T], *arguments: object) -> T:
        """The same, for work in which C calls Python.

        A KeyboardInterrupt in such a callback would be lost, so the main thread only waits.
        """
        if threading.current_thread() is not threading.main_thread():
            return self.run(work, *arguments)
        outcomes: queue.SimpleQueue[T | BaseException] = queue.SimpleQueue()

        def report() -> None:
            try:
                outcomes.put(self.run(work, *arguments))
            except BaseException as failure:
                outcomes.put(failure)

        threading.Thread(target=report, name="infer").start()
        while True:
            with contextlib.suppress(queue.Empty):
                outcome = outcomes.get(timeout=POLL_SECONDS)
                if isinstance(outcome, BaseException):
                    raise outcome
                return outcome

    def open(self, function: Any, close: Any, *arguments: object) -> c_void_p:
        """Calls a function that makes a handle, which the scope then owns. It may log."""
        return self.run_apart(self._open, function, close, *arguments)

    def open_quietly(self, function: Any, close: Any, *arguments: object) -> c_void_p:
        """The same, for a function that has no callbacks."""
        return self.run(self._open, function, close, *arguments)

    def close(self) -> None:
        if os.getpid() != self._process:
            return  # the engine's threads were not forked, and closing would wait for them
        scopes = self._stop()
        own = {threading.get_ident()}
        while any(set(scope._calls.copy().values()) - own for scope in scopes):
            time.sleep(0.001)
        self._release_if_closed()

    def cancel(self) -> None:
        """Makes the calls that are running in the scope end soon."""

    def _open(self, function: Any, close: Any, *arguments: object) -> c_void_p:
        handle = c_void_p()
        self._handles.append((close, handle))  # first, so that an interrupt cannot lose it
        call(function, *arguments, byref(handle))
        return handle

    def _stop(self) -> list["Scope"]:
        """Cancels all requests before any is closed, as closing one waits for the engine's step."""
        self.closed = True
        with self._releasing:
            self.cancel()
        return [self, *(inner for child in self._children.copy() for inner in child._stop())]

    def _release_if_closed(self) -> None:
        scope: Scope | None = self
        while scope and scope.closed:
            scope._release()
            scope = scope._parent

    def _release(self) -> None:
        self.closed = True
        if self._calls:
            return
        for child in self._children.copy():
            child._release()
        if self._children:
            return
        with self._releasing:
            for close, handle in reversed(self._handles):
                lib.glue_release(close, byref(handle))
        self.borrowed.clear()
        if self._parent:
            self._parent._children.discard(self)
