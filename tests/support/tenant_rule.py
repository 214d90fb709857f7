"""The rule that every statement that locks or changes a tenant's rows names one tenant, checked on PostgreSQL.

The server itself keeps the statements, so the rule is held for whatever any test makes a shared database do.
"""

import contextlib
import re

from jobgate.store.schema.tables import metadata

SETTINGS = ("shared_preload_libraries=pg_stat_statements", "pg_stat_statements.max=100000")
_OF_TENANTS = {name for name, table in metadata.tables.items() if "tenant" in table.c}
_LOCKS_OR_CHANGES = re.compile(r"\b(INSERT INTO|UPDATE|DELETE FROM|MERGE INTO|FOR (KEY )?SHARE)\b")
_READ_OR_CHANGED = re.compile(r"(?:FROM|JOIN|UPDATE|USING|MERGE INTO|,) (jobgate_\w+)\b(?![.(])")
_NAMED = re.compile(r"\btenant = \(?\$\d")
_JOINED = re.compile(r"\.tenant = \w+\.tenant\b")


def breaks_the_rule(statement):
    text = " ".join(statement.split())
    if not _LOCKS_OR_CHANGES.search(text):
        return False
    tables = [name for name in _READ_OR_CHANGED.findall(text) if name in _OF_TENANTS]
    named, joined = len(_NAMED.findall(text)), len(_JOINED.findall(text))
    return bool(tables) and (not named or named + joined < len(tables))


def is_kept_by(server):
    return set(SETTINGS) <= set(getattr(server, "settings", ()))


def statements(server, url):
    server.sql("CREATE EXTENSION IF NOT EXISTS pg_stat_statements")
    return [text for (text,) in server.sql(f"SELECT query FROM pg_stat_statements WHERE dbid = {_id_of(url)}")]


@contextlib.contextmanager
def held(server, url):
    """Fails at its end if any statement within broke the rule. It does nothing on a server that keeps none."""
    if watched := is_kept_by(server):
        statements(server, url)
        server.sql(f"SELECT pg_stat_statements_reset(0, {_id_of(url)}, 0)")  # the migrations are not bound by it
    yield
    broken = [text for text in statements(server, url) if breaks_the_rule(text)] if watched else []
    assert not broken, "These statements lock or change rows, and name no tenant:\n\n" + "\n\n".join(broken)


def _id_of(url):
    return f"(SELECT oid FROM pg_database WHERE datname = '{url.rpartition('/')[2]}')"
