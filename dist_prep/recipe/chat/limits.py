"""Stops a chat template that runs on without end, or fills the memory.

Jinja's sandbox limits neither, and a template has too many ways to do both for each to be checked.
So the system keeps watch: by a timer of CPU time, and by a limit on new memory.
"""

import resource
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from dist_prep.errors import UsageError

SECONDS = 5.0  # for one conversation
_MORE_FOR_A_MESSAGE = 0.005
_SPARE_MEMORY, _MEMORY_FOR_A_BYTE = 1 << 30, 32


class Excessive(BaseException):
    """What the template does too much of. It is no Exception, so that nothing swallows it."""


class Limits:
    def __init__(self, name: str) -> None:
        """`name` is the template's, for the message."""
        self._name, self._ticks_left = name, 0.0

    def next_conversation(self, messages: int) -> None:
        self._ticks_left = SECONDS + messages * _MORE_FOR_A_MESSAGE

    def _tick(self, *_: object) -> None:
        """Called after each second of CPU time."""
        self._ticks_left -= 1
        if self._ticks_left < 0:
            raise Excessive(f"runs for over {SECONDS:.0f} s on one conversation")

    @contextmanager
    def kept(self, input_bytes: int = 0) -> Iterator[None]:
        self.next_conversation(0)
        try:
            with ExitStack() as stack:
                if threading.current_thread() is threading.main_thread():  # only it gets signals
                    earlier = signal.signal(signal.SIGVTALRM, self._tick)
                    stack.callback(signal.signal, signal.SIGVTALRM, earlier)
                    stack.callback(signal.setitimer, signal.ITIMER_VIRTUAL, 0)
                    signal.setitimer(signal.ITIMER_VIRTUAL, 1, 1)
                stack.enter_context(_more_memory(_SPARE_MEMORY + _MEMORY_FOR_A_BYTE * input_bytes))
                yield
        except (Excessive, MemoryError) as error:
            what = error if isinstance(error, Excessive) else "takes over a gigabyte of memory"
            raise UsageError(
                f"{self._name}: this chat template {what}. Mend it, or pass another "
                "--chat-template."
            ) from None


@contextmanager
def _more_memory(size: int) -> Iterator[None]:
    """Meanwhile this process may grow by `size` bytes, where the system tells how large it is."""
    old = soft, hard = resource.getrlimit(resource.RLIMIT_AS)
    with suppress(OSError), open("/proc/self/statm") as file:
        limit = int(file.read().split()[0]) * resource.getpagesize() + size
        if soft == resource.RLIM_INFINITY or limit < soft:
            resource.setrlimit(resource.RLIMIT_AS, (limit, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, old)
