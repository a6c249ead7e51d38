"""Described hardware: a plan's speed on it, and the search for the best plan."""

from collections.abc import Mapping
from ctypes import addressof, byref, c_int, sizeof
from typing import Any

from . import _structs as c
from ._model import Model
from ._native import call, lib, logger, optional_string, options, string
from ._options import plan_options
from ._values import assign, c_enum, c_string, to_json
from .errors import ArgumentError
from .plans import Candidate, Estimate, Search, copied

# These are the command's, in src/cli/hardware.h. Without max_context, tp="auto" wants room for
# this context, and times a short exchange.
ROOMY_CONTEXT, PROMPT_TOKENS, NEW_TOKENS = 8192, 512, 64
ALIKE_PERCENT = 5  # memories that are this close get equal shares


class Hardware:
    """Its handles belong to the model's scope. `engine` holds the options that plans run with."""

    def __init__(self, model: Model, engine: Any, described: object, **how: object) -> None:
        self.model, self.scope, self.engine = model, model.scope, engine
        wanted = options(c.infer_hardware_options)
        wanted.engine = addressof(engine)
        assign(wanted, **how)
        if isinstance(described, Mapping):
            wanted.text = to_json("hardware", described)
        else:
            wanted.name = c_string("hardware", described)
        self.scope.borrowed += engine, wanted
        functions = lib.infer_hardware_open, lib.infer_hardware_close
        self.handle = self.scope.open(*functions, byref(wanted))
        self.info = lib.infer_hardware_describe(self.handle).contents
        device = c.ENUMS["INFER_DEVICE_"][engine.device]
        if device != "auto" and self.info.on_gpu != (device == "cuda"):
            gpus = "GPUs" if self.info.on_gpu else "no GPUs"
            raise ArgumentError(f"device is {device!r}, and the hardware has {gpus}")

    def all_devices(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """A rank on each device, unless sizes are given, with shares that follow their memory."""
        if "tensor_split" in settings:
            return {}
        info, plan = self.info, plan_options(settings)
        count = self.engine.gpu_count * info.machines or info.device_count
        files_tp, files_pp = c_int(), c_int()
        plan.callbacks = c.infer_callbacks()  # planning repeats the file's warnings
        call(lib.infer_plan_file_sizes, byref(plan), byref(files_tp), byref(files_pp))
        if info.on_gpu and max(files_tp.value, 1) * max(files_pp.value, 1) > count:
            files_tp.value = files_pp.value = 0  # planning then says what the file asked for
        pp = plan.pp if "pp" in settings else files_pp.value or 1
        tp = plan.tp if "tp" in settings else files_tp.value or max(count // max(pp, 1), 1)
        sizes = {"tp": tp, "pp": pp}
        if not (tp > 0 and 0 < tp * pp <= c.MAX_RANKS):
            return sizes  # for the planner to refuse
        places = (c_int * (tp * pp))()
        call(lib.infer_hardware_place, self.handle, len(places), byref(self.engine), places)
        shares = [info.devices[place].memory_bytes / 2**30 for place in places]
        if not info.on_gpu or max(shares) <= (1 + ALIKE_PERCENT / 100) * min(shares):
            return sizes
        rounded = [int(each + 0.5) if each >= 8 else each for each in shares]
        return {**sizes, "tensor_split": rounded}

    def estimate(self, plan: object, work: Any) -> Estimate:
        found = c.infer_estimate(size=sizeof(c.infer_estimate))
        arguments = plan, self.handle, *map(byref, (self.engine, work, found))
        self.scope.run_apart(call, lib.infer_plan_estimate, *arguments)
        return read_estimate(found)

    def search(self, settings: Mapping[str, Any], work: Any) -> Search:
        """It leaves the sizes that the settings give as they are."""
        plan = plan_options({**settings, "enable_expert_parallel": False})
        has_file = plan.path or plan.text
        if settings.get("enable_expert_parallel") and not (has_file or plan.moe_ep):
            plan.text = b"tp_plan: {experts: expert}"  # a group for each rank, however many
        wanted = options(c.infer_search_options)
        wanted.plan, wanted.engine, wanted.work = addressof(plan), addressof(self.engine), work
        assign(
            wanted,
            objective=c_enum("objective", "INFER_OBJECTIVE_", settings.get("objective")),
            tp=None if settings.get("tp") == "auto" else settings.get("tp"),
            pp=settings.get("pp"),
        )
        self.scope.borrowed += plan, wanted
        functions = lib.infer_search_run, lib.infer_search_close
        handle = self.scope.open(*functions, self.model.handle, self.handle, byref(wanted))
        found = lib.infer_search_describe(handle).contents
        return copied(
            Search,
            found,
            hardware=string(self.info.summary),
            candidates=[read_candidate(each.contents) for each in found.candidates[: found.count]],
            nearest=read_candidate(found.nearest.contents) if found.nearest else None,
        )

    def choose(self, settings: Mapping[str, Any], work: Any) -> dict[str, Any]:
        """The settings of the best plan; or of the nearest, with the context that it misses."""
        found = self.search(settings, work)
        chosen = found.candidates[0] if found.candidates else found.nearest
        assert chosen is not None
        logger.info('tp="auto" chose %s, on %s', chosen.settings, found.hardware)
        if found.candidates or self.engine.max_context:
            return chosen.settings
        judged = chosen.estimate
        context = judged.depth + judged.prompt_tokens + judged.new_tokens
        return {**chosen.settings, "max_context": context}


def check_objective(settings: Mapping[str, Any]) -> None:
    if "objective" in settings and settings.get("tp") != "auto":
        raise ArgumentError('objective needs tp="auto"')


def choose_here(model: Model, engine: Any, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that tp="auto" stands for on this machine."""
    roomy, work = type(engine).from_buffer_copy(engine), c.infer_workload()
    context = min(model.info().max_context, ROOMY_CONTEXT)
    if not engine.max_context and context >= PROMPT_TOKENS + NEW_TOKENS:
        roomy.max_context = context
        work.prompt_tokens, work.new_tokens = PROMPT_TOKENS, NEW_TOKENS
    here = Hardware(model, roomy, "here", machines=settings.get("machines", 1), untimed=True)
    chosen = here.choose(settings, work)
    judged = "max_sequences", "max_context"  # and not those to load for
    return {name: value for name, value in chosen.items() if name not in judged}


def read_estimate(estimate: Any) -> Estimate:
    def parts(seconds: Any) -> dict[str, float]:
        return dict(zip(c.ENUMS["INFER_TIME_"], seconds, strict=True))

    return copied(
        Estimate,
        estimate,
        **{name: getattr(estimate.work, name) for name, *_ in c.infer_workload._fields_},
        prefill_parts=parts(estimate.prefill_parts),
        token_parts=parts(estimate.token_parts),
    )


def plan_settings(plan: Any) -> dict[str, Any]:
    """The sizes, shares and text of a plan's options, as keywords."""
    settings = {
        "tp": plan.tp,
        "pp": plan.pp,
        "moe_ep": plan.moe_ep,
        "tensor_split": plan.tensor_split and plan.tensor_split[: plan.tp * plan.pp],
        "sharding_text": optional_string(plan.text),
    }
    return {name: value for name, value in settings.items() if value}


def read_candidate(candidate: Any) -> Candidate:
    settings, engine = plan_settings(candidate.plan.contents), candidate.engine.contents
    if not candidate.replicated:  # then any text is the caller's own
        settings.pop("sharding_text", None)
    if engine.gpu_count:
        settings["gpus"] = engine.gpus[: engine.gpu_count]
    if engine.max_sequences > 1:
        settings["max_sequences"] = engine.max_sequences
    if candidate.machines > 1:
        settings["machines"] = candidate.machines
    estimate = read_estimate(candidate.estimate.contents)
    return copied(Candidate, candidate, settings=settings, estimate=estimate)
