"""`oncoflow serve`: the predictor in this process, and the explainer in a child that it keeps alive."""

import os
import secrets
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from oncoflow import NOTICE
from oncoflow.registry import find_bundle
from oncoflow.serving.limits import Limits
from oncoflow.serving.listen import TOKEN_VARIABLE, listen

_SECONDS_BEFORE_RESTART = 2


def serve_locally(reference: str, store: str, host: str, port: int) -> None:
    """Serve a model until a stop signal."""
    limits = Limits.from_environment()
    listener, token = listen(host, port)
    folder = find_bundle(reference, store).absolute()

    from oncoflow.bundle.model import Model
    from oncoflow.serving.predictor import predictor_app
    from oncoflow.serving.server import run_app

    model = Model(folder)
    # uvicorn repeats a stop signal once it has drained. This one lets the explainer be stopped too.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with _explainer(folder) as sidecar:
        app = predictor_app(model, token, limits, *sidecar)
        address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        print(f"Serving {model.version}. {NOTICE}")
        print(f"Page: {address}/")
        print(f"API:  {address}/v1/models/{model.manifest.name}:predict", flush=True)
        run_app(app, listener)


@contextmanager
def _explainer(folder: Path) -> Iterator[tuple[int, str]]:
    """The port and token of an explainer. We hold its socket, so nothing can take the port between restarts."""
    listener, token, stopping = socket.create_server(("127.0.0.1", 0)), secrets.token_hex(32), threading.Event()
    command = [
        sys.executable,
        "-P",
        "-m",
        "oncoflow.serving.explainer",
        str(folder),
        "--socket",
        str(listener.fileno()),
    ]

    def keep_alive() -> None:
        while not stopping.is_set():
            # In its own process group, so that Ctrl-C lets it finish. It ends when its input closes.
            with subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                pass_fds=[listener.fileno()],
                env=os.environ | {TOKEN_VARIABLE: token},
                process_group=0,
            ) as child:
                os.setpriority(os.PRIO_PROCESS, child.pid, 19)  # Predictions come first.
                while child.poll() is None and not stopping.wait(0.2):
                    pass
                child.kill()
            stopping.wait(_SECONDS_BEFORE_RESTART)

    keeper = threading.Thread(target=keep_alive)
    keeper.start()
    try:
        yield listener.getsockname()[1], token
    finally:
        stopping.set()
        keeper.join()
        listener.close()
