"""Rank 0's notices and progress: a bar on a terminal, and a line every so often in a log."""

import logging
import sys
import time
from datetime import timedelta
from typing import TYPE_CHECKING, Self

from dist_prep.cli.terminal import human_bytes, say, terminal_columns
from dist_prep.cluster.comm import Communicator

if TYPE_CHECKING:
    from rich.live import Live

BAR_AFTER_SECONDS = 0.5  # a short phase is not worth a bar
LOG_SECONDS = 30.0  # the longest gap between lines; the first ones come sooner


class Progress(logging.Handler):
    def __init__(self, comm: Communicator) -> None:
        super().__init__()
        self._comm = comm
        self._columns = terminal_columns() if comm.rank == 0 else 0
        self._live: Live | None = None
        self._phase = "", 0
        self._since = self._next = 0.0
        self._first = self._last = 0

    def __enter__(self) -> Self:
        logger = logging.getLogger("dist_prep")
        logger.addHandler(self)
        logger.setLevel(logging.INFO)
        logger.propagate = False
        if self._comm.rank == 0:
            self._comm.on_progress = self._update
        return self

    def __exit__(self, *_: object) -> None:
        self._comm.on_progress, drawn = None, self._live
        self._clear()
        if drawn:  # a launcher passes the two streams on apart, and the report must come second
            time.sleep(0.1)

    def emit(self, record: logging.LogRecord) -> None:
        self._clear()
        label = "warning: " if record.levelno > logging.INFO else ""
        self._say(label + record.getMessage())

    def _say(self, message: str) -> None:
        say(message if self._columns else f"{time.strftime('%F %T')} {message}")

    def _clear(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None

    def _update(self, name: str, total: int, done: int, records: int, tokens: int) -> None:
        now = time.monotonic()
        if (name, total) != self._phase or done < self._last:
            self._phase, self._since, self._first = (name, total), now, done
            self._next = now + (BAR_AFTER_SECONDS if self._columns and not self._live else 0.1)
            self._next += 0 if self._columns else 2
        self._last = done
        if now < self._next:
            return
        rate, done = (done - self._first) / (now - self._since), min(done, total)
        left = str(timedelta(seconds=round((total - done) / rate))) if rate else "?"
        counts = (
            f"{records:,} records, {tokens:,} tokens, " if records and not self._columns else ""
        )
        text = f"{done / total:4.0%} of {human_bytes(total)}, {counts}"
        text += f"{human_bytes(rate)}/s, {left} left"
        if self._columns:
            self._draw(name, done / total, text)
            self._next = now + 0.1
        else:
            self._say(f"{name}: {text.strip()}")
            self._next = now + min(LOG_SECONDS, now - self._since)

    def _draw(self, name: str, fraction: float, text: str) -> None:
        from rich.console import Console
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.table import Table

        if self._live is None:
            console = Console(file=sys.stderr, force_terminal=True, width=self._columns)
            self._live = Live(console=console, auto_refresh=False, transient=True)
            self._live.start()
            console.show_cursor()  # a kill would leave it hidden
        row = Table.grid(padding=(0, 1))
        width = max(5, min(40, self._columns - len(name + text) - 3))
        row.add_row(name, ProgressBar(1, fraction, width), text)
        self._live.update(row, refresh=True)
