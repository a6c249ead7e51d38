"""Runs a call's prompts on the engine: a batch, a stream, or a prompt for its logits."""

from collections import deque
from collections.abc import Generator
from ctypes import c_void_p
from typing import TYPE_CHECKING

from ._engine import Engine
from ._native import lib, logger
from ._progress import ProgressBar
from ._prompts import Batch, Fields, Prompt, read_prompt
from ._request import Request
from ._scope import Scope
from .errors import ArgumentError, ClosedError, Error
from .replies import Chunk, Reply, Usage

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

# Sequences submitted for each that runs, so that the batch stays full behind a long reply.
QUEUE_DEPTH = 16

Failure = Error | TypeError


class Submitter(Scope):
    """Closing it cancels all of its requests."""

    def __init__(self, engine: Engine, is_chat: bool) -> None:
        super().__init__(engine)
        self.engine = engine
        self.is_chat = is_chat
        self.warnings: set[str] = set()
        self.compiled: tuple[bytes, Scope, c_void_p] | None = None

    def constraint(self, fields: bytes) -> c_void_p | None:
        """Prompts in a row share one, and with it the masks that it has worked out."""
        if not fields:
            return None
        if not self.compiled or self.compiled[0] != fields:
            if self.compiled:
                self.compiled[1].close()
                self.compiled = None
            scope = Scope(self)
            functions = lib.glue_constraint_create, lib.infer_constraint_close
            try:
                self.compiled = fields, scope, scope.open_quietly(*functions, fields, len(fields))
            except Error:
                scope.close()
                raise
        return self.compiled[2]

    def submit(self, item: object, fields: Fields) -> list[Request]:
        """Starts each of a prompt's `n` sequences."""
        engine = self.engine
        prompt = read_prompt(item, fields, self.is_chat)
        engine.check_can_encode(prompt.key)
        text = prompt.json(engine.seeds)
        constraint = self.constraint(prompt.fields.constraint)
        requests: list[Request] = []
        count, warning = 1, None
        try:
            while len(requests) < count:
                requests.append(request := Request(self, prompt, engine.spell))
                # Under this scope's `run`, which keeps the constraint open.
                arguments = engine.source, text, constraint, len(requests) - 1
                count, warning = self.run(request.submit, *arguments)
        except Error:
            close_all(requests)
            raise
        if warning and warning not in self.warnings:
            self.warnings.add(warning)
            logger.warning("%s", warning)
        return requests


def close_all(requests: list[Request]) -> None:
    for request in requests:
        request.close()


def collect(requests: list[Request]) -> Reply:
    try:
        for request in requests:
            request.wait(whole=True)
        first, *rest = requests
        others = tuple(each.run(each.output, index) for index, each in enumerate(rest, 1))
        reply = first.run(first.reply, others)
    except Error:
        close_all(requests)
        raise
    close_all(requests)
    return reply


class BatchRun:
    """Keeps a bounded number of sequences queued, and gives the replies in order."""

    def __init__(self, engine: Engine, batch: Batch, *, raise_errors: bool, in_order: bool) -> None:
        self.engine = engine
        self.batch = batch
        self.raise_errors = raise_errors
        self.in_order = in_order  # a refused prompt raises only after the replies before it
        self.queue: deque[list[Request] | Failure] = deque()
        self.queued = self.done = 0

    def replies(self, progress: bool | None) -> Generator[Reply, None, None]:
        batch, limit = self.batch, QUEUE_DEPTH * self.engine.max_sequences
        submitter = Submitter(self.engine, batch.is_chat)
        bar = ProgressBar(False if batch.is_single else progress, total=batch.total, unit="prompt")
        try:
            for item, fields in batch:
                self.enqueue(submitter, item, fields)
                while self.queued >= limit:
                    yield self.dequeue(bar)
            while self.queue:
                yield self.dequeue(bar)
        finally:
            submitter.close()
            bar.close()

    def enqueue(self, submitter: Submitter, item: object, fields: Fields) -> None:
        try:
            self.queue.append(requests := submitter.submit(item, fields))
            self.queued += len(requests)
        except (Error, TypeError) as failure:
            self.place(failure, self.done + len(self.queue))
            if self.raise_errors and not self.in_order:
                raise
            self.queue.append(failure)
            self.queued += 1

    def dequeue(self, bar: ProgressBar) -> Reply:
        oldest = self.queue.popleft()
        self.queued -= len(oldest) if isinstance(oldest, list) else 1
        try:
            outcome = collect(oldest) if isinstance(oldest, list) else oldest
        except Error as failure:
            self.place(failure, self.done)
            outcome = failure
        self.done += 1
        bar.show(self.done, self.batch.total)
        if isinstance(outcome, Reply):
            return outcome
        if self.raise_errors:
            raise outcome
        error = outcome.with_traceback(None)
        return Reply(text="", tokens=[], finish_reason="error", usage=Usage(0, 0, 0), error=error)

    def place(self, failure: Failure, index: int) -> None:
        """Says which prompt failed. A failure of the engine ends the batch instead."""
        if isinstance(failure, ClosedError):
            raise failure
        self.engine.check_health()
        if not self.batch.is_single:
            failure.args = (f"prompt {index}: {failure}",)


def stream(engine: Engine, batch: Batch) -> Generator[Chunk, None, None]:
    submitter = Submitter(engine, batch.is_chat)
    try:
        request, *others = submitter.submit(*next(iter(batch)))
        if others:
            raise ArgumentError("a stream has one output, so n must be 1")
        while True:
            request.wait(whole=False)
            chunk = request.run(request.chunk)
            if chunk.finish_reason:
                break
            yield chunk
    finally:
        submitter.close()
    yield chunk


def logits(engine: Engine, tokens: list[int]) -> "NDArray[np.float32]":
    import numpy as np  # slow to import

    if len(tokens) > engine.max_context:  # before so many rows are allocated
        raise ArgumentError(
            f"the prompt has {len(tokens)} tokens, and the context holds {engine.max_context}"
        )
    rows = np.empty((len(tokens), engine.vocab_size), np.float32)
    prompt = Prompt("tokens", tokens, Fields({"max_tokens": 0}))
    request = Request(engine, prompt, engine.spell)
    try:
        request.borrowed.append(rows)
        request.submit(engine.source, prompt.json(), None, 0, rows.ctypes.data)
        request.wait(whole=True)
    finally:
        request.close()
    return rows
