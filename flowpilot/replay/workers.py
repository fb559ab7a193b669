"""Running tasks in parallel, on this machine or on a Dask cluster."""

import logging
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Generator
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace

from flowpilot.errors import FlowpilotError, one_line, user_errors
from flowpilot.replay.job import Replay
from flowpilot.replay.plan import Task
from flowpilot.replay.summary import Summary
from flowpilot.replay.threads import keep_opencv_to_one_thread
from modeld.predictor import Predictor

CONNECT_SECONDS = 10

Outcome = Summary | str  # text says why the drive failed
Outcomes = Generator[tuple[Task, Outcome], None, None]

_worker = threading.local()


def run_task(task: Task) -> Outcome:
    try:
        # The parent has checked the outputs, and only its machine knows which files are flowpilot's.
        job = replace(task.job, outputs=replace(task.job.outputs, overwrite=True))
        summary = Replay(job, lambda _: _loaded_model(task)).run()
        task.write_receipts()
    except user_errors() as error:
        return one_line(error)
    return summary


def _loaded_model(task: Task) -> Predictor:
    """Each worker thread keeps its model from one drive to the next."""
    key = (task.job.settings.model, task.model_hash)
    if getattr(_worker, "key", None) != key:
        _worker.predictor, _worker.key = Predictor(task.job.settings.model), key
    predictor: Predictor = _worker.predictor
    return predictor


def run_locally(tasks: list[Task], workers: int) -> Outcomes:
    """Each worker is a pool of its own, so that a crash costs only the drive that caused it."""
    waiting = deque(tasks)
    idle = [_new_worker() for _ in range(min(workers, len(tasks)))]
    busy: dict[Future[Outcome], tuple[Task, ProcessPoolExecutor]] = {}
    try:
        while waiting or busy:
            while waiting and idle:
                task, worker = waiting.popleft(), idle.pop()
                busy[worker.submit(run_task, task)] = task, worker
            for future in wait(busy, return_when=FIRST_COMPLETED).done:
                task, worker = busy.pop(future)
                error = future.exception()
                if isinstance(error, BrokenProcessPool):
                    task.clean_up_after_kill()
                    worker = _new_worker()
                idle.append(worker)
                yield task, _describe(error) if error else future.result()
    finally:
        if busy:  # interrupted
            for process in multiprocessing.active_children():
                process.terminate()
        for task, worker in busy.values():
            worker.shutdown()
            task.clean_up_after_kill()
        for worker in idle:
            worker.shutdown()


def run_on_cluster(tasks: list[Task], address: str) -> Outcomes:
    """Dask runs a task again if its worker dies. Workers must see the drives and outputs at the same paths."""
    try:
        from distributed import Client, as_completed
    except ImportError:
        raise FlowpilotError("--cluster needs Dask: pip install 'dask[distributed]'") from None
    try:
        client = Client(address, timeout=CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise FlowpilotError(f"cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        if not client.nthreads():
            logging.getLogger(__name__).warning("the cluster has no workers yet; waiting for some")
        futures = {client.submit(run_task, task, pure=False): task for task in tasks}
        for future in as_completed(futures):
            try:
                outcome = future.result()
            except Exception as error:
                outcome = _describe(error)
            yield futures[future], outcome


def _describe(error: BaseException) -> str:
    return "its process died" if isinstance(error, BrokenProcessPool) else f"{type(error).__name__}: {one_line(error)}"


def _new_worker() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), initializer=_prepare_worker)


def _prepare_worker() -> None:
    logging.basicConfig(level=logging.WARNING, format="flowpilot: %(message)s")
    logging.getLogger("modeld").setLevel(logging.ERROR)  # the parent has said the same
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides
    keep_opencv_to_one_thread()
    threading.Thread(target=_die_with_parent, daemon=True).start()


def _die_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
