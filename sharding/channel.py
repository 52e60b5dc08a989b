"""JSON messages, one a line, between the coordinator and a process that it started."""

import base64
import contextlib
import marshal
import socket
from collections import deque
from json import dumps, loads  # by name, since tests patch `json`
from typing import Any, Generic, TypeVar

Sent = TypeVar("Sent")
Received = TypeVar("Received")


class Channel(Generic[Sent, Received]):
    def __init__(self, connection: socket.socket) -> None:
        connection.set_inheritable(False)
        self.connection = connection
        self.descriptors: deque[int] = deque()  # received along with messages
        self.inbox: deque[Received] = deque()
        self._partial: list[bytes] = []
        self.backlog = bytearray()  # posted, and not yet sent
        self._outbox: list[str] = []

    def hold(self, message: Sent) -> None:
        """Send `message` together with the next one, which saves a wake-up."""
        self._outbox.append(dumps(message) + "\n")

    def send(self, message: Sent) -> None:
        self.hold(message)
        data, self._outbox = "".join(self._outbox).encode(), []
        self.connection.sendall(data)

    def post(self, message: Sent) -> None:
        """Never waits for the other end. `flush` sends it."""
        self.backlog += dumps(message).encode() + b"\n"

    def flush(self) -> None:
        with contextlib.suppress(BlockingIOError):
            try:
                del self.backlog[: self.connection.send(self.backlog, socket.MSG_DONTWAIT)]
            except ConnectionError:
                self.backlog.clear()

    def send_descriptor(self, descriptor: int, message: Sent) -> None:
        socket.send_fds(self.connection, [b" "], [descriptor])
        self.send(message)

    def receive(self) -> Received | None:
        """The next message, or None if the other end has gone."""
        while not self.inbox:
            if not self.read():
                return None
        return self.inbox.popleft()

    def read(self) -> bool:
        """Wait for some data and put the whole messages in `inbox`. False at the end."""
        try:
            data, descriptors, _, _ = socket.recv_fds(self.connection, 2**17, 16)
        except ConnectionResetError:
            return False
        self.descriptors.extend(descriptors)
        whole, newline, rest = data.rpartition(b"\n")
        if newline:
            lines = b"".join([*self._partial, whole]).replace(b"\n", b",")
            self.inbox.extend(loads(b"[%b]" % lines))
            self._partial.clear()
        self._partial.append(rest)
        return bool(data)


def pack(value: object) -> str:
    """For plugins' data, which may hold tuples, sets and bytes. Other objects become text."""
    try:
        data = marshal.dumps(value)  # type: ignore[arg-type]
    except ValueError:
        data = marshal.dumps(_plain(value))
    return base64.b64encode(data).decode()


def unpack(text: str) -> Any:
    return marshal.loads(base64.b64decode(text))


def _plain(value: object) -> Any:
    if isinstance(value, dict):
        return {_plain(key): _plain(each) for key, each in value.items()}
    for kind in (list, tuple, set, frozenset):
        if isinstance(value, kind):
            return kind(map(_plain, value))
    for scalar in (bool, int, float, complex, bytes):
        if isinstance(value, scalar):
            return scalar(value)  # type: ignore[arg-type]
    return None if value is None else "".join(str(value))
