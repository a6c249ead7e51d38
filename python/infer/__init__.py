"""Runs a Hugging Face model across several GPUs or CPU cores, in this process.

with infer.LLM("OWNER/NAME", tp=2) as llm:
    print(llm.chat([{"role": "user", "content": "Why is the sky blue?"}]).text)
"""

from ._native import lib as _lib
from .errors import (
    ArgumentError,
    ClosedError,
    DeviceError,
    Error,
    FileError,
    NumericError,
    OutOfMemoryError,
    UnsupportedError,
)
from .llm import LLM, Stats
from .planning import plan, search
from .plans import Plan, Search
from .replies import Chunk, Logprob, Output, Reply, ToolCall, ToolCallPiece, Usage
from .sampling_params import SamplingParams, StructuredOutputsParams

__version__: str = _lib.infer_version().decode()

__all__ = [
    "LLM",
    "ArgumentError",
    "Chunk",
    "ClosedError",
    "DeviceError",
    "Error",
    "FileError",
    "Logprob",
    "NumericError",
    "OutOfMemoryError",
    "Output",
    "Plan",
    "Reply",
    "SamplingParams",
    "Search",
    "Stats",
    "StructuredOutputsParams",
    "ToolCall",
    "ToolCallPiece",
    "UnsupportedError",
    "Usage",
    "plan",
    "search",
]
