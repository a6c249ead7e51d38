"""A model and its plan, which need no weights."""

import os
import re
from collections.abc import Mapping
from ctypes import byref, c_char_p, c_void_p
from typing import Any

from ._files import find_model
from ._native import call, lib, logger, optional_string
from ._options import model_options, plan_options, same_names
from ._scope import Scope
from ._structs import ENUMS
from .errors import ArgumentError

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def choose_model(settings: Mapping[str, Any]) -> str:
    """As the command does: the plan's `model:`, or else INFER_MODEL, or else the default."""
    named, options = c_char_p(), plan_options(settings)
    options.callbacks = type(options.callbacks)()  # planning repeats the file's warnings
    try:
        call(lib.infer_plan_model_name, byref(options), byref(named))
        name = os.fsdecode(named.value or b"") or os.environ.get("INFER_MODEL")
    finally:
        lib.infer_free(named)
    if not name:
        logger.info("using the default model, %s", DEFAULT_MODEL)
    return name or DEFAULT_MODEL


class Model:
    """Its handles belong to `scope`."""

    def __init__(
        self, scope: Scope, model: object, settings: Mapping[str, Any], *, samples: bool
    ) -> None:
        self.scope = scope
        self.files = find_model(
            choose_model(settings) if model is None else model,
            settings.get("revision"),
            cache_dir=settings.get("download_dir"),
            token=settings.get("hf_token"),
            local_files_only=bool(settings.get("local_files_only")),
        )
        if samples:
            self.files.fetch_sampling_defaults()
        self.folder = os.fsencode(self.files.path)
        functions = lib.infer_model_open_with, lib.infer_model_close
        self.handle = scope.open(*functions, self.folder, byref(model_options(settings)))
        if "quantization" in settings:
            self.check_quantization(str(settings["quantization"]))

    def info(self) -> Any:
        """C's memory, which lasts as long as the scope."""
        return lib.infer_model_describe(self.handle).contents

    def check_quantization(self, wanted: str) -> None:
        """vLLM's keyword, which here can only agree with the checkpoint."""
        found = optional_string(self.info().quantization) or "not quantized"
        method = re.sub("_marlin$|(?<=^modelopt).*", "", wanted.lower()).replace("_", "-")
        method = "int" if method == "moe-wna16" else method
        if not self.info().quantization or method not in found:
            raise ArgumentError(
                f"quantization={wanted!r} does not match {self.files.name}, which is {found}; "
                "leave it out, or quantize a 16-bit model with quantize='int8' or 'int4'"
            )

    def plan(self, options: Any) -> c_void_p:
        self.scope.borrowed.append(options)
        return self.scope.open(
            lib.infer_plan_create, lib.infer_plan_close, self.handle, byref(options)
        )


def add_draft_model(scope: Scope, engine: Any, settings: Mapping[str, Any]) -> Model | None:
    """Plans it for an engine's options, if they use one. It shares only two of the plan's."""
    if "draft_model" not in settings:
        if "draft_tp" in settings or "draft_gpus" in settings:
            raise ArgumentError("draft_tp and draft_gpus need draft_model")
        return None
    if (mode := ENUMS["INFER_SPECULATE_"][engine.speculate]) != "auto":
        logger.warning("draft_model has no effect, as speculation is %r", mode)
        return None
    access = same_names(settings, "download_dir", "hf_token", "local_files_only")
    draft = Model(scope, settings["draft_model"], access, samples=False)
    own = {"tp": settings.get("draft_tp"), **same_names(settings, "deterministic")}
    if not draft.info().quantization:
        own["quantize"] = settings.get("quantize")
    engine.draft_model = draft.plan(plan_options(own))
    return draft
