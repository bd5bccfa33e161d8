"""Stands in for a process that the server forks: it passes on signals, and ends as that process does."""

import marshal
import os
import signal
import socket
import sys
from contextlib import suppress


def main(address, *arguments):
    options = arguments[: arguments.index("-m")] if "-m" in arguments else arguments
    if options == arguments or not set(options) <= {"-P", "-u"} or "PYTHONPATH" in os.environ:
        os.execv(sys.executable, [sys.executable, *arguments])
    descriptors = []
    for descriptor in map(int, os.listdir("/dev/fd")):  # noqa: PTH208  # Importing pathlib would slow every start.
        with suppress(OSError):  # The listing's own descriptor is closed by now.
            os.fstat(descriptor)
            descriptors.append(descriptor)
    with socket.socket(socket.AF_UNIX) as server, server.makefile("rwb") as stream:
        server.connect(address)
        socket.send_fds(server, [marshal.dumps(descriptors)], descriptors)
        pid = marshal.load(stream)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda number, _: os.kill(pid, number))
        marshal.dump((options, [*arguments[len(options) + 1 :]], dict(os.environ), os.path.realpath(".")), stream)
        stream.flush()
        if status := stream.read(1):
            os._exit(status[0])
    os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main(*sys.argv[1:])
