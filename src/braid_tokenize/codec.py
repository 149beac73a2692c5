"""A prompt to tokens, and the tokens that follow it to text, one at a time."""

import json

from .errors import InputError
from .tokenizer import Tokenizer

BROKEN = "\ufffd"  # What a part of a character decodes to.
LONGEST_WAIT = 16  # In tokens.


class Codec:
    """A token's text depends on its neighbours, so each is decoded in a window of recent ones."""

    def __init__(self, folder: str) -> None:
        self._tokenizer = Tokenizer(folder)
        self._follow([])

    def encode(self, text: str) -> list[int]:
        tokenizer = self._tokenizer
        suffix = [token for token in tokenizer.suffix if token != tokenizer.eos]
        return self._follow(tokenizer.prefix + tokenizer.encode(text) + suffix)

    def encode_chat(self, user: str, system: str) -> list[int]:
        messages = [{"role": "system", "content": system}] if system else []
        messages.append({"role": "user", "content": user})
        return self._follow(self._tokenizer.encode(self._tokenizer.render(messages, prompt=True)))

    def decode_next(self, token: int) -> str:
        # A model's vocabulary may be padded beyond its tokenizer's.
        if not 0 <= token < self._tokenizer.vocab_size:
            return ""
        self._window.append(token)
        text = self._decode(self._window)
        new = text[self._shown :]
        if not text.endswith(BROKEN):
            self._follow(self._window[self._settled :])
            return new
        if len(self._window) - self._settled < LONGEST_WAIT:
            return ""
        # Only the last character can still become whole, and it has at most four bytes.
        self._follow(self._window[-4:])
        self._shown -= 1
        return new[:-1]

    def finish(self) -> str:
        rest = self._decode(self._window)[self._shown :]
        self._follow([])
        return rest

    def stop_tokens(self) -> list[int]:
        stops = [] if self._tokenizer.eos is None else [self._tokenizer.eos]
        for name in ("generation_config.json", "config.json"):
            try:
                ids = json.loads(self._tokenizer.source_file(name) or "{}").get("eos_token_id")
            except (ValueError, AttributeError) as error:
                raise InputError(f"{self._tokenizer.name}/{name} is no JSON object") from error
            if ids is not None:
                stops += ids if isinstance(ids, list) else [ids]
                break
        return list(dict.fromkeys(stops))

    def _follow(self, tokens: list[int]) -> list[int]:
        """Starts a window with tokens whose text has been shown."""
        self._window = list(tokens)
        self._settled = len(tokens)
        self._shown = len(self._decode(tokens))
        return tokens

    def _decode(self, tokens: list[int]) -> str:
        return str(self._tokenizer.hf.decode(tokens, clean_up_tokenization_spaces=False))
