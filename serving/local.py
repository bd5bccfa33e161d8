"""`oncoflow serve`: runs the predictor in this process, and the explainer in a supervised child process.

A bundle is an exported model's folder, and a study's name is the name that all of a model's versions share.
"""

import secrets
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from starlette.types import ASGIApp

from oncoflow import NOTICE
from oncoflow.errors import OncoflowError, user_errors
from oncoflow.registry import find_bundle, is_study_name, rejection_notice
from oncoflow.serving.limits import Limits
from oncoflow.serving.listen import listen
from oncoflow.serving.supervisor import supervised_explainer
from oncoflow.store import open_store


def serve_locally(reference: str, store: str, host: str, port: int) -> None:
    """Serve a model until a stop signal. Given a name without a version, serve whichever version is promoted."""
    limits = Limits.from_environment()
    listener, token = listen(host, port)
    folder, opened_store = find_bundle(reference, store).absolute(), open_store(store)

    from oncoflow.bundle.model import BundleModel
    from oncoflow.serving.champion import ChampionFollower
    from oncoflow.serving.predictor import predictor_app
    from oncoflow.serving.server import run_app

    @contextmanager
    def serve_bundle(bundle: Path) -> Iterator[ASGIApp]:
        model = BundleModel(bundle)
        sidecar_socket, sidecar_token = socket.create_server(("127.0.0.1", 0)), secrets.token_hex(32)
        with (
            supervised_explainer(str(bundle), opened_store.address, sidecar_socket, sidecar_token),
            predictor_app(model, opened_store, token, limits, (sidecar_socket.getsockname()[1], sidecar_token)) as app,
        ):
            address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
            rejection = rejection_notice(opened_store, model.manifest.name, model.digest)
            print(f"Serving {model.version}. {NOTICE} {rejection}".strip())
            print(f"Page: {address}/")
            print(f"API:  {address}/v1/models/{model.manifest.name}:predict", flush=True)
            yield app

    # uvicorn raises the stop signal again after draining. This handler exits cleanly, so the explainer stops too.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with (
        ChampionFollower(opened_store, reference, serve_bundle)
        if is_study_name(reference)
        else serve_bundle(folder) as app
    ):
        run_app(app, listener)


def main(bundle: str, store: str) -> None:
    """Serve a bundle on a free loopback port, which is how a local run stages a new version."""
    try:
        with user_errors():
            serve_locally(bundle, store, "127.0.0.1", 0)
    except OncoflowError as error:
        sys.exit(f"The server cannot start: {error}")


if __name__ == "__main__":
    main(*sys.argv[1:])
