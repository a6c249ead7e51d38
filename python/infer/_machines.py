"""An LLM on several machines, each of which runs the same script."""

import contextlib
from collections.abc import Iterator, Mapping
from ctypes import POINTER, byref, c_double, c_int, c_void_p
from typing import Any

from . import _structs as c
from ._hardware import plan_settings
from ._model import Model
from ._native import CALLBACKS, call, lib, options
from ._options import engine_options, plan_options
from ._scope import Scope
from ._values import c_value

MESSAGE_BYTES = 1000


@contextlib.contextmanager
def meeting(scope: Scope, settings: Mapping[str, Any]) -> Iterator[c_void_p]:
    """The scope's machines, or NULL for one. An exception in the block ends the others too."""
    made = options(c.infer_machines_options)
    made.callbacks = CALLBACKS
    made.count = c_value("machines", c_int, settings.get("machines", 1))
    timeout = settings.get("machine_timeout", made.timeout_seconds)
    made.timeout_seconds = c_value("machine_timeout", c_double, timeout)
    if made.count == 1:
        yield c_void_p()
        return
    machines = scope.open(lib.infer_machines_open, lib.infer_machines_close, byref(made))
    try:
        yield machines
    except BaseException as failure:
        cause = (str(failure) or type(failure).__name__).encode(errors="replace")
        lib.infer_machines_abort(machines, byref(c.infer_error(message=cause[:MESSAGE_BYTES])))
        raise


def is_follower(machines: c_void_p) -> bool:
    return bool(machines) and lib.infer_machines_describe(machines).contents.index > 0


def follow(scope: Scope, name: object, settings: Mapping[str, Any], machines: c_void_p) -> None:
    """Runs this machine's ranks until the first closes its LLM."""
    engine = engine_options(settings)
    engine.machines = machines
    model = Model(scope, name, settings, samples=False)
    if not engine.random_weights:
        model.files.fetch_weights()
    if settings.get("tp") == "auto":  # the first machine chooses
        chosen = POINTER(c.infer_plan_options)()
        scope.run_apart(call, lib.infer_machines_wait, machines, byref(chosen))
        if not chosen:
            return
        settings = {**settings, **plan_settings(chosen.contents)}
        if "sharding" in settings:
            settings.pop("sharding_text", None)
    plan = model.plan(plan_options(settings))
    scope.run_apart(call, lib.infer_engine_follow, plan, byref(engine))
