"""The C functions, and their statuses as exceptions. Every call releases the GIL."""

import logging
from ctypes import (
    POINTER,
    Structure,
    byref,
    c_bool,
    c_char_p,
    c_int,
    c_int32,
    c_size_t,
    c_void_p,
    sizeof,
    string_at,
)
from typing import Any

from . import _library, errors
from . import _structs as c

logger = logging.getLogger("infer")
lib = _library.load()

P = c_void_p
# Each function's result and parameters. A test compares them with the headers.
FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "infer_version": (c_char_p,),
    "infer_free": (None, P),
    "infer_tokenizer_open": (c_int, P, P, P),
    "infer_tokenizer_close": (None, P),
    "infer_tokenize_bare": (c_int, P, P, c_size_t, P, P, P),
    "infer_detokenize": (c_int, P, P, c_size_t, P, P, P),
    "infer_token_bytes": (c_int, P, c_int32, P, P, P),
    "infer_chat_open": (c_int, P, P, P, P, P),
    "infer_chat_close": (None, P),
    "infer_model_options_init": (None, P, c_size_t),
    "infer_model_open_with": (c_int, P, P, P, P),
    "infer_model_close": (None, P),
    "infer_model_describe": (POINTER(c.infer_model_info), P),
    "infer_plan_options_init": (None, P, c_size_t),
    "infer_plan_create": (c_int, P, P, P, P),
    "infer_plan_close": (None, P),
    "infer_plan_describe": (POINTER(c.infer_plan_info), P),
    "infer_plan_model_name": (c_int, P, P, P),
    "infer_plan_file_sizes": (c_int, P, P, P, P),
    "infer_fit_options_init": (None, P, c_size_t),
    "infer_plan_capacity": (c_int, P, P, P, P, P),
    "infer_hardware_options_init": (None, P, c_size_t),
    "infer_hardware_open": (c_int, P, P, P),
    "infer_hardware_close": (None, P),
    "infer_hardware_describe": (POINTER(c.infer_hardware_info), P),
    "infer_hardware_place": (c_int, P, c_int, P, P, P),
    "infer_hardware_capacity": (c_int, P, P, P, P, P, P),
    "infer_plan_estimate": (c_int, P, P, P, P, P, P),
    "infer_search_options_init": (None, P, c_size_t),
    "infer_search_run": (c_int, P, P, P, P, P),
    "infer_search_close": (None, P),
    "infer_search_describe": (POINTER(c.infer_search_info), P),
    "infer_machines_options_init": (None, P, c_size_t),
    "infer_machines_open": (c_int, P, P, P),
    "infer_machines_close": (None, P),
    "infer_machines_describe": (POINTER(c.infer_machines_info), P),
    "infer_machines_abort": (None, P, P),
    "infer_machines_wait": (c_int, P, P, P),
    "infer_engine_follow": (c_int, P, P, P),
    "infer_engine_options_init": (None, P, c_size_t),
    "infer_engine_open": (c_int, P, P, P, P),
    "infer_engine_close": (None, P),
    "infer_engine_describe": (POINTER(c.infer_engine_info), P),
    "infer_engine_read_stats": (None, P, P),
    "infer_engine_check": (c_int, P, P),
    "infer_constraint_close": (None, P),
    "glue_release": (None, P, P),
    "glue_parse_quantity": (c_bool, P, c_bool, P),
    "glue_constraint_create": (c_int, P, c_size_t, P, P),
    "glue_tokens_encode": (c_int, P, P, c_size_t, P, P, P),
    "glue_request_submit": (c_int, P, P, c_size_t, P, c_int, P, P, P),
    "glue_request_read": (c_int, P, c_bool, c_int, P),
    "glue_request_cancel": (None, P),
    "glue_request_close": (None, P),
}
for _name, (_result, *_parameters) in FUNCTIONS.items():
    getattr(lib, _name).restype = _result
    getattr(lib, _name).argtypes = _parameters

EXCEPTIONS: dict[str, type[errors.Error]] = {
    "error_argument": errors.ArgumentError,
    "error_file": errors.FileError,
    "error_unsupported": errors.UnsupportedError,
    "error_memory": errors.OutOfMemoryError,
    "error_device": errors.DeviceError,
    "error_numeric": errors.NumericError,
}
LOG_LEVELS = (logging.DEBUG, logging.INFO, logging.WARNING)
CLOSED = "the LLM is closed"


def call(function: Any, *arguments: object) -> bool:
    """Calls a function whose last parameter is an error. False means that it timed out."""
    error = c.infer_error()
    status: str = c.ENUMS["INFER_"][function(*arguments, byref(error))]
    if status in EXCEPTIONS:
        raise EXCEPTIONS[status](string(error.message))
    if status == "cancelled":  # only closing cancels what is still being waited for
        raise errors.ClosedError(CLOSED)
    return status == "ok"


def options(kind: type[Structure]) -> Any:
    """An options struct, with its defaults."""
    made = kind()
    getattr(lib, f"{kind.__name__}_init")(byref(made), sizeof(made))
    return made


def string(text: bytes) -> str:
    return text.decode(errors="replace")  # it may hold a path, or part of a character


def optional_string(text: bytes | None) -> str | None:
    return None if text is None else string(text)


def text_at(address: int | None, end: int, start: int = 0) -> str:
    return string(string_at(address + start, end - start)) if address else ""


def take_text(function: Any, *arguments: object) -> str:
    """Calls a function that allocates a text and gives its length."""
    text, length = c_void_p(), c_size_t()
    try:
        call(function, *arguments, byref(text), byref(length))
        return text_at(text.value, length.value)
    finally:
        lib.infer_free(text)


def take_tokens(function: Any, *arguments: object) -> list[int]:
    """Calls a function that allocates token ids and gives their count."""
    tokens, count = POINTER(c_int32)(), c_size_t()
    try:
        call(function, *arguments, byref(tokens), byref(count))
        return list(tokens[: count.value])
    finally:
        lib.infer_free(tokens)


def log(_user: int | None, level: int, line: bytes) -> None:
    logger.log(LOG_LEVELS[level], "%s", string(line))


CALLBACKS = c.infer_callbacks(log=c.log_function(log))
