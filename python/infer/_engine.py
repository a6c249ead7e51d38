"""A loaded model: the handles behind an LLM."""

import copy
import random
import tempfile
from collections.abc import Mapping
from ctypes import byref, c_int32, c_void_p
from pathlib import Path
from typing import Any

from . import _structs as c
from ._files import TEMPLATE, VOCABULARIES
from ._hardware import check_objective, choose_here
from ._machines import follow, is_follower, meeting
from ._model import Model, add_draft_model
from ._native import CALLBACKS, call, lib, logger, string, take_text, take_tokens
from ._options import DEFAULT_SEQUENCES, choose_gpus, engine_options, plan_options
from ._progress import ProgressBar
from ._prompts import Prompt
from ._scope import Scope
from ._values import c_array, c_string, utf8
from .errors import Error, FileError, UnsupportedError


class Engine(Scope):
    def __init__(self) -> None:
        super().__init__()
        self.tokenizer = self.chat = c_void_p()
        self.no_text: Error | None = None  # why it takes no text, and why no conversation
        self.no_chat: Error | None = None
        self.spellings: dict[int, str] = {}

    def load(self, name: object, settings: Mapping[str, Any]) -> None:
        with meeting(self, settings) as machines:
            if not is_follower(machines):
                self.lead(name, settings, machines)
                return
            follow(self, name, settings, machines)
        raise SystemExit(0)  # the rest of the script is the first machine's

    def lead(self, name: object, settings: Mapping[str, Any], machines: c_void_p) -> None:
        """Whatever can be refused without the weights is, before they are downloaded."""
        check_objective(settings)
        options = engine_options(settings)
        options.machines = machines
        seed = settings.get("seed")
        self.seeds = None if seed is None else random.Random(str(seed))
        self.model = model = Model(self, name, settings, samples=True)
        self.vocab_size: int = model.info().vocab_size
        draft = add_draft_model(self, options, settings)
        if settings.get("tp") == "auto":
            settings = {**settings, **choose_here(model, options, settings)}
            choose_gpus(options, settings)
        self.plan = model.plan(plan_options(settings))
        options.max_sequences = settings.get("max_sequences", DEFAULT_SEQUENCES)
        self.open_tokenizer()
        self.open_chat(settings.get("chat_template"))
        if draft:
            draft.files.fetch_tokenizer()
        if not options.random_weights:
            for each in filter(None, (draft, model)):
                each.files.fetch_weights()
        options.tokenizer = self.tokenizer
        self.handle = self.open_engine(options, settings.get("progress"))
        self.source = c.glue_source(self.handle, model.handle, self.tokenizer, self.chat)
        info = lib.infer_engine_describe(self.handle).contents
        self.device = string(info.device)
        self.max_context: int = info.max_context
        self.max_sequences: int = info.max_sequences
        chose_cpu = self.device == "cpu" and "device" not in settings and not options.float32
        if chose_cpu and Path("/dev/nvidiactl").exists():
            logger.warning("using the CPU, though there is a GPU; device='cuda' will say why")

    def open_tokenizer(self) -> None:
        files = self.model.files
        files.fetch_tokenizer()
        if files.has(*VOCABULARIES):
            functions = lib.infer_tokenizer_open, lib.infer_tokenizer_close
            self.tokenizer = self.open_quietly(*functions, self.model.folder)
        else:
            self.no_text = FileError(f"{files.name} has no tokenizer.json, so it takes only ids")

    def open_chat(self, template: object) -> None:
        """A fault in the model's own template matters only to a chat."""
        if isinstance(template, str) and ("{{" in template or "{%" in template):
            with tempfile.NamedTemporaryFile(prefix="chat_template-") as file:
                Path(file.name).write_bytes(utf8("chat_template", template))
                self.open_chat(Path(file.name))
            return
        path = None if template is None else c_string("chat_template", template)
        functions = lib.infer_chat_open, lib.infer_chat_close
        try:
            self.chat = self.open(*functions, self.model.folder, path, byref(CALLBACKS))
        except (FileError, UnsupportedError) as failure:
            if path is not None:
                raise
            self.no_chat = copy.copy(failure)
        if not self.chat and not self.no_chat:
            self.no_chat = self.explain_no_template()

    def explain_no_template(self) -> Error:
        files, advice = self.model.files, "or give the LLM one as chat_template"
        if TEMPLATE in files.unanswered:
            return FileError(
                f"the cache has no chat template for {files.name}, and the hub has not said that "
                f"there is none; fetch it with `infer pull`, {advice}"
            )
        return UnsupportedError(f"{files.name} has no chat template; use generate(), {advice}")

    def open_engine(self, options: Any, progress: bool | None) -> c_void_p:
        bar = ProgressBar(progress, desc="loading", unit="B", unit_scale=True, leave=False)

        def report(_user: int | None, done: int, total: int) -> bool:
            bar.show(done, total)
            return not self.closed

        options.callbacks.progress = c.progress_function(report)
        try:
            return self.open(
                lib.infer_engine_open, lib.infer_engine_close, self.plan, byref(options)
            )
        finally:
            bar.close()

    def check_health(self) -> None:
        self.run(call, lib.infer_engine_check, self.handle)

    def check_can_encode(self, key: str) -> None:
        if key != "tokens" and self.no_text:
            raise copy.copy(self.no_text)
        if key == "messages" and self.no_chat:
            raise copy.copy(self.no_chat)

    def encode(self, prompt: Prompt) -> list[int]:
        self.check_can_encode(prompt.key)
        text = prompt.json()
        return self.run(take_tokens, lib.glue_tokens_encode, byref(self.source), text, len(text))

    def encode_bare(self, text: str) -> list[int]:
        self.check_can_encode("prompt")
        data = utf8("the text", text)
        return self.run(take_tokens, lib.infer_tokenize_bare, self.tokenizer, data, len(data))

    def decode(self, tokens: object) -> str:
        self.check_can_encode("prompt")
        ids = c_array("tokens", c_int32, tokens)
        return self.run(take_text, lib.infer_detokenize, self.tokenizer, ids, len(ids))

    def spell(self, token: int) -> str | None:
        """The text that a token adds. Call it only under a `run`."""
        if token not in self.spellings and not self.no_text:
            self.spellings[token] = take_text(lib.infer_token_bytes, self.tokenizer, token)
        return self.spellings.get(token)
