"""A Hugging Face tokenizer, loaded without PyTorch, that many threads may use at once."""

import contextlib
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from .errors import InputError, describe, require

Message = dict[str, Any]


def load(name: str) -> Any:
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    # transformers imports PyTorch if it can, which costs seconds and hundreds of megabytes.
    if "transformers" not in sys.modules:
        sys.modules.setdefault("torch", None)  # type: ignore[arg-type]
    from transformers import AutoTokenizer

    if os.path.isfile(name):
        raise InputError(f"the tokenizer {name} is a file; give the folder that holds it")
    if name.startswith((".", "/")) and not os.path.isdir(name):
        raise InputError(f"cannot load the tokenizer {name}: there is no such folder")
    try:
        return AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except Exception as error:
        raise InputError(f"cannot load the tokenizer {name}: {describe(error)}") from error


class Tokenizer:
    def __init__(self, name: str) -> None:
        self.name = name
        self.hf = load(name)
        ids = set(self.hf.get_vocab().values())
        # From a model's config.json alone, transformers makes a tokenizer that knows no text.
        if len(ids - set(self.hf.all_special_ids)) < 2:
            raise InputError(f"cannot load the tokenizer {name}: it has no vocabulary file")
        self.vocab_size: int = max(ids) + 1
        self.eos: int | None = self.hf.eos_token_id
        # These calls also turn off any truncation and padding that tokenizer.json asks for.
        bare = self.hf.encode("a b 1", add_special_tokens=False)
        full = self.hf.encode("a b 1")
        start = next(i for i in range(len(full) + 1) if full[i : i + len(bare)] == bare)
        self.prefix: list[int] = full[:start]
        self.suffix: list[int] = full[start + len(bare) :]
        self._backend = getattr(self.hf, "backend_tokenizer", None)
        # A Unigram model splits a repeated pattern according to where the repetition ends.
        self.looks_ahead = self._backend is None or type(self._backend.model).__name__ == "Unigram"

    def encode_batch(self, texts: list[str]) -> list[list[int]]:
        """Adds no special tokens. Other threads run meanwhile."""
        if self._backend is None:
            return [self.hf.encode(text, add_special_tokens=False) for text in texts]
        return [row.ids for row in self._backend.encode_batch_fast(texts, add_special_tokens=False)]

    def encode(self, text: str) -> list[int]:
        return self.encode_batch([text])[0]

    def render(self, messages: list[Message], prompt: bool, tools: Any = None) -> str:
        """The chat template's text, with the generation prompt if `prompt`."""
        if not self.hf.chat_template:
            raise InputError(
                f"a chat needs a chat template, and the tokenizer {self.name} has none"
            )
        try:
            # As a batch of one, a conversation may be empty.
            texts: list[str] = self.hf.apply_chat_template(
                [messages], tools=tools, add_generation_prompt=prompt, tokenize=False
            )
        except Exception as error:
            require("jinja2")
            raise InputError(f"the chat template refuses this chat: {describe(error)}") from error
        return texts[0]

    def source_file(self, name: str) -> bytes | None:
        """A file of the folder or the repository that the tokenizer came from."""
        from transformers.utils import cached_file

        with contextlib.suppress(OSError):
            if path := cached_file(self.name, name):
                return Path(path).read_bytes()
        return None

    def files(self) -> dict[str, bytes]:
        """What a folder needs to hold this tokenizer."""
        with tempfile.TemporaryDirectory() as folder:
            self.hf.save_pretrained(folder)
            paths = sorted(path for path in Path(folder).rglob("*") if path.is_file())
            files = {str(path.relative_to(folder)): path.read_bytes() for path in paths}
        if generation := self.source_file("generation_config.json"):
            files["generation_config.json"] = generation
        return files
