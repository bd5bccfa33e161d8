"""Imports the large libraries once, and forks a process for each client. It ends with its standard input."""

import atexit
import fcntl
import gc
import importlib
import marshal
import os
import runpy
import select
import signal
import socket
import sys
import tempfile
import threading
import traceback
from contextlib import suppress

# Of oncoflow, these are only the packages' own modules, which prepare the libraries' imports. KFP is left out, since
# its import depends on whether the process is a step.
PRELOADED = """
oncoflow oncoflow.serving captum.attr highdicom httpx imblearn.over_sampling jinja2 kserve.protocol.rest.server
lightning_fabric matplotlib.figure minio openpyxl optuna pynetdicom scipy.stats shap skimage.feature skimage.measure
skimage.segmentation skimage.transform sklearn.ensemble sklearn.svm statsmodels.stats.multitest timm torch._dynamo typer
""".split()  # noqa: SIM905
# The process keeps its connection above the descriptors that a client passes on.
FIRST_FREE_DESCRIPTOR = 512


def next_client(listener):
    """Fork for each client, and return its connection in the new process."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as accepted:
            if not os.fork():
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                listener.close()
                return socket.socket(fileno=moved_up(accepted.detach()))
    os._exit(0)


def moved_up(descriptor):
    moved = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, FIRST_FREE_DESCRIPTOR)
    os.close(descriptor)
    return moved


def take_over(client):
    """Take the client's files, environment, folder and arguments, and return the module to run."""
    numbers, descriptors, *_ = socket.recv_fds(client, 4096, 64)
    for descriptor, number in zip([*map(moved_up, descriptors)], marshal.loads(numbers), strict=True):
        os.dup2(descriptor, number)
        os.close(descriptor)
    client.sendall(marshal.dumps(os.getpid()))
    options, sys.argv, environment, folder = marshal.load(client.makefile("rb"))
    os.environ.clear()
    os.environ |= environment
    os.chdir(folder)
    tempfile.tempdir = None
    if "-P" not in options and "PYTHONSAFEPATH" not in environment:
        sys.path.insert(0, folder)
    sys.stdout.reconfigure(write_through="-u" in options, line_buffering="-u" in options)
    return sys.argv[0]


def end_with(client):
    with suppress(OSError):
        client.recv(1)
    os.kill(os.getpid(), signal.SIGKILL)


def run(module):
    """Run a module as Python does, and return the exit status."""
    try:
        runpy.run_module(module, run_name="__main__", alter_sys=True)
    except SystemExit as stop:
        if isinstance(stop.code, int | None):
            return stop.code or 0
        print(stop.code, file=sys.stderr)
    except BaseException:
        traceback.print_exc()
    else:
        return 0
    return 1


def main(listener, program):
    def report():
        with suppress(OSError, ValueError):
            sys.stdout.flush()
            sys.stderr.flush()
        client.sendall(bytes([status % 256]))
        os._exit(0)

    gc.disable()
    atexit.register(report)  # It is registered first, so it runs last.
    for name in PRELOADED:
        importlib.import_module(name)
    gc.freeze()
    gc.enable()
    sys.executable = program
    client = next_client(socket.socket(fileno=int(listener)))
    module = take_over(client)
    threading.Thread(target=end_with, args=[client], daemon=True).start()
    status = run(module)


if __name__ == "__main__":
    main(*sys.argv[1:])
