"""Stages announce their progress here; whoever shows or records it subscribes."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(eq=False)
class Stage:
    """A piece of work. `name` is its kind (source, build, boot...), `title` is for people."""

    name: str
    title: str
    outcome: str = ""

    def progress(self, done: int, expected: int, unit: str) -> None:
        _emit(Progress(self, done, expected, unit))


@dataclass(frozen=True)
class Started:
    stage: Stage


@dataclass(frozen=True)
class Progress:
    stage: Stage
    done: int
    expected: int
    unit: str


@dataclass(frozen=True)
class Finished:
    stage: Stage
    seconds: float
    completed: bool


@dataclass(frozen=True)
class Note:
    text: str


@dataclass(frozen=True)
class Reviewed:
    """A review or tool of a gate has run to its end, unless `not_run` says why it has not."""

    kind: str
    arch: str | None
    not_run: str


Event = Started | Progress | Finished | Note | Reviewed
Listener = Callable[[Event], None]

_listeners: ContextVar[tuple[Listener, ...]] = ContextVar("listeners", default=())


def _emit(event: Event) -> None:
    for listener in _listeners.get():
        listener(event)


@contextmanager
def subscribed(listener: Listener) -> Iterator[None]:
    token = _listeners.set((*_listeners.get(), listener))
    try:
        yield
    finally:
        _listeners.reset(token)


@contextmanager
def unheard() -> Iterator[None]:
    """For many small steps that one outer stage stands for."""
    token = _listeners.set(())
    try:
        yield
    finally:
        _listeners.reset(token)


@contextmanager
def without_notes() -> Iterator[None]:
    """For work whose result may be thrown away."""
    outer = _listeners.get()

    def pass_on(event: Event) -> None:
        for listener in () if isinstance(event, Note) else outer:
            listener(event)

    with unheard(), subscribed(pass_on):
        yield


@contextmanager
def stage(name: str, title: str) -> Iterator[Stage]:
    current = Stage(name, title)
    started = time.monotonic()
    completed = False
    _emit(Started(current))
    try:
        yield current
        completed = True
    finally:
        _emit(Finished(current, time.monotonic() - started, completed))


def note(text: str) -> None:
    _emit(Note(text))


def reviewed(kind: str, arch: str | None = None, not_run: str = "") -> None:
    _emit(Reviewed(kind, arch, not_run))
