"""The class that users start from."""

from __future__ import annotations

import weakref
from collections.abc import Generator, Iterable, Mapping, Sequence
from ctypes import byref, sizeof
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NoReturn, overload

from . import _runner
from ._engine import Engine
from ._native import lib
from ._prompts import Batch, Fields, as_list, read_prompt
from ._structs import infer_engine_stats
from ._values import known_keywords
from .plans import Plan, copied, read_plan
from .replies import Chunk, Reply
from .sampling_params import ChatOptions, GenerateOptions, SamplingParams, Template
from .settings import Settings, StrPath, read_settings

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray
    from typing_extensions import Self, Unpack

Prompt = str | Sequence[int] | Mapping[str, Any]
Conversation = str | Sequence[Mapping[str, Any]] | Mapping[str, Any]
Params = SamplingParams | Mapping[str, Any] | Sequence[SamplingParams | Mapping[str, Any]] | None


@dataclass(frozen=True, slots=True)
class Stats:
    """Totals since the model was loaded, and the sequences that there are now."""

    prefill_tokens: int
    decode_tokens: int
    prefill_seconds: float
    decode_seconds: float
    running: int
    waiting: int
    draft_tokens: int
    accepted_tokens: int


class LLM:
    """A model, loaded across `tp` ranks. Any number of threads may share it.

    `model` is a folder, or OWNER/NAME on the Hugging Face hub. Its memory is given back by `close`,
    at the end of a `with` block, or when it is garbage.
    """

    def __init__(self, model: StrPath | None = None, **settings: Unpack[Settings]) -> None:
        known = read_settings(model, settings)
        self._progress = known.get("progress")
        self._engine = engine = Engine()
        weakref.finalize(self, engine.close)  # at exit too
        try:
            engine.run(engine.load, model, known)
        except BaseException:
            engine.close()
            raise

    def close(self) -> None:
        """Cancels what is running, and unloads the model. Any later call raises ClosedError."""
        self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("an LLM cannot be copied or pickled; share it between threads instead")

    def __repr__(self) -> str:
        state = "closed" if self._engine.closed else f"on {self.device}"
        return f"<infer.LLM {self._engine.model.files.name!r}, {state}>"

    # ---- Replies ----

    @overload
    def generate(  # type: ignore[overload-overlap]
        self,
        prompts: Prompt,
        sampling_params: Params = None,
        *,
        stream: Literal[False] = False,
        **options: Unpack[GenerateOptions],
    ) -> Reply: ...
    @overload
    def generate(
        self,
        prompts: Iterable[Prompt],
        sampling_params: Params = None,
        *,
        stream: Literal[False] = False,
        **options: Unpack[GenerateOptions],
    ) -> list[Reply]: ...
    @overload
    def generate(  # type: ignore[overload-overlap]
        self,
        prompts: Prompt,
        sampling_params: Params = None,
        *,
        stream: Literal[True],
        **options: Unpack[GenerateOptions],
    ) -> Generator[Chunk, None, None]: ...
    @overload
    def generate(
        self,
        prompts: Iterable[Prompt],
        sampling_params: Params = None,
        *,
        stream: Literal[True],
        **options: Unpack[GenerateOptions],
    ) -> Generator[Reply, None, None]: ...
    def generate(
        self,
        prompts: object,
        sampling_params: Params = None,
        *,
        stream: bool = False,
        **options: Any,
    ) -> object:
        """Continues a text or a list of token ids, with no chat template; or each of many.

        One prompt gives a Reply, and many give a list in their order. With `stream`, one gives a
        Chunk for each token, and many give each Reply in turn. Dropping a stream cancels it.
        """
        return self._run(prompts, sampling_params, options, stream=stream, is_chat=False)

    @overload
    def chat(  # type: ignore[overload-overlap]
        self,
        messages: Conversation,
        sampling_params: Params = None,
        *,
        stream: Literal[False] = False,
        **options: Unpack[ChatOptions],
    ) -> Reply: ...
    @overload
    def chat(
        self,
        messages: Iterable[Conversation],
        sampling_params: Params = None,
        *,
        stream: Literal[False] = False,
        **options: Unpack[ChatOptions],
    ) -> list[Reply]: ...
    @overload
    def chat(  # type: ignore[overload-overlap]
        self,
        messages: Conversation,
        sampling_params: Params = None,
        *,
        stream: Literal[True],
        **options: Unpack[ChatOptions],
    ) -> Generator[Chunk, None, None]: ...
    @overload
    def chat(
        self,
        messages: Iterable[Conversation],
        sampling_params: Params = None,
        *,
        stream: Literal[True],
        **options: Unpack[ChatOptions],
    ) -> Generator[Reply, None, None]: ...
    def chat(
        self,
        messages: object,
        sampling_params: Params = None,
        *,
        stream: bool = False,
        **options: Any,
    ) -> object:
        """Answers a conversation, or each of many, as `generate` does.

        A conversation is a list of OpenAI's messages, or a string for one message of the user's.
        """
        return self._run(messages, sampling_params, options, stream=stream, is_chat=True)

    def _run(
        self,
        prompts: object,
        params: Params,
        options: dict[str, Any],
        *,
        stream: bool,
        is_chat: bool,
    ) -> object:
        progress = options.pop("progress", options.pop("use_tqdm", self._progress))
        raise_errors = options.pop("raise_errors", True)
        batch = Batch(prompts, params, options, is_chat)
        self._engine.check_health()
        if stream and batch.is_single:
            return self._kept_open_for(_runner.stream(self._engine, batch))
        run = _runner.BatchRun(self._engine, batch, raise_errors=raise_errors, in_order=stream)
        if stream:
            return self._kept_open_for(run.replies(progress))
        replies = list(run.replies(progress))
        return replies[0] if batch.is_single else replies

    def _kept_open_for(self, stream: Iterable[object]) -> Generator[object, None, None]:
        """The generator refers to the LLM, which so is no garbage while a stream is in use."""
        yield from stream

    def logits(self, prompt: Prompt) -> NDArray[np.float32]:
        """The logits after each token of a text or of a list of ids, as [tokens, vocab_size]."""
        tokens = self._engine.encode(read_prompt(prompt, Fields({}), is_chat=False))
        return _runner.logits(self._engine, tokens)

    def get_default_sampling_params(self) -> SamplingParams:
        """As in vLLM. It is empty, since whatever is not set takes the model's default."""
        return SamplingParams()

    # ---- Tokens ----

    def tokenize(
        self, prompt: Conversation, *, add_special_tokens: bool = True, **options: Unpack[Template]
    ) -> list[int]:
        """The ids that `generate` makes of a text, or that `chat` makes of a list of messages."""
        is_chat = not isinstance(prompt, str) or bool(options)
        if isinstance(prompt, str) and not is_chat and not add_special_tokens:
            return self._engine.encode_bare(prompt)
        fields = Fields(known_keywords(options, Template.__annotations__, {}))
        return self._engine.encode(read_prompt(prompt, fields, is_chat))

    def detokenize(self, tokens: Iterable[int]) -> str:
        """Their text, special tokens included."""
        return self._engine.decode(as_list(tokens))

    # ---- Facts ----

    @property
    def device(self) -> str:
        """Either "cpu" or "cuda"."""
        return self._engine.device

    @property
    def max_context(self) -> int:
        """The most tokens in a prompt and its reply together."""
        return self._engine.max_context

    @cached_property
    def plan(self) -> Plan:
        """Who holds what."""
        engine, model = self._engine, self._engine.model
        return engine.run(lambda: read_plan(model.files.name, model.info(), engine.plan))

    def stats(self) -> Stats:
        stats = infer_engine_stats(size=sizeof(infer_engine_stats))
        self._engine.run(lib.infer_engine_read_stats, self._engine.handle, byref(stats))
        return copied(Stats, stats)
