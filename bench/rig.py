"""The servers and gateways that the sections start."""

import asyncio
import contextlib
from collections.abc import Awaitable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import httpx
import uvloop

from bench import revisions
from bench.driver import Driver
from bench.http import Client
from bench.machine import DATABASE_SETTINGS
from bench.options import Options
from bench.work import MIXED_TYPES, SCHEMA
from tests.support.gateway import ROOT_KEY, Gateway
from tests.support.processes import Server, eventually
from tests.support.servers import ENGINES

T = TypeVar("T")
LABELS = {"postgresql": "PostgreSQL", "sqlite": "SQLite", "mysql": "MariaDB"}


def _drop(engine: str, server: Any, url: str) -> None:
    name = url.rpartition("/")[2]
    if engine == "sqlite":
        for file in server.folder.glob(f"{name}*"):
            file.unlink()
    else:
        server.sql(f"DROP DATABASE {name}" + (" WITH (FORCE)" if engine == "postgresql" else ""))


class Rig(contextlib.ExitStack):
    def __init__(self, options: Options) -> None:
        super().__init__()
        self.options = options
        self._servers: dict[tuple[str, ...], Server] = {}
        # One loop for the whole run, so that connections outlive a step. Servers are handled between steps.
        self._runner = self.enter_context(asyncio.Runner(loop_factory=uvloop.new_event_loop))
        self.revisions = {revisions.WORKING_TREE: revisions.ROOT}
        for name, commit in options.against.items():
            self.revisions[name] = self.enter_context(revisions.exported(commit))
        self.served = revisions.WORKING_TREE

    @contextlib.contextmanager
    def serving(self, revision: str) -> Iterator[None]:
        """Deployments made inside run that revision's sources."""
        self.served = revision
        try:
            yield
        finally:
            self.served = revisions.WORKING_TREE

    def run(self, step: Awaitable[T], seconds: float = 240) -> T:
        """No load goes on for ever, whatever the gateway does."""
        return self._runner.run(asyncio.wait_for(step, seconds * max(1, self.options.scale)))

    def server(self, engine: str, *settings: str) -> Any:
        key = (engine, *settings)
        if key not in self._servers:
            self._servers[key] = self.enter_context(ENGINES[engine](*DATABASE_SETTINGS[engine], *settings))
        return self._servers[key]

    @contextlib.contextmanager
    def database(self, engine: str, *settings: str) -> Iterator[tuple[Any, str]]:
        """It is dropped afterwards, so that cleaning up after one system does not fall in the next one's turn."""
        server = self.server(engine, *settings)
        url = server.new_database()
        try:
            yield server, url
        except Exception:  # not on an interrupt, which may have reached the server too
            _drop(engine, server, url)
            raise
        _drop(engine, server, url)

    @contextlib.contextmanager
    def deployment(self, engine: str) -> Iterator["Deployment"]:
        sources = self.revisions[self.served]
        with self.database(engine) as (server, url), Deployment(engine, server, url, sources) as deployment:
            yield deployment


class Deployment(contextlib.ExitStack):
    """A gateway with its default settings, a key for producers and workers, and types with a schema."""

    def __init__(self, engine: str, server: Any, url: str, sources: Path = revisions.ROOT, **settings: str) -> None:
        super().__init__()
        self.engine, self.server, self.url = engine, server, url
        self.gateway = Gateway(url, **settings)
        self.gateway.environment["PYTHONPATH"] = revisions.python_path(sources)  # ahead of the installed package

    def __enter__(self) -> "Deployment":
        with contextlib.ExitStack() as undo:
            undo.push(self)
            self.enter_context(self.gateway)
            root = {"Authorization": f"Bearer {ROOT_KEY}"}
            self._admin = self.enter_context(
                httpx.Client(base_url=self.gateway.url, headers=root, timeout=90, trust_env=False)
            )
            for name in MIXED_TYPES:
                self.admin("PUT", f"/v1/types/{name}/versions/1", {"schema": SCHEMA})
            self.key = self.admin("POST", "/v1/keys", {"name": "bench", "scopes": ["produce", "consume"]})["key"]
            undo.pop_all()
        return self

    @property
    def pid(self) -> int:
        return self.gateway.process.pid

    def admin(self, method: str, path: str, body: object = None, **query: Any) -> Any:
        reply = self._admin.request(method, path, json=body, params=query)
        if not reply.is_success:
            raise RuntimeError(f"{method} {path} got status {reply.status_code}: {reply.text[:400]}")
        return reply.json()

    def client(self, key: str = ROOT_KEY) -> Client:
        return self.enter_context(contextlib.closing(Client(self.gateway.port, key)))

    def driver(self, queue: str, **settings: object) -> Driver:
        self.admin("PATCH", f"/v1/queues/{queue}", settings)
        return Driver(self.client(self.key), queue)

    def counts(self, queue: str) -> dict[str, int]:
        """Without the zeros."""
        counts = self.admin("GET", f"/v1/queues/{queue}", fresh=True)["counts"]
        return {state: count for state, count in counts.items() if count}

    def sql(self, statement: str) -> list[Any]:
        return self.server.sql(statement, self.url)

    def wait_for_workers(self, count: int, prefix: str) -> None:
        def listed() -> int:
            found, after = 0, {}
            while True:
                page = self.admin("GET", "/v1/workers", limit=1000, **after)
                found += sum(worker["id"].startswith(prefix) for worker in page["workers"])
                if not page["next_cursor"]:
                    return found
                after = {"cursor": page["next_cursor"]}

        eventually(lambda: listed() >= count, seconds=30, every=0.5)
