"""The keywords of `LLM` and `plan`. Each is the command's flag of the same name."""

import os
import re
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, Literal, TypedDict

from ._native import logger
from ._structs import MAX_DRAFT_TOKENS, MAX_SEQUENCES, MAX_STEP_TOKENS
from ._values import check_granted, known_keywords, wrong_type

StrPath = str | os.PathLike[str]


class Settings(TypedDict, total=False):
    """None stands for the default."""

    # The files
    revision: str | None
    download_dir: StrPath | None
    hf_token: str | bool | None
    local_files_only: bool | None
    hf_overrides: Mapping[str, Any] | None
    chat_template: StrPath | None
    random_weights: bool | None
    # The plan
    tp: int | Literal["auto"] | None
    objective: Literal["latency", "throughput"] | None
    pp: int | None
    sharding: StrPath | Mapping[str, Any] | None
    sharding_text: str | None
    tensor_split: Sequence[float] | None
    moe_ep: int | None
    deterministic: bool | None
    quantize: Literal["int8", "int4"] | None
    # The engine
    device: Literal["auto", "cpu", "cuda"] | None
    gpus: Sequence[int] | None
    threads: int | None
    cpu_kernels: str | None
    dtype: Literal["auto", "bfloat16", "float32"] | None
    max_context: int | str | None
    max_sequences: int | None
    step_tokens: int | None
    kv_memory: int | str | None
    gpu_memory_utilization: float | None
    saved_states: int | None
    allreduce: Literal["auto", "nccl", "oneshot"] | None
    gpu_plain: bool | None
    gpu_tiles: int | None
    speculate: Literal["auto", "off", "ngram"] | None
    draft_tokens: int | None
    draft_model: StrPath | None
    draft_tp: int | None
    draft_gpus: Sequence[int] | None
    machines: int | None
    machine_timeout: float | None
    seed: int | None
    progress: bool | None
    # vLLM's
    tensor_parallel_size: int | None
    pipeline_parallel_size: int | None
    max_model_len: int | str | None
    max_num_seqs: int | None
    max_num_batched_tokens: int | None
    kv_cache_memory_bytes: int | str | None
    enforce_eager: bool | None
    enable_expert_parallel: bool | None
    enable_prefix_caching: bool | None
    disable_custom_all_reduce: bool | None
    rope_scaling: Mapping[str, Any] | None
    speculative_config: Mapping[str, Any] | None
    quantization: str | None
    load_format: str | None
    trust_remote_code: bool | None


ALIASES = {
    "tensor_parallel_size": "tp",
    "pipeline_parallel_size": "pp",
    "max_model_len": "max_context",
    "max_num_seqs": "max_sequences",
    "max_num_batched_tokens": "step_tokens",
    "kv_cache_memory_bytes": "kv_memory",
    "enforce_eager": "gpu_plain",
    "cache_dir": "download_dir",
    "token": "hf_token",
    "torch_dtype": "dtype",
}
# vLLM's keywords that ask for what infer does anyway, or tune a part that it does not have.
WITHOUT_EFFECT = (
    *("trust_remote_code", "disable_log_stats", "use_tqdm_on_load", "max_logprobs"),
    *("enable_chunked_prefill", "async_scheduling", "compilation_config", "block_size"),
    *("swap_space", "max_seq_len_to_capture", "reasoning_parser", "guided_decoding_backend"),
    *("language_model_only", "limit_mm_per_prompt"),
)
# And those of which only these values are granted.
ONLY: dict[str, tuple[object, ...]] = {
    **dict.fromkeys(("task", "runner", "convert"), ("auto", "generate", "none")),
    "tokenizer_mode": ("auto", "hf", "slow", "mistral", "deepseek_v32"),
    "config_format": ("auto", "hf", "mistral"),
    "load_format": (
        *("auto", "hf", "safetensors", "mistral", "dummy"),
        *("fastsafetensors", "instanttensor", "runai_streamer"),
    ),
    "generation_config": ("auto",),
    "kv_cache_dtype": ("auto", "bfloat16"),
    "distributed_executor_backend": ("mp", "uni"),
    "data_parallel_size": (1,),
    "cpu_offload_gb": (0,),
    "enable_lora": (False,),
    "skip_tokenizer_init": (False,),
    "device_map": ("auto",),
}
# A cap of vLLM's that is past our own most is met by that.
CAPS = {"max_num_seqs": MAX_SEQUENCES, "max_num_batched_tokens": MAX_STEP_TOKENS}
NGRAM_METHODS = ("ngram", "ngram_gpu", "[ngram]", "suffix")
# These need the target's hidden states, so they cannot run as a draft model.
DRAFT_HEADS = re.compile("eagle|speculator|medusa|dflash|gemma-4-.*-assistant", re.IGNORECASE)


def is_above(value: object, most: int) -> bool:
    return isinstance(value, Integral) and int(value) > most


def read_speculative_config(config: object) -> dict[str, Any]:
    """Any other method gets the default drafts, which give the same replies."""
    if not isinstance(config, Mapping):
        raise wrong_type("speculative_config", "a dict", config)
    method, model = config.get("method"), config.get("model")
    own = {"draft_tokens": config.get("num_speculative_tokens")}
    if is_above(own["draft_tokens"], MAX_DRAFT_TOKENS):
        logger.info("num_speculative_tokens is past the limit, so each step guesses as many as pay")
        own = {}
    if method in NGRAM_METHODS or model in NGRAM_METHODS:
        return {**own, "speculate": "ngram"}
    if method in (None, "draft_model") and not DRAFT_HEADS.search(str(model)):
        return {**own, "draft_model": model, "draft_tp": config.get("draft_tensor_parallel_size")}
    logger.info("speculating with %s is not supported; using the default drafts", method or model)
    return {}


def read_settings(model: object, given: Mapping[str, object]) -> dict[str, Any]:
    """Those that are set, under our own names."""
    only: dict[str, tuple[object, ...]] = {**ONLY, "tokenizer": (model,)}
    settings = known_keywords(given, {*Settings.__annotations__, *WITHOUT_EFFECT, *only}, ALIASES)
    settings = {name: value for name, value in settings.items() if value is not None}
    if "speculative_config" in settings:
        mapped = read_speculative_config(settings["speculative_config"])
        settings = {name: value for name, value in mapped.items() if value is not None} | settings
    check_granted(settings, only)
    for name, most in CAPS.items():
        if is_above(given.get(name), most):
            logger.info("%s=%s: the most here is %d", name, given[name], most)
            settings[ALIASES[name]] = most
    if str(settings.get("quantization")).lower() == "none":
        settings.pop("quantization", None)
    if settings.get("load_format") == "dummy":
        settings["random_weights"] = True
    if settings.get("disable_custom_all_reduce"):
        settings.setdefault("allreduce", "nccl")
    if "rope_scaling" in settings:
        overrides = settings.get("hf_overrides", {})
        settings["hf_overrides"] = {**overrides, "rope_scaling": settings["rope_scaling"]}
    return settings
