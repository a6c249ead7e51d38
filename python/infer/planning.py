"""Questions that config.json alone answers. No weights are downloaded or loaded."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from ctypes import byref, c_uint64, c_void_p, sizeof
from typing import TYPE_CHECKING, Any

from . import _structs as c
from ._hardware import Hardware, check_objective
from ._model import Model, add_draft_model
from ._native import call, lib, options
from ._options import choose_gpus, engine_options, plan_options
from ._prompts import as_list, is_list
from ._scope import Scope
from ._values import assign, c_value, quantity
from .errors import ArgumentError
from .plans import Fit, Plan, Search, read_fit, read_plan
from .settings import Settings, StrPath, read_settings

if TYPE_CHECKING:
    from typing_extensions import Unpack

WORKLOAD = ("batch", "depth", "prompt_tokens", "new_tokens")


class PlanSettings(Settings, total=False):
    """With the work that an estimate is for."""

    batch: int | None
    depth: int | None
    prompt_tokens: int | None
    new_tokens: int | None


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


class Question:
    """What `plan` and `search` start from."""

    def __init__(self, scope: Scope, model: object, given: Mapping[str, object]) -> None:
        self.work = c.infer_workload()
        assign(self.work, **{name: given.get(name) for name in WORKLOAD})
        others = {name: value for name, value in given.items() if name not in WORKLOAD}
        self.settings = read_settings(model, others)
        self.engine = engine_options(self.settings)
        self.model = Model(scope, model, self.settings, samples=False)

    def hardware(self, described: object) -> Hardware:
        add_draft_model(self.model.scope, self.engine, self.settings)
        return Hardware(self.model, self.engine, described, machines=self.settings.get("machines"))

    def fit(self, handle: c_void_p, ranks: int, sizes: list[int], on: Hardware | None) -> Fit:
        if not on:
            add_draft_model(self.model.scope, self.engine, self.settings)
        planned = lib.infer_plan_describe(handle).contents
        engine = type(self.engine).from_buffer_copy(self.engine)
        engine.max_sequences = self.settings.get("max_sequences", planned.max_sequences or 1)
        engine.max_context = engine.max_context or planned.max_context
        found = c.infer_fit(size=sizeof(c.infer_fit))
        arguments = handle, *map(byref, (engine, fit_options(sizes, ranks), found))
        if on and (on.info.machines > 1 or not on.info.is_here):
            self.model.scope.run_apart(call, lib.infer_hardware_capacity, on.handle, *arguments)
        else:
            self.model.scope.run_apart(call, lib.infer_plan_capacity, *arguments)
        return read_fit(found, ranks)


def plan(
    model: StrPath | None = None,
    *,
    memory: int | str | Sequence[int | str] | None = None,
    hardware: StrPath | Mapping[str, Any] | None = None,
    **settings: "Unpack[PlanSettings]",
) -> Plan:
    """What each rank of `LLM(model, **settings)` would hold.

    It has a `fit` for GPUs with so much free `memory`, or for the `device` or `gpus` here. With
    `hardware`, such as "8xH100", it has a `fit`, an `estimate`, and by default a rank a device.
    """
    with contextlib.closing(Scope()) as scope:
        asked = Question(scope, model, settings)
        known, is_automatic = asked.settings, asked.settings.get("tp") == "auto"
        check_objective(known)
        if memory is not None and (hardware is not None or is_automatic):
            raise ArgumentError("memory gives no speeds; give hardware alone, as in '8xH100:70GB'")
        sizes = [] if memory is None else read_memory(memory, known)
        on = asked.hardware(hardware or "here") if hardware or is_automatic else None
        if on:
            known |= on.choose(known, asked.work) if is_automatic else on.all_devices(known)
            choose_gpus(asked.engine, known)
            assign(asked.engine, max_sequences=known.get("max_sequences"))
            asked.engine.max_context = engine_options(known).max_context
        handle = asked.model.plan(plan_options(known))
        found = read_plan(asked.model.files.name, asked.model.info(), handle)
        if not (on or sizes or "device" in known or "gpus" in known):
            return found
        fit = asked.fit(handle, len(found.ranks), sizes, on)
        estimate = on.estimate(handle, asked.work) if on else None
        return dataclasses.replace(found, fit=fit, estimate=estimate)


def search(
    model: StrPath | None = None,
    *,
    hardware: StrPath | Mapping[str, Any] = "here",
    **settings: "Unpack[PlanSettings]",
) -> Search:
    """The best plans that fit the hardware, by their estimates. What the settings give is kept."""
    with contextlib.closing(Scope()) as scope:
        asked = Question(scope, model, settings)
        return asked.hardware(hardware).search(asked.settings, asked.work)
