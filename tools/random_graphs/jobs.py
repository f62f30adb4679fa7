"""Judges seeds in several processes, which onnxruntime may crash."""

import contextlib
import multiprocessing
import traceback
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import cast

from .engines import Wootz
from .generate import generate
from .judge import Verdict, judge
from .shrink import shrink


@dataclass(frozen=True)
class Settings:
    program: str
    targets: list[str]
    # Where the smallest case of each finding goes.
    folder: Path


@dataclass(frozen=True)
class Task:
    seed: int
    with_onnxruntime: bool = True
    # If it is known already, the task is to shrink its case.
    verdict: Verdict | None = None


def perform(wootz: Wootz, settings: Settings, task: Task) -> Verdict:
    case = generate(task.seed, settings.targets)
    verdict = task.verdict or judge(wootz, case, task.with_onnxruntime)
    if task.verdict and verdict.finding:
        case, verdict.finding = shrink(wootz, case, verdict.finding)
    if verdict.finding:
        case.save(settings.folder / str(task.seed))
    if not task.with_onnxruntime:
        verdict.abstention = "it crashes"
    return verdict


def try_seeds(settings: Settings, seeds: Iterable[int], jobs: int) -> Iterator[tuple[int, Verdict]]:
    """Yields the verdicts as they come."""
    waiting, busy = map(Task, seeds), dict[Connection, Task]()

    def assign(job: Connection | None, task: Task | None) -> None:
        if task:
            job = job or _start(settings)
            busy[job] = task
            job.send(task)
        elif job:
            job.close()

    for _ in range(jobs):
        assign(None, next(waiting, None))
    while busy:
        job = wait(list(busy))[0]
        assert isinstance(job, Connection)
        task, survivor = busy.pop(job), cast(Connection | None, job)
        try:
            verdict = job.recv()
        except EOFError:
            verdict, survivor = task.verdict, None
        if isinstance(verdict, str) or not (verdict or task.with_onnxruntime):
            raise RuntimeError(f"the tester itself failed on seed {task.seed}\n{verdict}")
        if not verdict:
            assign(None, Task(task.seed, with_onnxruntime=False))
        elif verdict.finding and not task.verdict:
            assign(job, Task(task.seed, task.with_onnxruntime, verdict))
        else:
            assign(survivor, next(waiting, None))
            yield task.seed, verdict


def _start(settings: Settings) -> Connection:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    context.Process(target=_serve, args=(settings, theirs)).start()
    theirs.close()
    return ours


def _serve(settings: Settings, parent: Connection) -> None:
    with contextlib.closing(Wootz(settings.program)) as wootz, contextlib.suppress(EOFError, BrokenPipeError):
        while task := parent.recv():
            try:
                parent.send(perform(wootz, settings, task))
            except Exception:
                parent.send(traceback.format_exc())
