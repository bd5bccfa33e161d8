"""A `python` that starts with the large libraries already imported, which would otherwise be half of the suite's time.

Each `python -m MODULE` still gets a process of its own, with its caller's environment, folder, files and signals. It is
forked from a server, though, so a test of imports, memory, limits, namespaces or the process tree must start a fresh
interpreter: `tests.support.PYTHON`.
"""

import os
import shlex
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

HERE = Path(__file__).parent
# A pipeline sets the first for its steps. The second keeps pyarrow from starting a thread, which a fork would lose.
READ_AT_IMPORT = {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "JE_ARROW_MALLOC_CONF": "background_thread:false"}


@contextmanager
def forking_python():
    """Start the server, and give the path of a program that takes Python's arguments."""
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address := f"{folder}/socket")
        listener.listen(64)
        client = shlex.join([sys.executable, "-I", "-S", str(HERE / "client.py"), address])
        (program := Path(folder, "python")).write_text(f'#!/bin/sh\nexec {client} "$@"\n')
        program.chmod(0o700)
        with subprocess.Popen(
            [sys.executable, "-P", HERE / "server.py", str(listener.fileno()), program],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            env=os.environ | READ_AT_IMPORT,
        ):
            listener.close()  # If the server dies, its clients fail instead of waiting.
            yield str(program)
