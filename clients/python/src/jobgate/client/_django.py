"""In an application that uses Django, each job is to its database connections what a request would be."""

import sys
from collections.abc import Callable

from jobgate.worker_runtime.leased_job import LeasedJob


def django_middleware() -> list[Callable[[LeasedJob], object]]:
    """Empty unless the application has set Django up. Nothing is imported for those that have not."""
    apps = sys.modules.get("django.apps")
    return [_Connections] if apps and apps.apps.ready else []


class _Connections:
    def __init__(self, held: LeasedJob) -> None:
        from asgiref import sync
        from django import db

        self._db, self._sync = db, sync

    def __enter__(self) -> None:
        self._db.reset_queries()
        self._db.close_old_connections()

    def __exit__(self, *_: object) -> None:
        self._db.close_old_connections()

    async def __aenter__(self) -> None:
        """The async ORM works in a thread. As under ASGI, the job gets its own, and so its own connections."""
        self._thread = await self._sync.ThreadSensitiveContext().__aenter__()  # type: ignore[no-untyped-call]

    async def __aexit__(self, *_: object) -> None:
        try:
            await self._sync.sync_to_async(self._db.connections.close_all)()
        finally:
            await self._thread.__aexit__(None, None, None)
