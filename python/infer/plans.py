"""A plan as data: who holds what. `dataclasses.asdict` turns any of it into dicts and lists."""

from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

from ._native import lib, string
from ._structs import infer_range

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class ModelInfo:
    name: str
    family: str  # config.json's model_type
    dtype: str
    quantization: str | None
    parameters: int
    layers: int
    hidden_size: int
    vocab_size: int
    q_heads: int
    kv_heads: int
    head_size: int
    max_context: int


@dataclass(frozen=True, slots=True)
class Rank:
    weight_bytes: int
    kv_bytes_per_token: int  # with a 16-bit cache, while it is in every window
    lasting_kv_bytes: int  # what stays of that once it has left them all
    state_bytes_per_sequence: int
    sent_bytes_per_token: int
    q_heads: tuple[int, int]  # in a typical layer; every such pair is [first, end)
    kv_heads: tuple[int, int]


@dataclass(frozen=True, slots=True)
class Part:
    """One block of a module's weight. A fused tensor, such as qkv_proj, has several."""

    rows: int
    columns: int
    axis: str | None  # what is split, such as "query heads"
    units: int
    ranges: list[tuple[int, int]] | None  # each rank's units; None when replicated
    experts: int
    expert_ranges: list[tuple[int, int]] | None  # None when every rank has them all


@dataclass(frozen=True, slots=True)
class Module:
    name: str
    layer: int  # -1 outside the layers
    action: str
    source: str
    rule: str | None
    line: int
    parts: list[Part]


@dataclass(frozen=True, slots=True)
class Collective:
    kind: str
    after_module: int  # an index into the plan's modules
    width: int


@dataclass(frozen=True, slots=True)
class Stage:
    layers: tuple[int, int]
    modules: tuple[int, int]  # of the plan's lists
    collectives: tuple[int, int]
    sent_width: int


@dataclass(frozen=True, slots=True)
class Need:
    """What one rank needs, in its device's own layout."""

    memory_bytes: int  # that are open to it
    weight_bytes: int
    kv_bytes: int
    state_bytes: int
    work_bytes: int
    reserved_bytes: int
    needed_bytes: int  # those five together
    short_bytes: int


@dataclass(frozen=True, slots=True)
class Remedy:
    change: str
    flags: str  # the same, for the command
    kv_tokens: int


@dataclass(frozen=True, slots=True)
class Fit:
    fits: bool  # max_sequences at once, each of max_context, or of any length if that is not given
    shortage: str  # unless it fits: what is short, where, and by how much
    on_gpu: bool
    longest_context: int  # with max_sequences at once
    context: int
    sequences: int  # the most of that length that fit at once
    kv_tokens: int  # -1 for a model with no KV cache
    saved_states: int
    smallest_tp: int  # unless it fits; 0 if no number does
    tight_rank: int
    ranks: list[Need]
    remedies: list[Remedy]


@dataclass(frozen=True, slots=True)
class Estimate:
    """Computed from the ops' sizes and the hardware's rates. It is not a measurement."""

    batch: int
    depth: int
    prompt_tokens: int
    new_tokens: int
    first_token_seconds: float  # the mean of the batch
    token_seconds: float
    total_seconds: float
    prefill_tokens_per_s: float
    decode_tokens_per_s: float
    tokens_per_s: float  # the new tokens, over total_seconds
    prefill_parts: dict[str, float] = field(repr=False)  # where the seconds go
    token_parts: dict[str, float] = field(repr=False)


@dataclass(frozen=True, slots=True)
class Candidate:
    settings: dict[str, Any]  # for LLM or plan, beside those that the search was given
    machines: int
    device_count: int
    replicated: str | None  # blocks that it leaves whole
    estimate: Estimate


@dataclass(frozen=True, slots=True)
class Search:
    hardware: str
    candidates: list[Candidate]  # the best of those that fit, the winner first
    nearest: Candidate | None  # to fitting, if none does
    reason: str | None  # why the winner wins
    tried: int
    too_large: int


@dataclass(frozen=True, slots=True)
class Plan:
    """There are tp x pp ranks, stage by stage."""

    model: ModelInfo
    tp: int
    pp: int
    moe_ep: int
    whole_cache: bool
    ranks: list[Rank]
    stages: list[Stage]
    modules: list[Module] = field(repr=False)
    collectives: list[Collective] = field(repr=False)
    fit: Fit | None = None  # if memory, hardware or devices were given
    estimate: Estimate | None = None  # if hardware was


def python_value(value: Any) -> Any:
    if isinstance(value, bytes):
        return string(value)
    return (value.first, value.end) if isinstance(value, infer_range) else value


def copied(kind: type[T], struct: Any, /, **given: object) -> T:
    """A dataclass, with the struct's fields of the same names unless they are given."""
    names = [each.name for each in fields(kind) if each.name not in given]  # type: ignore[arg-type]
    return kind(**{name: python_value(getattr(struct, name)) for name in names}, **given)


def read_part(part: Any, count: int) -> Part:
    def ranges(first: Any) -> list[tuple[int, int]] | None:
        return [python_value(each) for each in first[:count]] if first else None

    return copied(Part, part, ranges=ranges(part.ranges), expert_ranges=ranges(part.expert_ranges))


def read_fit(fit: Any, count: int) -> Fit:
    return copied(
        Fit,
        fit,
        ranks=[copied(Need, fit.ranks[i], memory_bytes=fit.rank_bytes[i]) for i in range(count)],
        remedies=[copied(Remedy, each) for each in fit.remedies[: fit.remedy_count]],
    )


def read_rank(info: Any, rank: int) -> Rank:
    return copied(
        Rank,
        info.ranks[rank],
        lasting_kv_bytes=info.lasting_kv_bytes[rank],
        q_heads=python_value(info.layer_q_heads[rank]),
        kv_heads=python_value(info.layer_kv_heads[rank]),
    )


def read_plan(name: str, model: Any, handle: object) -> Plan:
    info = lib.infer_plan_describe(handle).contents
    count = info.tp * info.pp
    return copied(
        Plan,
        info,
        model=copied(ModelInfo, model, name=name),
        fit=None,
        estimate=None,
        ranks=[read_rank(info, rank) for rank in range(count)],
        stages=[copied(Stage, stage) for stage in info.stages[: info.pp]],
        modules=[
            copied(Module, each, parts=[read_part(p, count) for p in each.parts[: each.part_count]])
            for each in info.modules[: info.module_count]
        ],
        collectives=[
            copied(Collective, each) for each in info.collectives[: info.collective_count]
        ],
    )
