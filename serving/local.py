"""`oncoflow serve`: the predictor in this process, and the explainer in a child that it keeps alive."""

import secrets
import signal
import socket
import sys

from oncoflow import NOTICE
from oncoflow.registry import find_bundle
from oncoflow.serving.keeper import kept_explainer
from oncoflow.serving.limits import Limits
from oncoflow.serving.listen import listen
from oncoflow.store import open_store


def serve_locally(reference: str, store: str, host: str, port: int) -> None:
    """Serve a model until a stop signal."""
    limits = Limits.from_environment()
    listener, token = listen(host, port)
    folder, opened = find_bundle(reference, store).absolute(), open_store(store)

    from oncoflow.bundle.model import Model
    from oncoflow.serving.predictor import serve_predictor

    model = Model(folder)
    # uvicorn repeats a stop signal once it has drained. This one lets the explainer be stopped too.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    sidecar, sidecar_token = socket.create_server(("127.0.0.1", 0)), secrets.token_hex(32)
    with kept_explainer(str(folder), opened.address, sidecar, sidecar_token):
        address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        print(f"Serving {model.version}. {NOTICE}")
        print(f"Page: {address}/")
        print(f"API:  {address}/v1/models/{model.manifest.name}:predict", flush=True)
        serve_predictor(model, opened, listener, token, limits, (sidecar.getsockname()[1], sidecar_token))
