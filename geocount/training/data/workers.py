"""Making samples in other processes. Threads cannot feed a GPU: crops are small, so they mostly wait for each other."""

import os
import pickle
import signal
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from functools import cache, partial
from itertools import batched
from pathlib import Path
from typing import Any

import cv2
from dask.system import CPU_COUNT
lazy import loky
lazy import torch

# Each takes about 500 MB, most of it torch's.
_MOST_WORKERS = 16
_ITEMS_PER_TASK = 16

type MakeAll[Item, Result] = Callable[[Sequence[Item]], list[Result]]


def worker_count(device: torch.device) -> int:
    """A CPU's cores are better spent on learning."""
    return 0 if device.type == "cpu" else min(CPU_COUNT - 1, _MOST_WORKERS)


@contextmanager
def in_workers[Item, Result](make: Callable[[Item], Result], count: int) -> Iterator[MakeAll[Item, Result]]:
    """Gives a function, for any thread, that applies `make` to each of some items, in `count` processes."""
    if not count:
        yield partial(_make_all, make)
        return
    # Through files, as a pipe passes a large batch in thousands of small reads, and each one interrupts the training.
    with tempfile.TemporaryDirectory(prefix="geocount-") as name:
        folder = Path(name)
        (folder / "make").write_bytes(pickle.dumps(make))
        # Unlike Python's own pool, loky's does not run the user's script again, so that needs no main guard.
        pool = loky.ProcessPoolExecutor(count, initializer=_start, initargs=(folder,), env={"OMP_NUM_THREADS": "1"})
        started: Future[int] = pool.submit(os.getpid)

        def make_all(items: Sequence[Item]) -> list[Result]:
            if not started.done():  # which takes seconds
                return _make_all(make, items)
            tasks = [pool.submit(_work, folder, some) for some in batched(items, _ITEMS_PER_TASK, strict=False)]
            return [*_collect(task.result()) for task in tasks]

        try:
            yield make_all
        finally:
            pool.shutdown(kill_workers=True)


def _make_all[Item, Result](make: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    return [make(item) for item in items]


def _start(folder: Path) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the training to handle
    cv2.setNumThreads(1)
    _maker(folder)


@cache
def _maker(folder: Path) -> Any:
    return pickle.loads((folder / "make").read_bytes())


def _work(folder: Path, items: Sequence[object]) -> Path:
    with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
        pickle.dump(_make_all(_maker(folder), items), file)
    return Path(file.name)


def _collect(path: Path) -> Any:
    with path.open("rb") as file:
        results = pickle.load(file)
    path.unlink()
    return results
