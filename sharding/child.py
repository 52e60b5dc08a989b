"""Where every process of a run starts. Its first message says which role it has."""

import gc
import os
import signal
import socket
import sys

from opgrid.sharding import lifetime
from opgrid.sharding.channel import Channel
from opgrid.sharding.link import ChildChannel, Link
from opgrid.sharding.resources import OUR_HASH_SEED


def main() -> None:
    gc.disable()  # imports make no garbage, and looking for it takes a fifth of their time
    lifetime.die_with_parent()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # ignored in a background job
    if os.environ.pop(OUR_HASH_SEED, None):
        del os.environ["PYTHONHASHSEED"]  # an interpreter that a test starts draws its own
    channel: ChildChannel = Channel(socket.socket(fileno=int(sys.argv[1])))
    if (assignment := channel.receive()) is None:
        return
    assert assignment["type"] == "job"
    link = Link(channel, assignment)
    sys.argv = ["pytest"]

    if link.job["role"] == "controller":
        from opgrid.sharding import controller

        controller.run_controller(link, link.job)

    from opgrid.sharding import host, server

    while link.job["role"] == "server":
        link = server.serve(link, link.job)
    assert link.job["role"] == "host"
    host.run_session(link, link.job)
