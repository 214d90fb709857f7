"""Who is calling, and what they may do and see."""

import hmac
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from hashlib import sha256

from msgspec import Struct

from jobgate.rules.catalog import Catalog, Queue
from jobgate.rules.errors import Problem, quoted
from jobgate.rules.times import rfc3339
from jobgate.wire.access import Scope

_ACCESS_KEY_PREFIX = "JG"


class Caller(Struct, frozen=True):
    tenant: str
    name: str
    scopes: frozenset[Scope] = frozenset({"admin"})
    queues: tuple[str, ...] | None = None
    key_digest: str | None = None
    root: bool = False
    open_mode: bool = False
    key_id: str | None = None
    expires_at: int | None = None

    def has(self, *scopes: Scope) -> bool:
        return "admin" in self.scopes or not self.scopes.isdisjoint(scopes)

    def check_scopes(self, subject: str, scopes: Sequence[Scope]) -> None:
        """Refuses the call unless the key has at least one of `scopes`."""
        if not self.has(*scopes):
            held = ", ".join(sorted(self.scopes))
            raise Problem("forbidden", f"{subject} needs the scope {' or '.join(scopes)}, and the key has {held}.")

    def sees(self, queue: str | None) -> bool:
        """Says whether the key covers a queue. None means no queue in particular, which takes a key for all queues."""
        if self.queues is None:
            return True
        return queue is not None and any(fnmatchcase(queue, glob) for glob in self.queues)

    def own_queues(self, catalog: Catalog) -> list[str] | None:
        """The existing queues that a narrowed key may use. None for a key that may use all."""
        if self.queues is None:
            return None
        if (key := (self.tenant, self.queues)) not in catalog.queues_by_key:
            catalog.queues_by_key[key] = list(filter(self.sees, catalog.all(self.tenant, Queue)))
        return catalog.queues_by_key[key]

    def check_queue(self, queue: str) -> None:
        if self.queues is not None and not self.sees(queue):
            raise Problem("forbidden", f"This key may not use the queue {quoted(queue)}. {self._limits()}")

    def check_destination(self, named: str | None, queue: str) -> None:
        """`named` is the queue that a new job asked for. The refusal does not tell where a type is routed."""
        if named == queue:
            self.check_queue(queue)
        elif not self.sees(queue):
            raise self.forbidden("Jobs of this type go to a queue that this key may not use.")

    def check_job_queue(self, queue: str) -> None:
        if self.queues is not None and not self.sees(queue):
            raise Problem("forbidden", f"That belongs to a queue that this key may not use. {self._limits()}")

    def has_globs(self, globs: Iterable[str]) -> bool:
        """Whether the key is sure to cover every queue that a key with these globs does."""
        return self.queues is None or "*" in self.queues or set(globs) <= set(self.queues)

    def forbidden(self, rule: str) -> Problem:
        """The refusal for a narrowed key that would reach beyond its queues."""
        return Problem("forbidden", f"{rule} {self._limits()}")

    def check_unnarrowed(self) -> None:
        if self.queues is not None:
            raise Problem("forbidden", f"Types and keys need a key for all queues. {self._limits()}")

    def still_valid(self, catalog: Catalog, now: int) -> bool:
        if self.expires_at is not None and self.expires_at <= now:
            return False
        if self.open_mode:
            return not catalog.site.closed
        return self.key_digest is None or catalog.key(self.key_digest) is not None

    def check_still_valid(self, catalog: Catalog, now: int) -> None:
        check_not_expired(self.expires_at, now)
        if not self.still_valid(catalog, now):
            raise withdrawn()

    def _limits(self) -> str:
        return f"It is limited to {', '.join(self.queues or ())}."


def check_not_expired(expires_at: int | None, now: int) -> None:
    if expires_at is not None and expires_at <= now:
        raise Problem("unauthenticated", f"The key expired at {rfc3339(expires_at)}. Ask an admin for a new one.")


def withdrawn() -> Problem:
    return Problem("unauthenticated", "Access was withdrawn during this call. Use a current key.")


def new_secret(makers_secret: bytes, seed: str) -> str:
    """A key's secret, from a random seed. It can be worked out again only with the secret of the key that made it."""
    return "jg_" + hmac.new(makers_secret, seed.encode(), sha256).hexdigest()[:48]


def secret_digest(secret: bytes) -> str:
    """What is stored in place of a key's secret. A plain hash is enough, since a secret is 192 random bits."""
    return sha256(secret).hexdigest()


def access_key_id(key_digest: str) -> str:
    """The public half of a key's SQS credentials. It holds the digest by which the key is looked up."""
    return _ACCESS_KEY_PREFIX + key_digest.upper()


def key_digest_in(access_key_id: str) -> str:
    return access_key_id.removeprefix(_ACCESS_KEY_PREFIX).lower()


def secret_access_key(gateway_secret: str, access_key_id: str) -> str:
    """The secret half of a key's SQS credentials. It is derived each time, so that the database holds none."""
    return hmac.new(gateway_secret.encode(), access_key_id.encode(), sha256).hexdigest()
