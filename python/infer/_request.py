"""One sequence in the engine, and its outputs as Python's data."""

import json
from array import array
from collections.abc import Callable, Sequence
from ctypes import byref, c_void_p, string_at
from typing import Any

from ._native import call, lib, optional_string, string, text_at
from ._prompts import Prompt
from ._scope import POLL_SECONDS, Scope
from ._structs import ENUMS, glue_request
from .replies import (
    Chunk,
    FinishReason,
    Logprob,
    Logprobs,
    Output,
    Reply,
    ToolCall,
    ToolCallPiece,
    Usage,
)

FINISH_REASONS: dict[str, FinishReason] = {
    "eos": "eos",
    "stop": "stop",
    "length": "length",
    "context": "context",
    "complete": "stop",
}


class Request(Scope):
    """`view` is C's memory, so only methods that `run` calls may touch it."""

    def __init__(self, parent: Scope, prompt: Prompt, spell: Callable[[int], str | None]) -> None:
        self.handle = c_void_p()
        self.view: Any = None
        self.prompt = prompt
        self.spell = spell
        self.streamed_bytes = self.streamed_tokens = 0
        super().__init__(parent)

    def submit(
        self, source: Any, fields: bytes, constraint: object, index: int, logits: int | None = None
    ) -> tuple[int, str | None]:
        """Returns the request's `n`, and any warning about it."""
        self.handle = self.open_quietly(
            lib.glue_request_submit,
            lib.glue_request_close,
            *(byref(source), fields, len(fields), constraint, index, logits),
        )
        self.view = glue_request.from_address(self.handle.value or 0)
        return self.run(lambda: (self.view.choice_count, optional_string(self.view.warning)))

    def cancel(self) -> None:
        lib.glue_request_cancel(self.handle)

    def wait(self, *, whole: bool) -> None:
        """Reads one output, or all of them."""
        timeout_ms = int(POLL_SECONDS * 1000)
        while not self.run(call, lib.glue_request_read, self.handle, whole, timeout_ms):
            pass

    # ---- Under `run` ----

    def finish_reason(self) -> FinishReason | None:
        return FINISH_REASONS.get(ENUMS["INFER_FINISH_"][self.view.last.contents.finish])

    def scores(self, rows: Any, width: int, position: int, rank: int | None = None) -> Logprobs:
        own, *likeliest = rows[position * width : (position + 1) * width]
        found = {own.token: Logprob(own.logprob, rank, self.spell(own.token))}
        for place, choice in enumerate(likeliest, 1):
            found[choice.token] = Logprob(choice.logprob, place, self.spell(choice.token))
        return found

    def logprobs(self, first: int) -> list[Logprobs] | None:
        view = self.view
        if view.score_width == 0:
            return None
        return [
            self.scores(view.scores, view.score_width, i) for i in range(first, view.token_count)
        ]

    def prompt_logprobs(self) -> list[Logprobs | None] | None:
        view = self.view
        if view.prompt_score_width == 0:
            return None
        rows, width, ranks = view.prompt_scores, view.prompt_score_width, view.prompt_ranks
        return [None, *(self.scores(rows, width, i, ranks[i]) for i in range(1, view.prompt_count))]

    def answer(self) -> dict[str, Any]:
        """The fields of an Output."""
        view = self.view
        text = text_at(view.text, view.text_length)
        fields = {
            "text": text,
            "content": text,
            "tokens": view.tokens[: view.token_count],
            "finish_reason": self.finish_reason(),
            "stop_reason": optional_string(view.last.contents.stop),
            "logprobs": self.logprobs(0),
            "draft_tokens": view.last.contents.draft_tokens,
            "accepted_tokens": view.last.contents.accepted_tokens,
            "_schema_class": self.prompt.fields.schema_class,
        }
        if view.reply:
            chat = view.reply.contents
            content = text_at(chat.content, chat.content_length)
            fields["content"] = text if content == text else content
            fields["reasoning"] = text_at(chat.reasoning, chat.reasoning_length)
            fields["tool_calls"] = [
                ToolCall(string(each.id), string(each.name), json.loads(each.arguments))
                for each in chat.calls[: chat.call_count]
            ]
        return fields

    def output(self, index: int) -> Output:
        return Output(index=index, **self.answer())

    def reply(self, others: Sequence[Output] = ()) -> Reply:
        view = self.view
        prompt_tokens = array("i")
        prompt_tokens.frombytes(string_at(view.prompt, view.prompt_count * prompt_tokens.itemsize))
        new_tokens = view.token_count + sum(len(other.tokens) for other in others)
        return Reply(
            usage=Usage(view.prompt_count, new_tokens, view.last.contents.cached_tokens),
            prompt=self.prompt.value if isinstance(self.prompt.value, str) else None,
            prompt_logprobs=self.prompt_logprobs(),
            _prompt_tokens=prompt_tokens,
            _others=others,
            **self.answer(),
        )

    def chunk(self) -> Chunk:
        """What the last output added."""
        view = self.view
        chunk = Chunk(
            text=text_at(view.text, view.text_length, self.streamed_bytes),
            tokens=view.tokens[self.streamed_tokens : view.token_count],
            logprobs=self.logprobs(self.streamed_tokens),
            finish_reason=self.finish_reason(),
        )
        self.streamed_bytes, self.streamed_tokens = view.text_length, view.token_count
        if chunk.finish_reason:
            chunk.reply = self.reply()
        if view.reply:
            add_pieces(chunk, view.reply.contents)
        else:
            chunk.content = chunk.text
        return chunk


def add_pieces(chunk: Chunk, chat: Any) -> None:
    for piece in chat.pieces[: chat.piece_count]:
        kind, text = ENUMS["INFER_PIECE_"][piece.kind], text_at(piece.text, piece.text_length)
        if kind == "reasoning":
            chunk.reasoning += text
        elif kind == "content":
            chunk.content += text
        else:
            names = string(piece.id), string(piece.name)
            chunk.tool_calls.append(ToolCallPiece(piece.call, *names, text))
