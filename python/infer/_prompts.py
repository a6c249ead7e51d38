"""The arguments of `generate` and `chat`, as requests in JSON."""

import itertools
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from numbers import Number
from typing import Any

from ._values import to_json, wrong_type
from .errors import ArgumentError
from .sampling_params import Sampling, SamplingParams, Template, read_options

CONSTRAINTS = ("json_schema", "regex", "choice", "response_format", "structured_outputs")
NO_LIMIT = 2**31 - 1
KEYWORDS = {
    False: {*Sampling.__annotations__},
    True: {*Sampling.__annotations__, *Template.__annotations__},
}
PROMPT_KEYS = {False: ("prompt", "tokens", "prompt_token_ids"), True: ("messages",)}


class Fields:
    """A request's options, encoded once for all the prompts that share them."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.options = options
        fields = {name: value for name, value in options.items() if value is not None}
        if "max_tokens" in options:
            fields.setdefault("max_tokens", NO_LIMIT)
        if not fields.get("do_sample", True):
            fields["temperature"] = 0
        if isinstance(biases := fields.get("logit_bias"), Mapping):
            fields["logit_bias"] = {str(token): bias for token, bias in biases.items()}
        if isinstance(fields.get("response_format"), type) and "json_schema" not in fields:
            fields["json_schema"] = fields.pop("response_format")
        schema = fields.get("json_schema")
        self.schema_class = schema if isinstance(schema, type) else None
        self.has_seed = "seed" in fields
        constraint = {name: fields.pop(name) for name in CONSTRAINTS if name in fields}
        self.constraint = to_json("the constraint", constraint) if constraint else b""
        self.tail = b", " + to_json("an option", fields)[1:] if fields else b"}"


@dataclass(slots=True)
class Prompt:
    key: str  # "prompt", "tokens" or "messages"
    value: object
    fields: Fields

    def json(self, seeds: random.Random | None = None) -> bytes:
        needs_seed = seeds and not self.fields.has_seed
        seed = b'"seed": %d, ' % seeds.getrandbits(63) if seeds and needs_seed else b""
        value = to_json("the prompt", self.value)
        return b'{%s"%s": %s%s' % (seed, self.key.encode(), value, self.fields.tail)


def as_list(value: Any) -> Any:
    """Arrays and tensors, and their items, as Python's own."""
    return value.tolist() if hasattr(value, "tolist") else value


def is_list(value: object) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str | bytes | bytearray)


def merged(fields: Fields, options: Mapping[str, object], is_chat: bool) -> Fields:
    if not options:
        return fields
    return Fields({**fields.options, **read_options(options, KEYWORDS[is_chat])})


def read_prompt(item: object, fields: Fields, is_chat: bool) -> Prompt:
    """A dict holds the prompt under a key, beside any options of its own."""
    if isinstance(item, Mapping):
        keys = [key for key in PROMPT_KEYS[is_chat] if key in item]
        if len(keys) != 1:
            wanted = " or ".join(map(repr, PROMPT_KEYS[is_chat]))
            hint = "; a conversation is a list of messages, for chat()" if "role" in item else ""
            raise TypeError(f"a request that is a dict has one key of {wanted}{hint}")
        fields = merged(fields, {key: item[key] for key in item if key != keys[0]}, is_chat)
        item = item[keys[0]]
    item = as_list(item)
    if isinstance(item, str):
        turn = [{"role": "user", "content": item}]
        return Prompt("messages", turn, fields) if is_chat else Prompt("prompt", item, fields)
    if is_list(item):
        return Prompt("messages" if is_chat else "tokens", item, fields)
    wanted = "a list of messages" if is_chat else "a list of token ids"
    raise wrong_type("a prompt", f"a string or {wanted}", item)


def is_part(item: object, is_chat: bool) -> bool:
    """Whether a list that starts with this is one prompt, and not a batch."""
    if not is_chat:
        return isinstance(item, Number)
    return "messages" not in item if isinstance(item, Mapping) else hasattr(item, "model_dump")


class Batch:
    """The prompts of one call. They are read only as they are needed."""

    def __init__(
        self, prompts: object, params: object, options: Mapping[str, object], is_chat: bool
    ) -> None:
        self.is_chat = is_chat
        self.keywords = read_options(options, KEYWORDS[is_chat])
        prompts = as_list(prompts)
        self.is_single = isinstance(prompts, str | bytes | Mapping) or not isinstance(
            prompts, Iterable
        )
        self.items: Iterable[object] = [prompts]
        if not self.is_single and isinstance(prompts, Iterable):
            rest = iter(prompts)
            first = list(itertools.islice(rest, 1))
            self.is_single = bool(first) and is_part(first[0], is_chat)
            self.items = [[*first, *rest]] if self.is_single else itertools.chain(first, rest)
        self.total = 1 if self.is_single else len(prompts) if isinstance(prompts, Sized) else None
        self.fields = self.all_fields(params)

    def fields_of(self, params: object) -> Fields:
        own = vars(params) if isinstance(params, SamplingParams) else params or {}
        if not isinstance(own, Mapping):
            raise wrong_type("sampling_params", "a SamplingParams, a dict or a list of them", own)
        return Fields({**read_options(own, KEYWORDS[self.is_chat]), **self.keywords})

    def all_fields(self, params: Any) -> Iterator[Fields]:
        if not is_list(params):
            return itertools.repeat(self.fields_of(params))
        if self.total is None:
            self.items = list(self.items)
            self.total = len(self.items)
        if len(params) != self.total:
            raise ArgumentError(f"there are {len(params)} sampling_params for {self.total} prompts")
        return map(self.fields_of, params)

    def __iter__(self) -> Iterator[tuple[object, Fields]]:
        return zip(self.items, self.fields, strict=False)
