"""What every server's application shares: who may call what, size limits, refusals, metrics."""

import time
from collections.abc import Awaitable, Callable, Collection
from typing import Any, NamedTuple, TypeVar, get_type_hints

import prometheus_client as prometheus
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope, Send

from wayside.crypto.certificates import CertificateError, Role
from wayside.errors import first_problem
from wayside.live.credentials import Credentials
from wayside.live.messages import Refusal, brief

F = TypeVar("F", bound=Callable[..., Awaitable[Any]])
_BAD_REQUESTS = (ValidationError, RequestValidationError, HTTPException, ClientDisconnect)


class RefusalError(Exception):
    """A request is turned away. `reason` is one word, for the caller's code and the metrics."""

    def __init__(self, status: int, reason: str, detail: object) -> None:
        super().__init__(str(detail))
        self.status, self.reason = status, reason


class _Rule(NamedTuple):
    roles: Collection[Role]
    most_bytes: int
    direct: Callable[[Request], Awaitable[Response]] | None


class Service:
    """An ASGI application that lets a request through only if its route names the caller's role.

    Handlers find the caller in `request.scope["peer"]`.
    """

    def __init__(self, title: str, credentials: Credentials) -> None:
        self.credentials = credentials
        self.registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=self.registry)
        self._refusals = self.counter("refusals", "Requests turned away.", "reason")
        self._api = FastAPI(title=title, version="1", openapi_url=None)
        for error in (RefusalError, *_BAD_REQUESTS):
            self._api.add_exception_handler(error, self._refuse)
        self._rules: dict[tuple[str, str], _Rule] = {}
        self._add_common_routes()

    def route(
        self, method: str, path: str, roles: Collection[Role], most_bytes: int = 0, **schema: Any
    ) -> Callable[[F], F]:
        """Declare a call. A handler from a bare `Request` to a `Response` needs FastAPI only for
        the schema, and is called directly: its layers would cost as much as the handler."""
        schema["openapi_extra"] = {"x-roles": sorted(roles), **schema.get("openapi_extra", {})}

        def declare(handler: F) -> F:
            bare = get_type_hints(handler) == {"request": Request, "return": Response}
            self._rules[method, path] = _Rule(
                frozenset(roles), most_bytes, handler if bare else None
            )
            return self._api.api_route(path, methods=[method], **schema)(handler)

        return declare

    def counter(self, name: str, meaning: str, *labels: str) -> prometheus.Counter:
        return prometheus.Counter(name, meaning, labels, "wayside", registry=self.registry)

    def gauge(self, name: str, meaning: str, *labels: str) -> prometheus.Gauge:
        return prometheus.Gauge(name, meaning, labels, "wayside", registry=self.registry)

    def histogram(self, name: str, meaning: str) -> prometheus.Histogram:
        bounds_s = [1e-4 * 3**step for step in range(11)]
        return prometheus.Histogram(
            name, meaning, namespace="wayside", registry=self.registry, buckets=bounds_s
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        received = 0

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > rule.most_bytes:
                raise _oversized(rule.most_bytes)
            return message

        try:
            rule = self._admit(scope)
            if rule.direct is None:
                return await self._api(scope, receive_within_limit, send)
            response = await rule.direct(Request(scope, receive_within_limit))
        except (RefusalError, *_BAD_REQUESTS) as error:
            response = await self._refuse(None, error)
        return await response(scope, receive, send)

    def _admit(self, scope: Scope) -> _Rule:
        try:
            peer = self.credentials.trust.identify(scope["state"]["certificate"], time.time())
        except CertificateError as error:
            raise RefusalError(403, "certificate", error) from None
        rule = self._rules.get((scope["method"], scope["path"]))
        if rule is None:
            raise RefusalError(404, "unknown", "There is no such call. See /openapi.json.")
        if peer.role not in rule.roles:
            raise RefusalError(403, "role", f"This call is not for the role {peer.role}.")
        if (declared_bytes(scope) or 0) > rule.most_bytes:
            raise _oversized(rule.most_bytes)
        scope["peer"] = peer
        return rule

    async def _refuse(self, _: object, error: Exception) -> Response:
        refusal = _as_refusal(error)
        self._refusals.labels(refusal.reason).inc()
        body = Refusal(reason=refusal.reason, detail=brief(str(refusal)))
        return JSONResponse(body.model_dump(), refusal.status)

    def _add_common_routes(self) -> None:
        @self.route("GET", "/metrics", [Role.MONITOR], response_class=Response)
        async def metrics() -> Response:
            """In Prometheus's text format."""
            text = prometheus.generate_latest(self.registry)
            return Response(text, media_type="text/plain; version=0.0.4; charset=utf-8")

        @self.route("GET", "/openapi.json", list(Role), include_in_schema=False)
        async def schema() -> Response:
            return JSONResponse(self._api.openapi())


def declared_bytes(scope: Scope) -> int | None:
    for name, value in scope["headers"]:
        if name == b"content-length":
            return int(value.strip().lstrip(b"0") or 0)  # `int` refuses thousands of zeros
    return None


def _oversized(most_bytes: int) -> RefusalError:
    return RefusalError(413, "oversized", f"This call takes at most {most_bytes:,} bytes.")


def _as_refusal(error: Exception) -> RefusalError:
    for candidate in (error, error.__cause__):  # FastAPI wraps what is raised as it reads a body
        if isinstance(candidate, RefusalError):
            return candidate
    if isinstance(error, ValidationError | RequestValidationError):
        return RefusalError(422, "malformed", first_problem(error))
    return RefusalError(400, "malformed", "The request's body could not be read.")
