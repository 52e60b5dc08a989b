"""JSON messages, one a line, between the coordinator and a process that it started."""

import json
import socket
from collections import deque
from typing import Any

Message = dict[str, Any]


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        connection.set_inheritable(False)
        self.connection = connection
        self.descriptors: deque[int] = deque()  # received along with messages
        self.inbox: deque[Message] = deque()
        self._partial: list[bytes] = []
        self._outbox: list[str] = []

    def hold(self, message: Message) -> None:
        """Send `message` together with the next one, which saves a wake-up."""
        self._outbox.append(json.dumps(message) + "\n")

    def send(self, message: Message) -> None:
        self.hold(message)
        data, self._outbox = "".join(self._outbox).encode(), []
        self.connection.sendall(data)

    def send_descriptor(self, descriptor: int, message: Message) -> None:
        socket.send_fds(self.connection, [b" "], [descriptor])
        self.send(message)

    def receive(self) -> Message | None:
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
            self.inbox.extend(json.loads(b"[%b]" % lines))
            self._partial.clear()
        self._partial.append(rest)
        return bool(data)
