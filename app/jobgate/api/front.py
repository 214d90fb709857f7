"""Routes a request to its operation, and turns every outcome into a reply.

Operations are called directly. FastAPI's own request handling would cost several times what an enqueue does; it only
writes the OpenAPI document.
"""

import time
from collections.abc import Mapping

import structlog
from msgspec.structs import replace

from jobgate.api import pages
from jobgate.api.access import Gatekeeper
from jobgate.api.bodies import Bodies
from jobgate.api.metrics import Metrics
from jobgate.api.operation import Call, Operation
from jobgate.api.problems import problem_reply
from jobgate.api.replies import Reply, json_reply
from jobgate.api.request import CallerLeft, Request
from jobgate.api.routes import OPERATIONS
from jobgate.rules.access import Caller
from jobgate.rules.errors import Problem, nearest, quoted
from jobgate.service.gateway import Gateway

log = structlog.get_logger()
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
        self._log_requests = gateway.settings.log_requests
        self._payload_limit = gateway.settings.max_payload_bytes
        self._fixed = {(op.method, op.path): op for op in OPERATIONS if "{" not in op.path}
        self._patterned = [op for op in OPERATIONS if "{" in op.path]

    async def answer(self, request: Request) -> Reply:
        started = time.perf_counter()
        method = "GET" if request.method == "HEAD" else request.method
        operation, parts = self.find(method, request.path)
        try:
            if operation is not None:
                reply = await self._serve(operation, parts, request)
            elif pages.has(request.path) and method == "GET":
                return pages.page(request)
            else:
                reply = self._no_route(method, request.path, request.id)
        except Problem as problem:
            reply = problem_reply(problem, request.id)
        except CallerLeft:
            raise
        except Exception:
            log.exception("A request failed", request_id=request.id, route=operation and operation.path)
            fault = Problem("internal_error", "The gateway has a fault. Its log has the details under this request_id.")
            reply = problem_reply(fault, request.id)
        finally:
            self._bodies.release(request)
        seconds = time.perf_counter() - started
        self.metrics.note_reply(operation, reply.status, seconds)
        if self._log_requests:
            route = operation and operation.path  # not the path or the query, which hold callers' text
            facts = {"method": method, "route": route, "status": reply.status, "seconds": round(seconds, 4)}
            log.info("Request", request_id=request.id, **facts)
        return reply

    def find(self, method: str, path: str) -> tuple[Operation | None, Mapping[str, str]]:
        if operation := self._fixed.get((method, path)):
            return operation, _NO_PARTS
        for operation in self._patterned:
            if operation.method == method and (match := operation.pattern.fullmatch(path)):
                return operation, match.groupdict()
        return None, _NO_PARTS

    async def _serve(self, operation: Operation, parts: Mapping[str, str], request: Request) -> Reply:
        gateway, headers, peer = self.gateway, request.headers, request.peer
        if gateway.closing and operation.path != "/healthz":
            raise Problem("shutting_down", "This gateway is shutting down. Nothing was done; try again.")
        caller = _NOBODY
        if operation.needs != "nobody":
            caller = self._gatekeeper.recognise(headers) or await self._gatekeeper.identify(
                headers, peer.address, operation.needs == "metrics"
            )
            operation.authorize(caller)
        body = b"" if operation.method == "GET" else await self._bodies.read(request)
        if operation.path in _ENQUEUES and operation.method == "POST":
            gateway.enqueues.check_room()  # before the body is parsed, so that a refusal costs little
        arguments = operation.arguments(parts, request.query, body, self._payload_limit)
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
            return replace(problem_reply(problem, request_id), headers=[(b"allow", ", ".join(allowed).encode())])
        close = nearest(path, {op.path for op in OPERATIONS}, cutoff=0.6)
        hint = f"Did you mean {close}? " if close else ""
        raise Problem("not_found", f"There is no route {quoted(path)}. {hint}/docs lists them all.")
