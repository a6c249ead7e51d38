"""What `generate` and `chat` give back. It is plain data, which outlives the LLM."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

FinishReason = Literal["eos", "stop", "length", "context", "error"]


@dataclass(frozen=True, slots=True)
class Logprob:
    """It is the model's own, before biases, penalties and temperature."""

    logprob: float
    rank: int | None  # from 1; None for a sampled token that is not among the likeliest
    decoded_token: str | None


# One position: its own token first, and then the likeliest there.
Logprobs = dict[int, Logprob]


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    name: str
    arguments: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Usage:
    prompt_tokens: int
    completion_tokens: int  # of all `n` outputs
    cached_tokens: int  # of the prompt, that an earlier request had computed

    @property
    def total_tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens


@dataclass(slots=True, kw_only=True)
class Output:
    """One of the `n` answers to a prompt."""

    text: str  # in a chat, with the tags of any reasoning and tool calls
    tokens: list[int]
    finish_reason: FinishReason
    index: int = 0
    stop_reason: str | None = None  # the stop string that ended it
    content: str = field(default="", repr=False)  # the text, less reasoning and tool calls
    reasoning: str = field(default="", repr=False)
    tool_calls: list[ToolCall] = field(default_factory=list)
    logprobs: list[Logprobs] | None = field(default=None, repr=False)
    # The drafts that were checked, and the right ones. They depend on timing.
    draft_tokens: int = field(default=0, repr=False, compare=False)
    accepted_tokens: int = field(default=0, repr=False, compare=False)
    _schema_class: Any = field(default=None, repr=False, compare=False)

    @property
    def token_ids(self) -> list[int]:
        return self.tokens

    @property
    def cumulative_logprob(self) -> float | None:
        if self.logprobs is None:
            return None
        pairs = zip(self.tokens, self.logprobs, strict=True)
        return sum(scores[token].logprob for token, scores in pairs)

    @property
    def parsed(self) -> Any:
        """The content as JSON's values, or as an instance of the pydantic class that it follows."""
        if self._schema_class:
            return self._schema_class.model_validate_json(self.content)
        return json.loads(self.content)

    @property
    def message(self) -> dict[str, Any]:
        """The assistant's turn in OpenAI's form, to add to the conversation."""
        message: dict[str, Any] = {"role": "assistant", "content": self.content}
        if self.reasoning:
            message["reasoning_content"] = self.reasoning
        for call in self.tool_calls:
            arguments = json.dumps(call.arguments, ensure_ascii=False)
            function = {"name": call.name, "arguments": arguments}
            message.setdefault("tool_calls", []).append(
                {"id": call.id, "type": "function", "function": function}
            )
        return message

    def __str__(self) -> str:
        return self.text


@dataclass(slots=True, kw_only=True)
class Reply(Output):
    """All that one prompt got. Its `text`, `tokens` and so on are those of the first output.

    vLLM returns a list even for one prompt, so a reply also acts as a list of itself.
    """

    usage: Usage
    prompt: str | None = field(default=None, repr=False)  # if it was text to continue
    prompt_logprobs: list[Logprobs | None] | None = field(default=None, repr=False)
    error: Exception | None = field(default=None, compare=False)  # with raise_errors=False
    _prompt_tokens: Sequence[int] = field(default=(), repr=False)  # packed, as batches are long
    _others: Sequence[Output] = field(default=(), repr=False)

    @property
    def outputs(self) -> list[Output]:
        return [self, *self._others]

    @property
    def prompt_token_ids(self) -> list[int]:
        return list(self._prompt_tokens)

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator["Reply"]:
        return iter([self])

    def __getitem__(self, index: int) -> "Reply":
        return [self][index]


@dataclass(frozen=True, slots=True)
class ToolCallPiece:
    """More of a call. Its pieces' `arguments` add up to a JSON object."""

    index: int
    id: str
    name: str
    arguments: str


@dataclass(slots=True, kw_only=True)
class Chunk:
    """What one token adds to a stream. Each of its texts may be empty."""

    text: str
    tokens: list[int]
    content: str = ""
    reasoning: str = ""
    tool_calls: list[ToolCallPiece] = field(default_factory=list)
    logprobs: list[Logprobs] | None = None
    finish_reason: FinishReason | None = None
    reply: Reply | None = None  # the whole of it, in the last chunk

    def __str__(self) -> str:
        return self.text
