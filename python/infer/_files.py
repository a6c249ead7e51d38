"""A model's files: a folder, or those of a model on the hub that the command would fetch.

The choice of files follows src/hub/hub.c, and a test compares the two.
"""

import json
import os
import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from ._native import logger
from ._values import c_string, wrong_type
from .errors import ArgumentError, FileError, UnsupportedError

ADAPTER = "adapter_config.json"
CONFIG = "config.json"
TEMPLATE = "chat_template.jinja"
TOKENIZER = "tokenizer.json"
VOCABULARIES = (TOKENIZER, "tiktoken.model", "tekken.json")
WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
NAMES_BYTES = 256 << 10  # of a header or an index: those of many layers


def is_weights_name(file: object) -> bool:
    """The model chooses these names, and they become paths in the cache."""
    path = PurePosixPath(str(file))
    is_plain = str(path) == file and not path.is_absolute() and ".." not in path.parts
    return is_plain and path.suffix in (".safetensors", ".json")


class Folder:
    """A model whose files are all there. Each `fetch_` method makes sure of one part."""

    def __init__(self, name: str, path: Path) -> None:
        self.name = name
        self.path = path
        self.unanswered: set[str] = set()  # files that the model may have, though they are not here

    def has(self, *files: str) -> bool:
        return any((self.path / file).exists() for file in files)

    def fetch_sampling_defaults(self) -> None:
        pass

    def fetch_tokenizer(self) -> None:
        pass

    def fetch_weights(self) -> None:
        pass


class HubModel(Folder):
    """It stays at the commit that the cache has, and asks only what the cache cannot tell."""

    def __init__(self, name: str, revision: str | None, **access: Any) -> None:
        self.name = name
        self.revision = revision
        self.access = access
        self.silence = ""  # why the hub gave no answer, once it has not
        config = self.cached(CONFIG)
        if not isinstance(config, str):
            config = self.download(CONFIG, required=True)
        super().__init__(name, Path(str(config)).parent)
        self.revision = self.path.name
        self.fetch_quantizer_files()

    def cached(self, file: str) -> object:
        """A path; None if the cache cannot tell; or else a mark that the file is absent."""
        import huggingface_hub as hub  # slow to import
        from huggingface_hub.errors import HFValidationError

        try:
            return hub.try_to_load_from_cache(
                self.name, file, self.access["cache_dir"], self.revision
            )
        except HFValidationError as cause:
            raise ArgumentError(f"cannot fetch {self.name}: {cause}") from cause

    @cached_property
    def listed(self) -> set[str] | None:
        """The commit's files, if `hf download` has saved their list. Older versions save none."""
        import huggingface_hub as hub
        from huggingface_hub import errors

        if not hasattr(hub, "get_cached_repo_tree"):
            return None
        try:
            files = hub.get_cached_repo_tree(
                self.name, revision=self.revision, cache_dir=self.access["cache_dir"]
            )
        except errors.CachedRepoTreeNotFoundError:
            return None
        return {file.path for file in files}

    def fetch(self, file: str, *, required: bool = False, dispensable: bool = False) -> bool:
        """Whether the model has the file. A `dispensable` one needs no answer from the hub."""
        if self.has(file):
            return True
        if not required:
            if self.cached(file) is not None or (self.listed and file not in self.listed):
                return False
            required = bool(self.listed) or (self.path / file).is_symlink()
        if dispensable and self.silence and not required:
            self.warn_without(file, self.silence)
            return False
        return self.download(file, required=required, dispensable=dispensable) is not None

    def download(self, file: str, *, required: bool, dispensable: bool = False) -> str | None:
        import huggingface_hub as hub
        from huggingface_hub import errors

        try:
            return str(hub.hf_hub_download(self.name, file, revision=self.revision, **self.access))
        except errors.LocalEntryNotFoundError as cause:
            self.go_on_or_raise(file, cause.__cause__ or cause, required, dispensable)
        except errors.EntryNotFoundError as cause:
            if required:
                raise FileError(
                    f"{self.name} has no {file}; infer reads models in transformers' format, with "
                    "config.json, tokenizer.json and safetensors weights"
                ) from cause
        except Exception as cause:  # each version has the exceptions of its own HTTP client
            self.go_on_or_raise(file, cause, required, dispensable)
        return None

    def go_on_or_raise(
        self, file: str, cause: BaseException, required: bool, dispensable: bool
    ) -> None:
        """Raises, or warns if the model can do without an answer about this file."""
        from huggingface_hub import constants

        offline = constants.HF_HUB_OFFLINE or self.access["local_files_only"]
        # Some mirrors say no more than this of a file that is absent.
        not_found = getattr(getattr(cause, "response", None), "status_code", 0) == 404
        why = "offline mode is on" if offline else " ".join(str(cause).split())
        if required or not (offline or not_found or dispensable):
            raise FileError(
                f"{self.name} is no folder, its {file} is not in the cache, and it cannot be "
                f"fetched: {why}"
            ) from cause
        if not (offline or not_found):
            self.silence = why
        self.warn_without(file, why)

    def warn_without(self, file: str, why: str) -> None:
        self.unanswered.add(file)
        logger.warning("going on without %s, which %s may have: %s", file, self.name, why)

    def read(self, file: str) -> dict[str, Any]:
        """A damaged file is the library's to report."""
        try:
            content = json.loads((self.path / file).read_bytes())
        except (OSError, ValueError, RecursionError):
            return {}
        return content if isinstance(content, dict) else {}

    def cached_weights(self) -> Path | None:
        """The safetensors file or the index that the library will choose."""
        first = self.read(CONFIG).get("transformers_weights")
        if first is None:
            first = WEIGHTS if self.has(WEIGHTS) else INDEX
        return self.path / first if is_weights_name(first) and self.has(first) else None

    def fetch_quantizer_files(self) -> None:
        """Some releases name their quantization only beside config.json."""
        if path := self.cached_weights():
            with path.open("rb") as weights:
                if not re.search(b"weight_scale|qweight", weights.read(NAMES_BYTES)):
                    return
        settings = self.read(CONFIG).get("quantization_config")
        method = settings.get("quant_method") if isinstance(settings, dict) else None
        for name, file in (("modelopt", "hf_quant_config.json"), ("gptq", "quantize_config.json")):
            if not isinstance(method, str) or method.lower() == name:
                self.fetch(file, dispensable=True)

    def fetch_sampling_defaults(self) -> None:
        self.fetch("generation_config.json")

    def fetch_tokenizer(self) -> None:
        """The vocabulary comes last, so that a download cut short does not pass for a whole one."""
        cached = self.has(*VOCABULARIES)
        self.fetch("tokenizer_config.json")
        config = self.read("tokenizer_config.json")
        has_template = config.get("chat_template") is not None or self.has("chat_template.json")
        if self.fetch(TEMPLATE, dispensable=cached and has_template):
            self.fetch("additional_chat_templates/tool_use.jinja", dispensable=cached)
        else:
            self.fetch("chat_template.json", dispensable=cached)
        if config.get("added_tokens_decoder") is None:
            has_end_token = config.get("eos_token") is not None
            self.fetch("special_tokens_map.json", dispensable=cached and has_end_token)
            self.fetch("added_tokens.json", dispensable=cached)
        is_kimi = config.get("tokenizer_class") == "TikTokenTokenizer"
        if self.has("tokenizer_config.json") and not is_kimi:
            self.fetch(TOKENIZER)
        elif not cached and not self.fetch(TOKENIZER):
            self.fetch("tiktoken.model" if is_kimi else "tekken.json")

    def fetch_weights(self) -> None:
        if not self.cached_weights() and self.fetch(ADAPTER):
            raise UnsupportedError(
                f"{self.name} has an adapter, which is not supported; merge it into the weights, "
                "or to run them as they are, fetch them with `hf download` and remove "
                f"{self.path / ADAPTER}"
            )
        first = self.read(CONFIG).get("transformers_weights")
        if first is None:
            single = self.fetch(WEIGHTS, dispensable=self.has(INDEX))
            first = INDEX if not single and self.fetch(INDEX) else WEIGHTS
        self.fetch_listed([first])
        shards = self.read(first).get("weight_map") if first.endswith(".json") else None
        if isinstance(shards, dict):
            self.fetch_listed(dict.fromkeys(map(str, shards.values())))

    def fetch_listed(self, files: Iterable[object]) -> None:
        for file in files:
            if not is_weights_name(file):
                raise FileError(
                    f"{self.name} lists {file} as weights, which is not the plain path of a "
                    "safetensors file"
                )
            self.fetch(str(file), required=True)


def find_model(model: object, revision: object, **access: Any) -> Folder:
    """A folder wins over a name on the hub, and a Path is never such a name."""
    name = os.fsdecode(c_string("model", model))
    if revision is not None and not isinstance(revision, str):
        raise wrong_type("revision", "a string", revision)
    path = Path(os.path.expanduser(name))
    if name and os.path.isdir(path):
        if revision:
            logger.warning("%s is a local folder, so revision has no effect", name)
        return Folder(name, path)
    if os.path.isfile(path):
        raise FileError(
            f"{name} is a file; a model is a folder with config.json and safetensors weights"
        )
    if isinstance(model, str) and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name, re.ASCII):
        return HubModel(name, revision, **access)
    raise FileError(f"there is no model folder {name} (a model on the hub is written 'OWNER/NAME')")
