"""The structs and enums of infer.h and glue.h, under their C names. A test compares the two.

One that may grow at its end lists only as many of its fields as the package needs.
"""

from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    c_bool,
    c_char,
    c_char_p,
    c_double,
    c_float,
    c_int,
    c_int32,
    c_int64,
    c_size_t,
    c_uint64,
    c_void_p,
)
from typing import Any

MAX_RANKS, MAX_SEQUENCES, MAX_STEP_TOKENS, MAX_DRAFT_TOKENS = 64, 16384, 65536, 16
# The members of each enum, in order, by the start of their names.
ENUMS = {
    "INFER_": (
        *("ok", "error_argument", "error_file", "error_unsupported", "error_memory"),
        *("error_device", "error_numeric", "cancelled", "timeout"),
    ),
    "INFER_LOG_": ("detail", "note", "warning"),
    "INFER_QUANTIZE_": ("none", "int8", "int4"),
    "INFER_DEVICE_": ("auto", "cpu", "cuda"),
    "INFER_ALLREDUCE_": ("plan", "nccl", "oneshot", "auto"),
    "INFER_SPECULATE_": ("default", "auto", "off", "ngram"),
    "INFER_OBJECTIVE_": ("latency", "throughput"),
    "INFER_TIME_": ("memory", "arithmetic", "launches", "collectives", "stages"),
    "INFER_FINISH_": ("none", "eos", "stop", "length", "context", "complete"),
    "INFER_PIECE_": ("reasoning", "content", "call", "arguments"),
}

log_function = CFUNCTYPE(None, c_void_p, c_int, c_char_p)
progress_function = CFUNCTYPE(c_bool, c_void_p, c_uint64, c_uint64)


def struct(name: str, /, **fields: Any) -> type[Structure]:
    return type(name, (Structure,), {"_fields_": list(fields.items())})


infer_error = struct("infer_error", status=c_int, message=c_char * 1024)
infer_callbacks = struct(
    "infer_callbacks", log=log_function, progress=progress_function, user=c_void_p
)

# ---- Models and plans ----

infer_model_options = struct(
    "infer_model_options", size=c_size_t, overrides=c_char_p, callbacks=infer_callbacks
)
infer_model_info = struct(
    "infer_model_info",
    family=c_char_p,
    dtype=c_char_p,
    parameters=c_uint64,
    layers=c_int,
    hidden_size=c_int,
    vocab_size=c_int,
    q_heads=c_int,
    kv_heads=c_int,
    head_size=c_int,
    max_context=c_int,
    latent_size=c_int,
    rope_key_size=c_int,
    index_top_k=c_int,
    quantization=c_char_p,
)
infer_plan_options = struct(
    "infer_plan_options",
    size=c_size_t,
    tp=c_int,
    path=c_char_p,
    text=c_char_p,
    tensor_split=POINTER(c_double),
    moe_ep=c_int,
    deterministic=c_bool,
    callbacks=infer_callbacks,
    quantize=c_int,
    pp=c_int,
)
infer_range = struct("infer_range", first=c_int, end=c_int)
infer_rank_info = struct(
    "infer_rank_info",
    weight_bytes=c_uint64,
    kv_bytes_per_token=c_uint64,
    state_bytes_per_sequence=c_uint64,
    sent_bytes_per_token=c_uint64,
    q_heads=infer_range,
    kv_heads=infer_range,
)
infer_part_info = struct(
    "infer_part_info",
    rows=c_int,
    columns=c_int,
    axis=c_char_p,
    units=c_int,
    ranges=POINTER(infer_range),
    experts=c_int,
    expert_ranges=POINTER(infer_range),
)
infer_module_info = struct(
    "infer_module_info",
    name=c_char_p,
    layer=c_int,
    action=c_char_p,
    source=c_char_p,
    rule=c_char_p,
    line=c_int,
    part_count=c_size_t,
    parts=POINTER(infer_part_info),
)
infer_collective_info = struct(
    "infer_collective_info", kind=c_char_p, after_module=c_size_t, width=c_int
)
infer_stage_info = struct(
    "infer_stage_info",
    layers=infer_range,
    modules=infer_range,
    collectives=infer_range,
    sent_width=c_int,
)
infer_plan_info = struct(
    "infer_plan_info",
    tp=c_int,
    ranks=POINTER(infer_rank_info),
    module_count=c_size_t,
    modules=POINTER(infer_module_info),
    collective_count=c_size_t,
    collectives=POINTER(infer_collective_info),
    moe_ep=c_int,
    oneshot=c_bool,
    nccl=c_bool,
    lasting_kv_bytes=POINTER(c_uint64),
    whole_cache=c_bool,
    pp=c_int,
    stages=POINTER(infer_stage_info),
    max_sequences=c_int,
    max_context=c_int,
    layer_q_heads=POINTER(infer_range),
    layer_kv_heads=POINTER(infer_range),
)

# ---- What fits ----

infer_rank_need = struct(
    "infer_rank_need",
    weight_bytes=c_uint64,
    kv_bytes=c_uint64,
    state_bytes=c_uint64,
    work_bytes=c_uint64,
    reserved_bytes=c_uint64,
    needed_bytes=c_uint64,
    short_bytes=c_uint64,
)
infer_remedy = struct("infer_remedy", change=c_char_p, flags=c_char * 1024, kv_tokens=c_int64)
infer_fit = struct(
    "infer_fit",
    size=c_size_t,
    on_gpu=c_bool,
    rank_bytes=c_uint64 * MAX_RANKS,
    max_context=c_int,
    shared_context=c_int,
    saved_states=c_int,
    fits=c_bool,
    longest_context=c_int,
    context=c_int,
    sequences=c_int,
    kv_tokens=c_int64,
    pool_tokens=c_int64,
    tight_rank=c_int,
    ranks=infer_rank_need * MAX_RANKS,
    shortage=c_char * 512,
    remedy_count=c_int,
    remedies=infer_remedy * 8,
    smallest_tp=c_int,
)
infer_fit_options = struct(
    "infer_fit_options",
    size=c_size_t,
    rank_bytes=POINTER(c_uint64),
    memory_ids=POINTER(c_int),
    quick=c_bool,
    advise=c_bool,
)

# ---- Engines ----

infer_machines_options = struct(
    "infer_machines_options",
    size=c_size_t,
    count=c_int,
    timeout_seconds=c_double,
    callbacks=infer_callbacks,
)
infer_machines_info = struct("infer_machines_info", count=c_int, index=c_int)
infer_engine_options = struct(
    "infer_engine_options",
    size=c_size_t,
    tokenizer=c_void_p,
    device=c_int,
    gpus=POINTER(c_int),
    gpu_count=c_int,
    threads=c_int,
    cpu_kernels=c_char_p,
    float32=c_bool,
    max_context=c_int,
    max_sequences=c_int,
    step_tokens=c_int,
    kv_memory=c_uint64,
    random_weights=c_bool,
    observe=c_void_p,
    observe_user=c_void_p,
    callbacks=infer_callbacks,
    allreduce=c_int,
    gpu_plain=c_bool,
    gpu_pdl=c_bool,
    gpu_tiles=c_int,
    saved_states=c_int64,
    no_prefix_cache=c_bool,
    gpu_memory_share=c_double,
    speculate=c_int,
    draft_tokens=c_int,
    draft_model=c_void_p,
    draft_gpus=POINTER(c_int),
    draft_gpu_count=c_int,
    describe_fit=c_bool,
    machines=c_void_p,
)
infer_engine_info = struct(
    "infer_engine_info",
    device=c_char_p,
    tp=c_int,
    threads=c_int,
    max_context=c_int,
    max_sequences=c_int,
)
infer_engine_stats = struct(
    "infer_engine_stats",
    size=c_size_t,
    prefill_tokens=c_uint64,
    decode_tokens=c_uint64,
    prefill_seconds=c_double,
    decode_seconds=c_double,
    running=c_int,
    waiting=c_int,
    free_pages=c_int,
    draft_tokens=c_uint64,
    accepted_tokens=c_uint64,
)

# ---- Hardware and the search ----

infer_hardware_options = struct(
    "infer_hardware_options",
    size=c_size_t,
    name=c_char_p,
    text=c_char_p,
    machines=c_int,
    engine=c_void_p,
    untimed=c_bool,
)
infer_hardware_device = struct(
    "infer_hardware_device", name=c_char_p, machine=c_int, cores=c_int, memory_bytes=c_uint64
)
infer_hardware_info = struct(
    "infer_hardware_info",
    summary=c_char_p,
    yaml=c_char_p,
    on_gpu=c_bool,
    is_here=c_bool,
    machines=c_int,
    device_count=c_int,
    devices=POINTER(infer_hardware_device),
)
infer_workload = struct(
    "infer_workload", batch=c_int, depth=c_int, prompt_tokens=c_int, new_tokens=c_int
)
infer_estimate = struct(
    "infer_estimate",
    size=c_size_t,
    work=infer_workload,
    first_token_seconds=c_double,
    token_seconds=c_double,
    total_seconds=c_double,
    prefill_tokens_per_s=c_double,
    decode_tokens_per_s=c_double,
    tokens_per_s=c_double,
    prefill_parts=c_double * len(ENUMS["INFER_TIME_"]),
    token_parts=c_double * len(ENUMS["INFER_TIME_"]),
)
infer_search_options = struct(
    "infer_search_options",
    size=c_size_t,
    objective=c_int,
    work=infer_workload,
    tp=c_int,
    pp=c_int,
    plan=c_void_p,
    engine=c_void_p,
)
infer_candidate = struct(
    "infer_candidate",
    plan=POINTER(infer_plan_options),
    engine=POINTER(infer_engine_options),
    replicated=c_char_p,
    estimate=POINTER(infer_estimate),
    machines=c_int,
    device_count=c_int,
)
infer_search_info = struct(
    "infer_search_info",
    count=c_size_t,
    candidates=POINTER(POINTER(infer_candidate)),
    nearest=POINTER(infer_candidate),
    reason=c_char_p,
    tried=c_int,
    too_large=c_int,
)

# ---- Requests ----

infer_choice = struct("infer_choice", token=c_int32, logprob=c_float)
infer_output = struct(
    "infer_output",
    token=c_int32,
    text=c_void_p,
    text_length=c_size_t,
    finish=c_int,
    cached_tokens=c_size_t,
    logprob=c_float,
    likeliest_count=c_int,
    likeliest=c_void_p,
    special_count=c_size_t,
    specials=c_void_p,
    stop=c_char_p,
    queue_seconds=c_double,
    seconds=c_double,
    draft_tokens=c_size_t,
    accepted_tokens=c_size_t,
)
infer_piece = struct(
    "infer_piece",
    kind=c_int,
    text=c_void_p,
    text_length=c_size_t,
    call=c_int,
    id=c_char_p,
    name=c_char_p,
)
infer_tool_call = struct("infer_tool_call", id=c_char_p, name=c_char_p, arguments=c_char_p)
infer_reply_info = struct(
    "infer_reply_info",
    piece_count=c_size_t,
    pieces=POINTER(infer_piece),
    reasoning=c_void_p,
    content=c_void_p,
    reasoning_length=c_size_t,
    content_length=c_size_t,
    call_count=c_size_t,
    calls=POINTER(infer_tool_call),
)
glue_source = struct(
    "glue_source", engine=c_void_p, model=c_void_p, tokenizer=c_void_p, chat=c_void_p
)
glue_request = struct(
    "glue_request",
    choice_count=c_int,
    prompt=POINTER(c_int32),
    tokens=POINTER(c_int32),
    prompt_count=c_size_t,
    token_count=c_size_t,
    text=c_void_p,
    text_length=c_size_t,
    scores=POINTER(infer_choice),
    prompt_scores=POINTER(infer_choice),
    score_width=c_int,
    prompt_score_width=c_int,
    prompt_ranks=POINTER(c_int32),
    last=POINTER(infer_output),
    reply=POINTER(infer_reply_info),
    warning=c_char_p,
)
