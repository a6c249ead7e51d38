"""Questions that config.json alone answers. No weights are downloaded or loaded."""

import contextlib
import dataclasses
from collections.abc import Sequence
from ctypes import byref, c_uint64, sizeof
from typing import TYPE_CHECKING, Any

from . import _structs as c
from ._model import Model, add_draft_model
from ._native import call, lib, options
from ._options import engine_options, plan_options
from ._prompts import as_list, is_list
from ._scope import Scope
from ._values import c_value, quantity
from .errors import ArgumentError
from .plans import Plan, read_fit, read_plan
from .settings import Settings, StrPath, read_settings

if TYPE_CHECKING:
    from typing_extensions import Unpack


def read_memory(memory: object, settings: dict[str, Any]) -> list[int]:
    """Several sizes give the number of ranks; and their shares, unless tensor_split does."""
    listed = as_list(memory) if is_list(as_list(memory)) else [memory]
    sizes = [c_value("memory", c_uint64, quantity("memory", each, "bytes")) for each in listed]
    if not sizes or not all(sizes):
        raise ArgumentError("memory needs a size above 0")
    if len(sizes) > 1:
        settings.setdefault("tensor_split", sizes)
    return sizes


def fit_options(sizes: list[int], ranks: int) -> Any:
    made = options(c.infer_fit_options)
    made.advise = True
    if len(sizes) not in (0, 1, ranks):
        raise ArgumentError(f"memory needs one size, or one for each of the {ranks} ranks")
    if sizes:
        made.rank_bytes = (c_uint64 * ranks)(*sizes * (ranks // len(sizes)))
    return made


def plan(
    model: StrPath | None = None,
    *,
    memory: int | str | Sequence[int | str] | None = None,
    **settings: "Unpack[Settings]",
) -> Plan:
    """What each rank of `LLM(model, **settings)` would hold.

    It has a `fit` for GPUs with so much free `memory`, or for the `device` or `gpus` here.
    """
    known = read_settings(model, settings)
    sizes = [] if memory is None else read_memory(memory, known)
    split, engine = plan_options(known), engine_options(known)
    with contextlib.closing(Scope()) as scope:
        opened = Model(scope, model, known, samples=False)
        handle = opened.plan(split)
        found = read_plan(opened.files.name, opened.info(), handle)
        if not (sizes or "device" in known or "gpus" in known):
            return found
        engine.max_sequences = opened.sequences(handle, known, 1)
        add_draft_model(scope, engine, known)
        how, fit = fit_options(sizes, len(found.ranks)), c.infer_fit(size=sizeof(c.infer_fit))
        scope.run_apart(call, lib.infer_plan_capacity, handle, *map(byref, (engine, how, fit)))
        return dataclasses.replace(found, fit=read_fit(fit, len(found.ranks)))
