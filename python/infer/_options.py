"""Settings, as the library's options."""

from collections.abc import Mapping
from ctypes import c_bool, c_double, c_int
from typing import Any

from . import _structs as c
from ._native import CALLBACKS, options
from ._values import assign, c_array, c_enum, c_string, c_value, one_of, quantity, to_json
from .errors import ArgumentError

DEFAULT_SEQUENCES = 32


def same_names(settings: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: settings.get(name) for name in names}


def model_options(settings: Mapping[str, Any]) -> Any:
    made = options(c.infer_model_options)
    made.callbacks = CALLBACKS
    if "hf_overrides" in settings:
        made.overrides = to_json("hf_overrides", settings["hf_overrides"])
    return made


def plan_options(settings: Mapping[str, Any]) -> Any:
    """They take tp="auto" as not given."""
    if settings.get("tp") == "auto":
        settings = {name: value for name, value in settings.items() if name != "tp"}
    made = options(c.infer_plan_options)
    made.callbacks = CALLBACKS
    assign(made, **same_names(settings, "tp", "pp", "moe_ep", "deterministic"))
    assign(made, quantize=c_enum("quantize", "INFER_QUANTIZE_", settings.get("quantize")))
    if "sharding" in settings and "sharding_text" in settings:
        raise ArgumentError("give sharding or sharding_text, not both")
    if "sharding_text" in settings:
        made.text = c_string("sharding_text", settings["sharding_text"])
    elif isinstance(sharding := settings.get("sharding"), Mapping):
        made.text = to_json("sharding", sharding)
    elif sharding is not None:
        made.path = c_string("sharding", sharding)
    if "tensor_split" in settings:
        made.tensor_split = shares = c_array("tensor_split", c_double, settings["tensor_split"])
        if "tp" not in settings:
            made.tp = max(len(shares) // max(made.pp, 1), 1)
        if len(shares) != made.tp * made.pp:
            raise ArgumentError(
                f"tensor_split needs one share for each rank: it has {len(shares)}, for "
                f"{made.tp * made.pp} ranks"
            )
    if settings.get("enable_expert_parallel") and "moe_ep" not in settings:
        made.moe_ep = made.tp
    return made


def choose_gpus(engine: Any, settings: Mapping[str, Any]) -> None:
    if "gpus" in settings:
        engine.gpus = gpus = c_array("gpus", c_int, settings["gpus"])
        engine.gpu_count = len(gpus)


def engine_options(settings: Mapping[str, Any]) -> Any:
    made = options(c.infer_engine_options)
    made.callbacks = CALLBACKS
    assign(made, **same_names(settings, "threads", "cpu_kernels", "max_sequences", "step_tokens"))
    assign(made, **same_names(settings, "saved_states", "random_weights", "gpu_plain", "gpu_tiles"))
    dtype = str(settings.get("dtype", "auto")).removeprefix("torch.")
    dtype = "float32" if dtype == "float" else dtype  # as in vLLM
    context = settings.get("max_context")
    caches = c_value("enable_prefix_caching", c_bool, settings.get("enable_prefix_caching", True))
    assign(
        made,
        device=c_enum("device", "INFER_DEVICE_", settings.get("device")),
        allreduce=c_enum("allreduce", "INFER_ALLREDUCE_", settings.get("allreduce")),
        float32=one_of("dtype", dtype, ("auto", "bfloat16", "float32")) == "float32",
        max_context=None if context in ("auto", -1) else quantity("max_context", context, "tokens"),
        kv_memory=quantity("kv_memory", settings.get("kv_memory"), "bytes"),
        no_prefix_cache=not caches,
    )
    if "gpu_memory_utilization" in settings:
        share = c_value("gpu_memory_utilization", c_double, settings["gpu_memory_utilization"])
        if not 0 < share <= 1:
            raise ArgumentError(f"gpu_memory_utilization must be above 0, and up to 1, not {share}")
        made.gpu_memory_share = share
    choose_gpus(made, settings)
    mode = one_of("speculate", settings.get("speculate", "auto"), ("auto", "off", "ngram"))
    mode = "off" if settings.get("draft_tokens") == 0 else mode
    made.speculate = c_enum("speculate", "INFER_SPECULATE_", mode)
    assign(made, **same_names(settings, "draft_tokens"))
    if "draft_gpus" in settings:
        made.draft_gpus = gpus = c_array("draft_gpus", c_int, settings["draft_gpus"])
        made.draft_gpu_count = len(gpus)
    return made
