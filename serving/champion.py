"""An ASGI application that always serves a model's champion, the version that the registry has made live."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from anyio import to_thread
from starlette.types import ASGIApp, Receive, Scope, Send

from oncoflow.errors import OncoflowError, user_errors
from oncoflow.registry import Registry
from oncoflow.serving.guard import error_reply
from oncoflow.serving.protocol import RequestError
from oncoflow.store import Store

_SECONDS_BETWEEN_CHECKS = 0.25


@dataclass
class _LoadedModel:
    digest: str
    app: ASGIApp
    resources: ExitStack = field(repr=False)
    in_flight: int = 0


class ChampionFollower:
    """Checks the registry before a request, at most four times a second, and loads any new champion first.

    A request in progress finishes on the model that it began with. Only a new decision in the registry, such as a
    promotion or a rollback, can change the champion.
    """

    def __init__(self, store: Store, name: str, serve: Callable[[Path], AbstractContextManager[ASGIApp]]) -> None:
        self._registry, self._serve, self._lock = Registry(store, name), serve, threading.Lock()
        self._decision_count, self._next_check = 0, 0.0
        self._current: _LoadedModel | None = None
        self._retired: list[_LoadedModel] = []

    def __enter__(self) -> Self:
        self._refresh()
        return self

    def __exit__(self, *_: object) -> None:
        for served in filter(None, (*self._retired, self._current)):
            served.resources.close()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if time.monotonic() >= self._next_check:
            await to_thread.run_sync(self._try_to_refresh)
        if (served := self._current) is None:
            self._close_idle_models()
            rejection = RequestError(503, "The study's champion cannot be loaded. The server's log says why.")
            await error_reply(rejection)(scope, receive, send)
            return
        served.in_flight += 1
        try:
            await served.app(scope, receive, send)
        finally:
            served.in_flight -= 1
            self._close_idle_models()

    def _close_idle_models(self) -> None:
        for idle in [old for old in self._retired if not old.in_flight]:
            self._retired.remove(idle)
            threading.Thread(target=idle.resources.close).start()

    def _try_to_refresh(self) -> None:
        """Refresh if a check is due. If the store is down, the current model stays loaded."""
        with self._lock:
            try:
                if time.monotonic() >= self._next_check:
                    self._refresh()
            except OncoflowError as error:
                logging.getLogger("oncoflow.serving").error("%s", error)
            self._next_check = max(self._next_check, time.monotonic() + _SECONDS_BETWEEN_CHECKS)

    def _refresh(self) -> None:
        with user_errors():
            if self._current and not self._registry.has_more_decisions(self._decision_count):
                return
            count, digest = len(self._registry.decisions()), self._registry.find(None).digest
            if self._current and self._current.digest != digest:
                self._retired.append(self._current)
                self._current = None
            if self._current is None:
                resources, bundle = ExitStack(), self._registry.store.folder(f"bundles/{digest}")
                self._current = _LoadedModel(digest, resources.enter_context(self._serve(bundle.absolute())), resources)
            self._decision_count = count
