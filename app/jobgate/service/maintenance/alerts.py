"""Posting alerts. The event feed is the queue, and a memo per tenant says how far it has been sent."""

import asyncio
import time
from functools import partial
from typing import Any

import httpx
import msgspec
import structlog

from jobgate.rules import alerts
from jobgate.rules.jobs.job import digest
from jobgate.rules.times import DAY, MINUTE, SECOND
from jobgate.service import views
from jobgate.service.gateway import Gateway
from jobgate.service.maintenance.held_up import HeldUp
from jobgate.store.records import events, memos
from jobgate.store.transaction import Tx
from jobgate.transport.network import http_options
from jobgate.wire.webhooks import signing_key, webhook_headers

log = structlog.get_logger()
_EVERY_SECONDS, _POST_SECONDS = 2, 10
_GAP, _TURN, _LONGEST_PAUSE = 10 * SECOND, MINUTE, 5 * MINUTE
_MOST_EVENTS, _PAGE = 20_000, 1000


class _Progress(msgspec.Struct):
    sent: int = 0
    # The end of the stretch being sent. It stays through retries, so that each message keeps its id and body.
    sending: int = 0
    kinds_sent: list[str] = []
    failures: int = 0


class Alerts:
    def __init__(self, gateway: Gateway) -> None:
        settings = gateway.settings
        assert settings.alert_webhook_url
        self._db = gateway.db
        self._held_up: HeldUp[str] = HeldUp()
        self._url = settings.alert_webhook_url.get_secret_value()
        secret = settings.alert_webhook_secret
        self._key = signing_key(secret.get_secret_value()) if secret else None
        self._http_options = http_options(httpx.URL(self._url))
        if self._key is None:
            log.warning("Alerts will not be signed, because JOBGATE_ALERT_WEBHOOK_SECRET is not set")

    async def send(self) -> float:
        latest, saved = await self._db.survey(lambda tx: (events.latest(tx), memos.every(tx, "alerted")))
        for tenant, position in latest.items():
            memo = saved.get((tenant, ""))
            is_due = memo is None or (memo.until <= self._db.now() and position > _progress(memo).sent)
            if is_due and not self._held_up.passes_over(tenant):
                with self._held_up.trying(tenant):
                    take_turn = partial(_take_turn, tenant=tenant, latest=position)
                    if (progress := await self._db.write(take_turn, (), waits_for_locks=False)) is not None:
                        await self._send_stretch(tenant, progress)
        return _EVERY_SECONDS

    async def _send_stretch(self, tenant: str, progress: _Progress) -> None:
        found = await self._events(tenant, progress)
        pause = _GAP if found else 0
        for kind in alerts.KINDS:
            of_kind = [event for event in found if event["kind"] == kind]
            if not of_kind or kind in progress.kinds_sent:
                continue
            message_id = "msg_" + digest(self._db.catalog.site.id, tenant, kind, progress.sent, progress.sending)
            if not await self._post(message_id, alerts.message(tenant, kind, of_kind)):
                progress.failures += 1
                pause = min(SECOND << min(progress.failures, 20), _LONGEST_PAUSE)
                break
            progress.kinds_sent.append(kind)
        else:
            progress = _Progress(sent=progress.sending)
        await self._db.write(lambda tx: memos.put(tx, "alerted", tenant, "", tx.now() + pause, progress), ())

    async def _events(self, tenant: str, progress: _Progress) -> list[dict[str, Any]]:
        """What is over a day old is no longer news, and is passed over."""
        found: list[dict[str, Any]] = []
        for after in range(progress.sent, progress.sending, _PAGE):
            page = partial(
                events.between, tenant=tenant, after=after, through=min(after + _PAGE, progress.sending), limit=_PAGE
            )
            rows = await self._db.read(page)
            found += [views.event(row) for row in rows if row.kind in alerts.KINDS and row.at > self._db.now() - DAY]
        return found

    async def _post(self, message_id: str, message: dict[str, Any]) -> bool:
        body = msgspec.json.encode(message)
        headers = webhook_headers(message_id, int(time.time()), body, self._key)
        try:
            async with (
                asyncio.timeout(_POST_SECONDS),
                httpx.AsyncClient(**self._http_options, timeout=None) as client,
                client.stream("POST", self._url, content=body, headers=headers) as reply,
            ):
                if reply.is_success:
                    return True
                cause = f"HTTP {reply.status_code}"
        except (httpx.HTTPError, TimeoutError) as error:
            cause = type(error).__name__  # not its message: the URL may hold a secret
        log.warning("An alert was not delivered, and will be tried again", cause=cause)
        return False


def _progress(memo: memos.Memo | None) -> _Progress:
    return msgspec.convert(memo.value, _Progress) if memo and memo.value else _Progress()


def _take_turn(tx: Tx, tenant: str, latest: int) -> _Progress | None:
    if not memos.take(tx, "alerted", tenant, "", tx.now() + _TURN):
        return None
    progress = _progress(memos.get(tx, "alerted", tenant, ""))
    progress.sending = progress.sending or max(progress.sent, min(latest, progress.sent + _MOST_EVENTS))
    memos.put(tx, "alerted", tenant, "", tx.now() + _TURN, progress)
    return progress
