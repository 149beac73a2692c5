"""A chat's tokens, and which of them count as targets.

An assistant's turn counts with the tokens by which the conversation through that turn exceeds the
conversation before it, rendered with the generation prompt.
"""

import json
import os
from dataclasses import dataclass
from typing import Any

from .errors import InputError, first_invalid
from .tokenizer import Message, Tokenizer


@dataclass
class Chat:
    messages: list[Message]
    tools: Any


def read_chat(messages: Any, tools: Any) -> Chat:
    if not isinstance(messages, list) or not messages:
        raise InputError("a chat must be a list of one or more messages")
    for number, message in enumerate(messages, 1):
        if not isinstance(message, dict) or not isinstance(message.get("role"), str):
            raise InputError(f'message {number} has no "role"')
        if not isinstance(message.get("content"), (str, list)) and not message.get("tool_calls"):
            raise InputError(f'message {number} has no text in "content"')
    if tools and isinstance(tools, str):
        try:
            tools = json.loads(tools)
        except ValueError as error:
            raise InputError(f'"tools" is not JSON: {error}') from error
    # Parquet gives each message the keys of all, and templates ask whether a key is there.
    return Chat(
        [{k: v for k, v in m.items() if v is not None or k == "content"} for m in messages],
        tools or None,
    )


def shared_length(first: Any, second: Any) -> int:
    """Of the start that two texts, or two lists of tokens, have in common."""
    if second[: len(first)] == first:
        return len(first)
    return len(os.path.commonprefix([first, second]))


def end_of_rewritten_turn(tokenizer: Tokenizer, turn: str, whole: str, start: int) -> int:
    """Where a turn ends in `whole`, if the template writes it otherwise once others follow."""
    # It may have lost its beginning, such as the thinking,
    kept = whole[start : start + len(turn)]
    while not turn.endswith(kept):
        kept = kept[: kept.rfind(turn[-1], 0, -1) + 1]
    # or its end, such as an EOS that only closes the conversation.
    common = shared_length(turn, whole[start:])
    if len(kept) >= common:
        return start + len(kept)
    for special in tokenizer.hf.get_added_vocab():
        for cut in range(1, min(len(special), common + 1)):
            if whole.startswith(special, start + common - cut):
                return start + common - cut
    return start + common


def find_turn(tokenizer: Tokenizer, chat: Chat, index: int, whole: str) -> tuple[str, str]:
    """The text before an assistant's turn, and the part of `whole` that ends with the turn."""
    earlier = chat.messages[:index]
    before = tokenizer.render(earlier, True, chat.tools)
    is_last = index + 1 == len(chat.messages)
    through = whole if is_last else tokenizer.render(chat.messages[: index + 1], False, chat.tools)
    if through.startswith(before) and whole.startswith(through):
        return before, through
    # The generation prompt may differ from the turn's own opening, but the history may not.
    start = shared_length(before, whole)
    if start >= shared_length(before, tokenizer.render(earlier, False, chat.tools)):
        if whole.startswith(through):
            return before, through
        turn = through[shared_length(before, through) :]
        end = end_of_rewritten_turn(tokenizer, turn, whole, start)
        content = chat.messages[index].get("content")
        answer = content.rpartition("</think>")[2].strip() if isinstance(content, str) else ""
        if end > start and answer in whole[max(0, start - len(answer)) : end]:
            return before, whole[:end]
    raise InputError(
        f"the chat template rewrites the conversation as it grows, so the tokens of message "
        f"{index + 1} cannot be told apart; use a template that only appends"
    )


def encode_chat(tokenizer: Tokenizer, chat: Chat) -> tuple[str, list[int], bytes]:
    """The text, its tokens, and a byte for each that is 1 if it counts."""
    whole = tokenizer.render(chat.messages, False, chat.tools)
    if first_invalid(whole) is not None:
        raise InputError("the chat has half of a surrogate pair, which is no character")
    tokens = tokenizer.encode(whole)
    mask = bytearray(len(tokens))
    for index, message in enumerate(chat.messages):
        content = message.get("content")
        if isinstance(content, list) and content and repr(content) in whole:
            raise InputError(
                f'the chat template needs a string in message {index + 1}\'s "content"'
            )
        if message["role"] == "assistant":
            before, through = find_turn(tokenizer, chat, index, whole)
            # A token that merges the prompt's end with the answer's start belongs to the answer.
            start = shared_length(tokenizer.encode(before), tokens)
            end = len(tokens if through == whole else tokenizer.encode(through)[: len(tokens)])
            mask[start:end] = b"\1" * (end - start)
    return whole, tokens, bytes(mask)
