"""Failures, worded for the person who started the program."""

import importlib.util
import sys


class InputError(Exception):
    """A failure that the user mends by changing a flag or a file."""


def describe(error: BaseException) -> str:
    """One line of valid UTF-8."""
    text = " ".join(str(error).split())
    if not isinstance(error, (InputError, OSError)):
        text = f"{type(error).__name__}: {text}".removesuffix(": ")
    return text.encode(errors="backslashreplace").decode()


def require(*packages: str) -> None:
    missing = [name for name in packages if importlib.util.find_spec(name) is None]
    if missing:
        raise InputError(
            f"{sys.executable} lacks {' and '.join(missing)}; run `python3 -m venv venv && "
            "venv/bin/pip install transformers jinja2 pyarrow`, and set BRAID_PYTHON to "
            "venv/bin/python"
        )


def first_invalid(text: str) -> int | None:
    """The place of a byte that was not UTF-8, or of half a surrogate pair."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        return error.start
    return None
