"""The options of a request. They are the fields of a line of `infer --prompts`."""

from collections.abc import Collection, Mapping, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, TypedDict

from ._values import check_granted, known_keywords

if TYPE_CHECKING:
    from typing_extensions import Unpack


class StructuredOutputsParams(SimpleNamespace):
    """vLLM's way to give a constraint: one of `json`, `json_object`, `regex` and `choice`."""


class Sampling(TypedDict, total=False):
    """None stands for the default, except that `max_tokens=None` means no limit."""

    n: int | None
    max_tokens: int | None
    min_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    logit_bias: Mapping[int, float] | None
    seed: int | None
    stop: str | Sequence[str] | None
    stop_token_ids: Sequence[int] | None
    ignore_eos: bool | None
    skip_special_tokens: bool | None
    cache_salt: str | None
    logprobs: int | None
    top_logprobs: int | None
    prompt_logprobs: int | None
    json_schema: Mapping[str, Any] | str | type | None
    regex: str | None
    choice: Sequence[str] | None
    response_format: Mapping[str, Any] | type | None
    structured_outputs: StructuredOutputsParams | Mapping[str, Any] | None
    # transformers' and OpenAI's names
    do_sample: bool | None
    max_new_tokens: int | None
    max_completion_tokens: int | None
    num_return_sequences: int | None
    schema: Mapping[str, Any] | str | type | None
    choices: Sequence[str] | None
    stop_strings: str | Sequence[str] | None


class Template(TypedDict, total=False):
    """What a chat has besides its messages."""

    system: str | None
    tools: Sequence[Mapping[str, Any]] | None
    tool_choice: str | Mapping[str, Any] | None
    parallel_tool_calls: bool | None
    documents: Sequence[Mapping[str, Any]] | None
    chat_template_kwargs: Mapping[str, Any] | None
    reasoning_effort: str | None
    add_generation_prompt: bool | None
    continue_final_message: bool | None


class GenerateOptions(Sampling, total=False):
    progress: bool | None
    use_tqdm: bool
    raise_errors: bool


class ChatOptions(GenerateOptions, Template, total=False):
    pass


ALIASES = {
    "max_new_tokens": "max_tokens",
    "max_completion_tokens": "max_tokens",
    "num_return_sequences": "n",
    "schema": "json_schema",
    "choices": "choice",
    "stop_strings": "stop",
}
# vLLM's and transformers' options that change nothing here.
WITHOUT_EFFECT = ("pad_token_id", "use_cache", "detokenize", "spaces_between_special_tokens")
# And those of which only None and these values are granted.
ONLY: dict[str, tuple[object, ...]] = {
    "best_of": (1,),
    "num_beams": (1,),
    "no_repeat_ngram_size": (0,),
    "include_stop_str_in_output": (False,),
    "bad_words": ([],),
    "logits_processors": ([],),
    "allowed_token_ids": (),
    "truncate_prompt_tokens": (),
    "lora_request": (),
}


def read_options(given: Mapping[str, object], known: Collection[str]) -> dict[str, Any]:
    """Those that are `known`, under our own names."""
    options = known_keywords(given, {*known, *WITHOUT_EFFECT, *ONLY}, ALIASES)
    check_granted(options, ONLY)
    return {name: value for name, value in options.items() if name in known}


class SamplingParams(SimpleNamespace):
    """vLLM's way to give the same options. It has only the attributes that were set."""

    def __init__(self, **options: "Unpack[Sampling]") -> None:
        super().__init__(**read_options(options, Sampling.__annotations__))
