"""Questions that config.json alone answers. No weights are downloaded or loaded."""

import contextlib
from typing import TYPE_CHECKING

from ._model import Model
from ._options import plan_options
from ._scope import Scope
from .plans import Plan, read_plan
from .settings import Settings, StrPath, read_settings

if TYPE_CHECKING:
    from typing_extensions import Unpack


def plan(model: StrPath | None = None, **settings: "Unpack[Settings]") -> Plan:
    """What each rank of `LLM(model, **settings)` would hold."""
    known = read_settings(model, settings)
    options = plan_options(known)
    with contextlib.closing(Scope()) as scope:
        opened = Model(scope, model, known, samples=False)
        return read_plan(opened.files.name, opened.info(), opened.plan(options))
