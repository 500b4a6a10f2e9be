"""Keeps a session's model loaded, through forks and the loss of its device."""

import os
import threading
import time
import weakref
from collections.abc import Callable
from typing import TypeVar

from ._errors import Busy, DeviceLost, NotFound
from ._native import Session, Source, locate
from ._records import Placement

Result = TypeVar("Result")

# How long a VF that once served a session may be away, as when its daemon is restarted.
RETURN_SECONDS = 5.0
RETRY_SECONDS = 0.05

# The most calls that run at once on one device. Each needs working memory of its own.
MAX_QUEUE_PAIRS = 16


class _Device:
    """The sessions that share one attachment. A VF counts each attachment as a client."""

    def __init__(self) -> None:
        # A signal handler may run a session while its thread is attaching one.
        self.lock = threading.RLock()
        self.sessions: weakref.WeakSet[Session] = weakref.WeakSet()
        # Whether this process has had the VF. It stays a client until its abandoned work has ended.
        self._was_ours = False

    def load_first(self, placement: Placement, source: Source) -> Session:
        """Loads, and waits for the VF if this process may be the client that keeps it busy."""
        was_ours, self._was_ours = self._was_ours, True
        deadline = time.monotonic() + RETURN_SECONDS
        while True:
            try:
                return self.load(placement, source)
            except Busy:
                if not was_ours or time.monotonic() > deadline:
                    self._was_ours = False
                    raise
            time.sleep(RETRY_SECONDS)

    def load(self, placement: Placement, source: Source) -> Session:
        for sibling in list(self.sessions):
            try:
                session = sibling.load(source)
                break
            except DeviceLost:
                self.sessions.discard(sibling)
        else:
            queue_pairs = min(max(len(os.sched_getaffinity(0)), 2), MAX_QUEUE_PAIRS)
            session = Session(source, queue_pairs, placement)

        self.sessions.add(session)
        return session


_devices: dict[str, _Device] = {}
_attachments: "weakref.WeakValueDictionary[int, Attachment]" = weakref.WeakValueDictionary()


def _sharing_key(placement: Placement) -> str | None:
    """What the sessions that share a device have in common, or None for a device of its own."""
    if "vf" in placement:
        # Any other setting is a mistake, which opening the VF reports.
        is_plain = placement.keys() <= {"vf", "inline"} and not placement.get("inline")
        return locate(str(placement["vf"])) if is_plain else None

    # A quota is one session's. On the CPU a device costs little, and keeps models apart.
    if "memory" in placement or placement.get("device") == "cpu":
        return None
    return repr(sorted(placement.items()))


class Attachment:
    """One model's place on a device."""

    def __init__(self, source: Source, placement: Placement) -> None:
        self._source = source
        self._placement = placement
        self._key = _sharing_key(placement)
        self._device = self._find_device()
        # The session that a fork gave up. It lives on while it has values on the device.
        self._given_up: weakref.ref[Session] | None = None
        with self._device.lock:
            self.session: Session | None = self._device.load_first(placement, source)
        _attachments[id(self)] = self

    def _find_device(self) -> _Device:
        return _Device() if self._key is None else _devices.setdefault(self._key, _Device())

    def use(self, call: Callable[[Session], Result]) -> Result:
        """Calls once more if the device is lost, which is safe since a model keeps no state."""
        session = self.session or self._attach_again(lost=None)
        try:
            return call(session)
        except DeviceLost:
            pass
        return call(self._attach_again(lost=session))

    def _attach_again(self, lost: Session | None) -> Session:
        deadline = time.monotonic() + RETURN_SECONDS
        while True:
            try:
                with self._device.lock:
                    # Another thread may have come first.
                    session = self.session or (self._given_up() if self._given_up else None)
                    if session is None or session is lost:
                        session = self._device.load(self._placement, self._source)
                    self.session, self._given_up = session, None
                    return session
            except (Busy, DeviceLost, NotFound):
                if time.monotonic() > deadline:
                    raise
            time.sleep(RETRY_SECONDS)

    def before_fork(self) -> None:
        """Gives a VF up until the next call, or a parent that only forks would be a client."""
        if "vf" in self._placement and self.session:
            self._given_up, self.session = weakref.ref(self.session), None

    def after_fork(self) -> None:
        """Leaves the parent's device, whose lock a thread that is gone may hold."""
        self.session = self._given_up = None
        self._device = self._find_device()


def _live_attachments() -> list[Attachment]:
    # Taking the references is one step, which a thread that opens a session cannot disturb.
    return [attachment for reference in _attachments.valuerefs() if (attachment := reference())]


def _before_fork() -> None:
    for attachment in _live_attachments():
        attachment.before_fork()


def _after_fork() -> None:
    _devices.clear()
    for attachment in _live_attachments():
        attachment.after_fork()


os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
