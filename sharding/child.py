"""Where every process of a run starts. Its first message says which role it has."""

import gc
import signal
import socket
import sys

from opgrid.sharding import lifetime
from opgrid.sharding.channel import Channel
from opgrid.sharding.link import Link


def main() -> None:
    gc.disable()  # imports make no garbage, and looking for it takes a fifth of their time
    lifetime.die_with_parent()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # ignored in a background job
    channel = Channel(socket.socket(fileno=int(sys.argv[1])))
    job = channel.receive()
    if job is None:
        return
    link = Link(channel, job)
    sys.argv = ["pytest"]

    from opgrid.sharding import discovery, host, server

    while link.job["role"] == "server":
        link = server.serve(link)
    if link.job["role"] == "discovery":
        discovery.discover(link)
    gc.enable()
    host.run_suite(link)


if __name__ == "__main__":
    main()
