"""Keeps compiled libraries between processes.

An entry is named by a hash of everything that its code depends on, and appears in one step. Entries are native code,
so a folder that another user could write to is never used. The folder may be deleted at any time.
"""

import fcntl
import hashlib
import os
import re
import stat
import warnings
from contextlib import ExitStack, suppress
from pathlib import Path

from . import _native
from ._compile import build
from ._errors import Error
from ._native import Model
from ._operators import any_is_custom
from ._options import Options
from ._source import ModelFile

FORMAT = 1
_DEFAULT_BYTES = 10 * 2**30
# The folder may be one that the user keeps other files in.
_ENTRY_NAME = re.compile(r"[0-9a-f]{64}\.so")

# Two builds of one version may generate different code.
_built = os.stat(_native.__file__)
_COMPILER = (FORMAT, _native.__version__, _built.st_size, _built.st_mtime_ns)


def cached(model: ModelFile, options: Options, threads: int | None) -> Model:
    """Loads the library of `model` from the cache, after compiling it if it is not there."""
    # What a custom operator means is in this process, not in the model's files.
    if any_is_custom(model.operators):
        return build(model, options, threads)
    state, limit = _state(model), _limit()
    if state is None:
        return build(model, options, threads)  # The compiler says what is wrong, unless the file is unused.
    with ExitStack() as held:
        try:
            entry = _folder() / f"{_key(model, options)}.so"
            if found := _load(entry, threads):
                return found
            # Of the processes that start together, one compiles and the others wait for it.
            lock = held.enter_context(open(entry.with_suffix(".lock"), "ab"))
            fcntl.flock(lock, fcntl.LOCK_EX)
            held.callback(fcntl.flock, lock, fcntl.LOCK_UN)  # Closing would leave it locked in a forked child.
            # Whoever waits has the file open already. At worst, a latecomer compiles too.
            held.callback(_remove, Path(lock.name))
        except OSError as error:
            _warn(error)
            return build(model, options, threads)
        if found := _load(entry, threads):
            return found
        compiled = build(model, options, threads)
        if _state(model) == state:  # Otherwise the key may be that of other content.
            try:
                compiled.save(entry)
                _evict(entry, limit)
            except OSError as error:
                _warn(error)
        return compiled


def _folder() -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME", ""))
    if not base.is_absolute():
        base = Path(os.path.expanduser("~/.cache"))
    folder = Path(os.environ.get("WOOTZ_CACHE_DIR") or base / "wootz")
    if not folder.is_absolute():
        raise OSError(f"{folder} is not an absolute path")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = folder.resolve()
    status = folder.stat()
    if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise PermissionError(f"other users can write to {folder}")
    return folder


def _limit() -> int:
    text = os.environ.get("WOOTZ_CACHE_BYTES", "").strip() or str(_DEFAULT_BYTES)
    if not text.isdecimal():
        raise ValueError(f"WOOTZ_CACHE_BYTES: expected a whole number, but got {text!r}")
    return int(text)


def _evict(newest: Path, limit: int) -> None:
    """Removes the least recently used entries beyond `limit` bytes. A process that has loaded one keeps it."""
    others = []
    for entry in newest.parent.iterdir():
        if entry != newest and _ENTRY_NAME.fullmatch(entry.name):
            with suppress(FileNotFoundError):  # Another process may be evicting too.
                status = entry.stat()
                others.append((status.st_mtime_ns, status.st_size, entry))
    total = newest.stat().st_size
    for _, size, entry in sorted(others, reverse=True):
        total += size
        if total > limit:
            _remove(entry)


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


def _state(model: ModelFile) -> list[tuple[int, int, int]] | None:
    """What changes when a file is written. None unless each is a regular file that the model may name."""
    if not all(".." not in path.parts[len(model.path.parts) - 1 :] for path in model.files):
        return None
    if not all(path.is_relative_to(model.path.parent) and os.path.isfile(path) for path in model.files):
        return None
    return [(status.st_ino, status.st_size, status.st_ctime_ns) for status in map(os.stat, model.files)]


def _key(model: ModelFile, options: Options) -> str:
    contents = []
    for path in model.files:
        with open(path, "rb") as file:
            contents.append(hashlib.file_digest(file, "sha256").hexdigest())
    constants = [(*header, hashlib.sha256(data).hexdigest()) for *header, data in options.constants]
    choices = {**vars(options), "constants": constants}
    return hashlib.sha256(ascii((_COMPILER, contents, choices)).encode()).hexdigest()


def _load(entry: Path, threads: int | None) -> Model | None:
    """None if the entry is missing or damaged."""
    with suppress(OSError):  # The folder may be read-only.
        os.utime(entry)  # Marks it as used.
    with suppress(Error, OSError):
        return _native.load(entry, threads, [])
    return None


def _warn(error: OSError) -> None:
    warnings.warn(f"the compiled model is not cached: {error}", RuntimeWarning, stacklevel=4)
