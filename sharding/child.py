"""Where every process of a run starts. Its first message says which role it has."""

import gc
import os
import signal
import socket
import sys

from opgrid.sharding import lifetime
from opgrid.sharding.channel import Channel
from opgrid.sharding.link import Link
from opgrid.sharding.resources import OUR_HASH_SEED


def main() -> None:
    gc.disable()  # imports make no garbage, and looking for it takes a fifth of their time
    lifetime.die_with_parent()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # ignored in a background job
    if os.environ.pop(OUR_HASH_SEED, None):
        del os.environ["PYTHONHASHSEED"]  # an interpreter that a test starts draws its own
    channel = Channel(socket.socket(fileno=int(sys.argv[1])))
    job = channel.receive()
    if job is None:
        return
    link = Link(channel, job)
    sys.argv = ["pytest"]

    if job["role"] == "controller":
        from opgrid.sharding import controller

        controller.run_controller(link)

    from opgrid.sharding import host, server

    while link.job["role"] == "server":
        link = server.serve(link)
    host.run_session(link)
