"""One writer at a time in a run's folder."""

import fcntl
import os
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from dlvpm_dist import storage
from dlvpm_dist.errors import UserError

WORK = ".dlvpm"
"""The folder, within an output folder, of the lock and of unfinished work."""
_RENEW_SECONDS = 3.0
_LEASE_SECONDS = 4 * _RENEW_SECONDS


def locked(folder: str) -> AbstractContextManager[None]:
    return _lease(folder) if storage.is_uri(folder) else _file_lock(folder)


def _busy(folder: str) -> UserError:
    return UserError(f"Another run is writing to {folder}. Wait for it, or choose another --out.")


@contextmanager
def _file_lock(folder: str) -> Iterator[None]:
    """Hold a lock that the system releases when its holder dies, however that happens."""
    if os.path.isfile(folder):
        raise UserError(f"{folder} is a file, and --out takes a folder.")
    os.makedirs(os.path.join(folder, WORK), exist_ok=True)
    with open(os.path.join(folder, WORK, "lock"), "a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise _busy(folder) from None
        yield


@contextmanager
def _lease(folder: str) -> Iterator[None]:
    """Object stores have no locks, so the holder keeps rewriting a file to show that it lives."""
    location, owner = storage.join(folder, WORK, "lock"), uuid.uuid4().hex.encode()

    def current() -> bytes:
        return storage.read_bytes(location) if storage.exists(location) else b""

    seen, deadline = current(), time.monotonic() + _LEASE_SECONDS
    while seen and time.monotonic() < deadline:
        time.sleep(1)
        if (now := current()) and now != seen:
            raise _busy(folder)
        seen = now
    storage.write_bytes(location, owner)
    time.sleep(1)  # Of two runs that start together, the later writer wins.
    if not current().startswith(owner):
        raise _busy(folder)

    released = threading.Event()

    def renew() -> None:
        while not released.wait(_RENEW_SECONDS):
            with suppress(OSError):
                storage.write_bytes(location, owner + uuid.uuid4().bytes)

    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        released.set()
        renewer.join()
        storage.remove(location)
