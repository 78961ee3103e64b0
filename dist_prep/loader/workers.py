"""Reading ahead in worker processes. They hold no state that matters: delivery moves it on."""

import multiprocessing
import os
import queue
import signal
import threading
import time
import traceback
from collections.abc import Callable, Generator, Iterator
from multiprocessing.connection import Connection

from dist_prep.errors import DistPrepError
from dist_prep.loader.stream import Sample

Steps = Callable[[int, int], Iterator[list[Sample]]]  # from (worker, workers)
_AHEAD = 16  # steps


def _work(steps: Steps, worker: int, workers: int, pipe: Connection) -> None:
    """Runs until the parent kills it, or is killed itself."""
    # The trainer decides what a signal means, and may want more batches after one.
    for number in (signal.SIGINT, signal.SIGUSR1):
        signal.signal(number, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    parent, ready = os.getppid(), queue.Queue[object](_AHEAD)

    def read() -> None:
        try:
            for samples in steps(worker, workers):
                ready.put(samples)
            ready.put(None)
        except DistPrepError as error:
            ready.put(error)
        except BaseException:
            ready.put(DistPrepError(f"loader worker {worker} failed:\n{traceback.format_exc()}"))

    def send() -> None:
        try:
            while True:
                pipe.send(ready.get())
        finally:
            os._exit(1)

    for job in (read, send):
        threading.Thread(target=job, daemon=True).start()
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def in_workers(steps: Steps, workers: int) -> Generator[list[Sample], None, None]:
    """Each step's samples from all workers together."""
    if multiprocessing.current_process().daemon:
        raise DistPrepError("a daemon process cannot start workers. Pass num_workers=0.")
    running = []
    try:
        for worker in range(workers):
            ours, theirs = multiprocessing.Pipe(duplex=False)
            arguments = steps, worker, workers, theirs
            process = multiprocessing.Process(target=_work, args=arguments, daemon=True)
            process.start()
            theirs.close()  # so that the worker's death ends a read
            running.append((process, ours))
        while True:
            samples = []
            for process, pipe in running:
                try:
                    message = pipe.recv()
                except (EOFError, OSError):
                    process.join(5)
                    raise DistPrepError(
                        f"a loader worker died with exit code {process.exitcode}. If that is -9, "
                        "memory may have run out: use fewer workers."
                    ) from None
                if message is None:
                    return
                if isinstance(message, DistPrepError):
                    raise message
                samples += message
            yield samples
    finally:
        for process, _ in running:
            process.kill()
            process.join()
