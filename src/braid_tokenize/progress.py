"""Progress: one line that changes on a terminal, or a line now and then in a log."""

import contextlib
import sys
import time
from datetime import timedelta

LOG_SECONDS = 30


class Progress:
    def __init__(self) -> None:
        self._terminal = sys.stderr.isatty()
        self._start: tuple[float, float] | None = None
        self._logged = time.monotonic()
        self._has_line = False

    def note(self, text: str) -> None:
        self.clear()
        self._write(text + "\n")

    def warn(self, text: str) -> None:
        self.note(f"braid: warning: {text}")

    def show(self, done: float, total: int, what: str) -> None:
        """`done` and `total` are bytes of the inputs as they are stored."""
        now = time.monotonic()
        self._start = self._start or (now, done)
        text = f"{done / max(total, 1):4.0%} of {total / 1e6:,.1f} MB, {what}"
        if done > self._start[1]:
            rate = (done - self._start[1]) / (now - self._start[0])
            text += f", {rate / 1e6:.1f} MB/s, {timedelta(seconds=int((total - done) / rate))} left"
        if self._terminal:
            self._write(f"\r{text}\x1b[K")
            self._has_line = True
        elif now - self._logged >= LOG_SECONDS:
            self._write(text + "\n")
            self._logged = now

    def clear(self) -> None:
        """Also starts the measuring of speed anew."""
        if self._has_line:
            self._write("\r\x1b[K")
        self._has_line, self._start = False, None

    def _write(self, text: str) -> None:
        with contextlib.suppress(OSError):  # A lost log is no reason to stop.
            print(text, end="", file=sys.stderr, flush=True)
