"""Spreads a study's jobs over this machine's cores, or over a Dask cluster."""

import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from typing import Any

from ncore import checks
from ncore.studies.program import Outcome
from ncore.studies.steps import on_accelerator
from ncore.studies.study import Job, Study


def run_jobs(study: Study, jobs: list[Job], workers: Any) -> Iterator[list[Outcome]]:
    """Yield each job's outcomes, in order."""
    if hasattr(workers, "scheduler_info"):
        return _on_cluster(study, jobs, workers)
    if workers is None and (_active_client() or os.environ.get("DASK_SCHEDULER_ADDRESS")):
        return _on_cluster(study, jobs, _active_client())
    if workers is None:
        workers = int(os.environ.get("NCORE_WORKERS", 1 if on_accelerator() else _cores()))
    return _on_threads(study, jobs, checks.integer("workers", workers))


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _active_client() -> Any:
    with suppress(KeyError, ValueError):  # Dask is not loaded, or has no client
        return sys.modules["distributed"].default_client()
    return None


def _on_threads(study: Study, jobs: list[Job], workers: int) -> Iterator[list[Outcome]]:
    """Compiled programs release the interpreter's lock, so threads fill the cores with no processes to start."""
    with ThreadPoolExecutor(workers) as pool:
        yield from pool.map(study.run, jobs)


def _on_cluster(study: Study, jobs: list[Job], client: Any) -> Iterator[list[Outcome]]:
    import distributed

    with nullcontext(client) if client else distributed.Client(set_as_default=False) as connection:
        # As a task's result, unlike scattered data, the study can be made again if its worker dies.
        shared = connection.submit(lambda: study, pure=False)
        futures = [connection.submit(Study.run, shared, job, pure=False) for job in jobs]
        for future in futures:
            yield future.result()
