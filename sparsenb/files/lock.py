"""One run at a time for each output, with plain files: buckets have no `flock`, nor has many a Lustre.

A run puts its claim in the folder and then looks for others, so of two that come at once, at least one sees
the other. It holds the lock while its claim exists, and rewrites a pulse beside it. Another run deletes the
claim once the pulse has stood still, or at once if it sees that the process is gone. No clocks are compared.
"""

import functools
import itertools
import logging
import os
import random
import re
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from sparsenb.errors import InputError, SparsenbError
from sparsenb.files.identity import digest
from sparsenb.io.output_path import OutputPath

logger = logging.getLogger(__name__)

PULSE_SECONDS = 2.0
SILENCE_SECONDS = 30.0  # after which a run counts as dead

_FILE = re.compile(r"(?P<claim>claim-(?P<machine>[0-9a-f]{32})-(?P<pid>\d+)-[0-9a-f]{12})(?P<pulse>\.pulse)?")
_held_here: set[str] = set()


class Lock:
    """`subject` is the output's name, for messages."""

    def __init__(self, folder: OutputPath, subject: str) -> None:
        self._folder, self._subject = folder, subject
        self._claim = ""
        self._is_lost = False

    @contextmanager
    def held(self) -> Iterator[None]:
        done = threading.Event()
        pulse = threading.Thread(target=self._keep_pulse, args=(done,), daemon=True)
        try:
            self._acquire()
            pulse.start()
            yield
        finally:
            done.set()
            if pulse.is_alive():
                pulse.join()
            with suppress(OSError, SparsenbError):  # a claim that stays is taken for a dead run's
                self._withdraw()

    def is_held(self) -> bool:
        """Asks the storage."""
        self._is_lost = self._is_lost or (self._folder / self._claim).read() is None
        return not self._is_lost

    def is_free(self) -> bool:
        return all(file["pulse"] for file in self._files())

    def check(self) -> None:
        self.is_held()
        self.check_last_pulse()

    def check_last_pulse(self) -> None:
        """Costs nothing, and may be a few seconds late."""
        if self._is_lost:
            raise SparsenbError(f"this run seemed dead, and another has taken over {self._subject}")

    def _acquire(self) -> None:
        while True:
            self._outlast_others()
            self._claim = f"claim-{_machine()}-{os.getpid()}-{uuid.uuid4().hex[:12]}"
            _held_here.add(self._claim)
            (self._folder / self._claim).write(b"")
            if all(file["pulse"] or file[0] == self._claim for file in self._files()):
                return
            self._withdraw()
            time.sleep(random.uniform(0, PULSE_SECONDS / 2))

    def _withdraw(self) -> None:
        claim, self._claim = self._claim, ""
        if claim:
            _held_here.discard(claim)
            (self._folder / f"{claim}.pulse").delete()
            (self._folder / claim).delete()

    def _files(self) -> list[re.Match[str]]:
        return [file for name in self._folder.names() if (file := _FILE.fullmatch(name))]

    def _outlast_others(self) -> None:
        files = self._files()
        for file in files:
            if not file["pulse"] and not _has_ended(file):
                self._wait_for_silence(file["claim"])
        for file in files:
            (self._folder / file[0]).delete()

    def _wait_for_silence(self, claim: str) -> None:
        pulse, start, has_said_so = self._folder / f"{claim}.pulse", time.monotonic(), False
        first = pulse.read()
        while (self._folder / claim).read() is not None:
            waited = time.monotonic() - start  # before the last look, in case this process is held up
            if pulse.read() not in (first, None):
                raise InputError(f"another run is writing {self._subject}")
            if waited > SILENCE_SECONDS:
                return
            if waited > 3 * PULSE_SECONDS and not has_said_so:
                logger.info(
                    "waiting %.0f s to be sure that an earlier run has ended", SILENCE_SECONDS - waited
                )
                has_said_so = True
            time.sleep(PULSE_SECONDS / 4)

    def _keep_pulse(self, done: threading.Event) -> None:
        for count in itertools.count():
            if done.wait(PULSE_SECONDS):
                return
            with suppress(OSError, SparsenbError):  # the run's own writes report a lasting failure
                if not self.is_held():
                    return
                (self._folder / f"{self._claim}.pulse").write(b"%d" % count)


def _machine() -> str:
    """The same wherever a process number means the same process, which containers on one host are not."""
    return _machine_of(socket.gethostname(), os.getpid())


@functools.cache
def _machine_of(host: str, process: int) -> str:
    """A forked process may be in a container of its own."""
    marks: list[object] = [host]
    with suppress(OSError):
        marks += [
            Path("/proc/self/ns/pid").stat().st_ino,
            Path("/proc/sys/kernel/random/boot_id").read_text(),
        ]
    return digest(marks)


def _has_ended(claim: re.Match[str]) -> bool:
    """Whether the run is known to be over, without waiting."""
    if claim["machine"] != _machine():
        return False
    if (pid := int(claim["pid"])) == os.getpid():
        return claim["claim"] not in _held_here
    with suppress(psutil.Error):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return not psutil.pid_exists(pid)
