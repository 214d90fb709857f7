"""Connecting to PostgreSQL: what a URL's options mean, and what has to be learnt from the server first."""

import os
from typing import Any
from urllib.parse import urlencode

import asyncpg

from jobgate.connecting.connector import Connector, NotPrimary, read_prisma_certificates, refuse_imitation, tls_context
from jobgate.connecting.urls import DatabaseUrl, Host, plain, warn_once
from jobgate.startup import StartupError

# Options of libpq, JDBC, Prisma, Doctrine, Rails and others. Any that is not listed goes to the server as a setting,
# and the server refuses one that it does not know.
_OF_OTHER_DRIVERS = {
    *("connecttimeout", "gssencmode", "sslsni", "sslcompression", "keepalives", "keepalivesidle", "keepalivesinterval"),
    *("keepalivescount", "loadbalancehosts", "fallbackapplicationname", "targetsessionattrs", "targetservertype"),
    *("logintimeout", "sockettimeout", "tcpkeepalive", "preparethreshold", "rewritebatchedinserts", "stringtype"),
    *("sslfactory", "hostrecheckseconds", "assumeminserverversion", "defaultrowfetchsize", "preferquerymode"),
    *("connectionlimit", "pooltimeout", "statementcachesize", "maxconnectionlifetime", "maxidleconnectionlifetime"),
    *("serverversion", "charset", "encoding", "pool", "timeout", "preparedstatements", "advisorylocks", "reconnect"),
    *("checkouttimeout", "reapingfrequency", "connmaxage", "poolmaxconns", "poolminconns", "uselibpqcompat"),
    *("preparedstatementcachesize", "supa", "workaround"),
}
_SSL_MODES = {
    **dict.fromkeys(("true", "1", "required", "noverify", "acceptinvalidcerts"), "require"),
    **dict.fromkeys(("false", "0", "disabled"), "disable"),
    **dict.fromkeys(("strict", "verifyfull"), "verify-full"),
    "verifyca": "verify-ca",
}
_FINDS_THE_PRIMARY = ("any", "readwrite", "primary", "master")
_HAS_TABLE = "SELECT to_regclass($1) IS NOT NULL"


class PostgreSQLConnector(Connector):
    def __init__(self, url: DatabaseUrl, timeout: float) -> None:
        super().__init__(url, timeout)
        self.pooled = url.take("pgbouncer") == "true"
        self.search_path = url.take("searchpath", "currentschema", "schemasearchpath")
        self._schema = url.take("schema")
        if self._schema and not self.search_path:
            self.search_path = '"' + self._schema.replace('"', '""') + '"'
        tls = _tls(url)
        url.options["application_name"] = url.take("applicationname") or "jobgate"
        for name in ("target_session_attrs", "targetServerType"):
            if plain(url.options.get(name, "")) in _FINDS_THE_PRIMARY:
                del url.options[name]
        url.pass_over([name for name in url.options if plain(name) in _OF_OTHER_DRIVERS])
        self._arguments: dict[str, Any] = {
            "dsn": f"postgresql://?{urlencode(url.options)}",
            "user": url.user,
            "password": url.password,
            "database": url.database or None,
            "ssl": tls,
            "statement_cache_size": 0,  # until the server is known to be no pooler
        }

    async def connect_to(self, host: Host, must_be_primary: bool) -> Any:
        role = "read-write" if must_be_primary else "any"
        try:
            connection = await asyncpg.connect(
                host=host.name, port=host.port, target_session_attrs=role, **self._arguments
            )
        except asyncpg.TargetServerAttributeNotMatched:
            raise NotPrimary("none of its hosts takes writes") from None
        connection.add_log_listener(_end_if_unconfirmed)
        return connection

    async def prepare(self, own_table: str) -> None:
        connection = await self.connect()
        try:
            async with connection.transaction():
                refuse_imitation(await connection.fetchval("SELECT version()"))
                # A pooler gives its client a process id of its own, which the server has never heard of.
                self.pooled |= connection.get_server_pid() != await connection.fetchval("SELECT pg_backend_pid()")
                if self._schema:
                    await self._refuse_tables_elsewhere(connection, own_table)
        finally:
            self.abort(connection)
        if self.pooled:
            self.adapter_options = {"prepared_statement_cache_size": 0, "prepared_statement_name_func": str}
            return
        self.adapter_options = {"prepared_statement_cache_size": 256}
        self._arguments["statement_cache_size"] = 100
        if self.search_path:
            self._arguments["server_settings"] = {"search_path": self.search_path}

    async def _refuse_tables_elsewhere(self, connection: Any, own_table: str) -> None:
        """Stops the gateway from starting empty in the URL's schema while its jobs are in the default one."""
        in_default = await connection.fetchval(_HAS_TABLE, own_table)
        await connection.execute("SELECT set_config('search_path', $1, true)", self.search_path)
        if in_default and not await connection.fetchval(_HAS_TABLE, own_table):
            raise StartupError(
                f"JOBGATE_DATABASE_URL has schema={self._schema}, but Jobgate's tables are in the default schema. "
                f"To use them there, drop that option. To move them, stop every gateway and run ALTER ... SET SCHEMA "
                f"{self._schema} on each table, view and function whose name begins with jobgate_, as "
                f"docs/databases.md shows. To start empty instead, write search_path={self._schema} in its place."
            )

    async def ping(self, connection: Any) -> None:
        await connection.execute("SELECT 1")

    def abort(self, connection: Any) -> None:
        connection.terminate()

    def is_refusal_for_room(self, error: BaseException) -> bool:
        # The second is PgBouncer's, which has no code of its own.
        return getattr(error, "sqlstate", None) == "53300" or "max_client_conn" in str(error)


def _end_if_unconfirmed(connection: Any, notice: Any) -> None:
    """If someone cancels a commit's wait for a standby, the server reports success, with only this warning."""
    if notice.server_source_function == "SyncRepWaitForLSN":
        connection.terminate()


def _tls(url: DatabaseUrl) -> Any:
    """Leaves the options as libpq spells them, for asyncpg to read. It needs a context for the system's authorities."""
    read_prisma_certificates(url, "sslrootcert")
    asked = [url.take("sslmode"), url.take("sslaccept"), url.take("ssl")]
    modes = [_SSL_MODES.get(plain(mode), mode) for mode in asked if mode]
    mode = "verify-full" if "verify-full" in modes else next(iter(modes), None)
    if url.take("channelbinding") == "require":
        mode = mode or "require"
        warn_once("asyncpg has no channel binding; use sslmode=verify-full to authenticate the server")
    authority = url.options.get("sslrootcert") or os.environ.get("PGSSLROOTCERT")
    has_none = not authority and not os.path.exists(os.path.expanduser("~/.postgresql/root.crt"))
    if authority == "system" or (mode == "verify-full" and has_none):
        return tls_context(None, url.take("sslcert"), url.take("sslkey"), url.take("sslpassword"))
    if mode:
        url.options["sslmode"] = mode
    return None
