"""The ASGI application: routes a request to its operation, and turns every outcome into a reply.

Operations are called directly. FastAPI's own request handling would cost several times what an enqueue does; it
serves the pages, and writes the OpenAPI document.
"""

import itertools
import re
import secrets
import time
from collections.abc import Mapping

import structlog
from starlette.types import Receive, Scope, Send

from jobgate.api import pages
from jobgate.api.access import Gatekeeper
from jobgate.api.bodies import Bodies, CallerLeft, Upload
from jobgate.api.metrics import Metrics
from jobgate.api.operation import Call, Operation
from jobgate.api.problems import problem_reply
from jobgate.api.replies import Reply, json_reply
from jobgate.api.routes import OPERATIONS
from jobgate.rules.access import Caller
from jobgate.rules.errors import Problem, nearest, quoted
from jobgate.service.gateway import Gateway
from jobgate.service.waiting import Peer

log = structlog.get_logger()
_GIVEN_ID = re.compile(rb"[A-Za-z0-9._:=/+-]{1,128}")
_NOBODY = Caller("", "", frozenset())
_ENQUEUES = frozenset({"/v1/jobs", "/v1/jobs/batch", "/v1/jobs/raw"})
_NO_CONTENT = Reply(b"", 204)
_NO_PARTS: dict[str, str] = {}


class Front:
    def __init__(self, gateway: Gateway) -> None:
        self.gateway = gateway
        self.metrics = Metrics(gateway)
        self._gatekeeper = Gatekeeper(gateway)
        self._bodies = Bodies()
        self._fixed = {(op.method, op.path): op for op in OPERATIONS if "{" not in op.path}
        self._patterned = [op for op in OPERATIONS if "{" in op.path]
        self._ids = map(f"{secrets.token_hex(5)}-{{:x}}".format, itertools.count())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()
        headers = dict(scope["headers"])
        given = headers.get(b"x-request-id")
        request_id = given.decode() if given and _GIVEN_ID.fullmatch(given) else next(self._ids)
        method = "GET" if scope["method"] == "HEAD" else scope["method"]
        operation, parts = self.find(method, scope["path"])
        upload = Upload(self._bodies)
        try:
            if operation is not None:
                reply = await self._serve(operation, parts, scope, headers, upload, receive)
            elif pages.has(scope["path"]) and method == "GET":
                return await pages.serve(scope, receive, send)
            else:
                reply = self._no_route(method, scope["path"], request_id)
        except Problem as problem:
            reply = problem_reply(problem, request_id)
        except CallerLeft:
            return None
        except Exception:
            log.exception("A request failed", request_id=request_id, route=operation and operation.path)
            fault = Problem("internal_error", "The gateway has a fault. Its log has the details under this request_id.")
            reply = problem_reply(fault, request_id)
        finally:
            upload.release()
        await send({"type": "http.response.start", "status": reply.status, "headers": reply.all_headers(request_id)})
        await send({"type": "http.response.body", "body": reply.body})
        seconds = time.perf_counter() - started
        self.metrics.note_reply(operation, reply.status, seconds)
        if self.gateway.settings.log_requests:
            route = operation and operation.path  # not the path or the query, which hold callers' text
            log.info(
                "Request",
                request_id=request_id,
                method=method,
                route=route,
                status=reply.status,
                seconds=round(seconds, 4),
            )
        return None

    def find(self, method: str, path: str) -> tuple[Operation | None, Mapping[str, str]]:
        if operation := self._fixed.get((method, path)):
            return operation, _NO_PARTS
        for operation in self._patterned:
            if operation.method == method and (match := operation.pattern.fullmatch(path)):
                return operation, match.groupdict()
        return None, _NO_PARTS

    async def _serve(
        self,
        operation: Operation,
        parts: Mapping[str, str],
        scope: Scope,
        headers: Mapping[bytes, bytes],
        upload: Upload,
        receive: Receive,
    ) -> Reply:
        gateway = self.gateway
        peer: Peer = scope["state"]["peer"]
        if gateway.closing and operation.path != "/healthz":
            raise Problem("shutting_down", "This gateway is shutting down. Nothing was done; try again.")
        caller = _NOBODY
        if operation.needs != "nobody":
            caller = await self._gatekeeper.identify(headers, peer.address, operation.needs == "metrics")
            operation.authorize(caller)
        body = b"" if operation.method == "GET" else await upload.read(headers, receive)
        if operation.path in _ENQUEUES and operation.method == "POST":
            gateway.enqueues.check_room()  # before the body is parsed, so that a refusal costs little
        arguments = operation.arguments(parts, scope["query_string"], body, gateway.settings.max_payload_bytes)
        result = await operation.handler(Call(gateway, caller, headers, peer, body, self.metrics), **arguments)
        if isinstance(result, Reply):
            return result
        return _NO_CONTENT if result is None else json_reply(result, next(iter(operation.replies)))

    def _no_route(self, method: str, path: str, request_id: str) -> Reply:
        exact = [op.method for op in self._fixed.values() if op.path == path]
        allowed = (
            exact or [op.method for op in self._patterned if op.pattern.fullmatch(path)] or ["GET"] * pages.has(path)
        )
        if allowed:
            problem = Problem("method_not_allowed", f"This path takes {', '.join(allowed)}, and not {method}.")
            return problem_reply(problem, request_id)._replace(headers=[(b"allow", ", ".join(allowed).encode())])
        close = nearest(path, {op.path for op in OPERATIONS}, cutoff=0.6)
        hint = f"Did you mean {close}? " if close else ""
        raise Problem("not_found", f"There is no route {quoted(path)}. {hint}/docs lists them all.")
