"""Connecting to MySQL and MariaDB: what a URL's options mean, and the settings of a session."""

import ssl
from typing import Any

import asyncmy
from asyncmy.constants.CLIENT import FOUND_ROWS
from asyncmy.errors import OperationalError

from jobgate.connecting.connector import Connector, NotPrimary, read_prisma_certificates, refuse_imitation, tls_context
from jobgate.connecting.urls import DatabaseUrl, Host, plain
from jobgate.startup import StartupError

_TOO_MANY_CONNECTIONS = (1040, 1203, 1226)
_YES = ("true", "1", "yes", "on")
# A value that is not listed, such as `strict` or PlanetScale's JSON, asks for the strictest mode.
_TLS_MODES = {
    **dict.fromkeys(("disabled", "disable", "false", "0", "no", "off", "none"), "disabled"),
    **dict.fromkeys(("preferred", "prefer"), "preferred"),
    **dict.fromkeys(("required", "require", "trust", "skipverify", "acceptinvalidcerts"), "required"),
    '{"rejectunauthorized":false}': "required",
    "verifyca": "verify_ca",
}
_TLS_SWITCHES = {
    **dict.fromkeys(("usessl", "requiressl"), "required"),
    **dict.fromkeys(("sslverifycert", "verifyservercertificate"), "verify_ca"),
    "sslverifyidentity": "verify_identity",
}
_BY_STRICTNESS = ("disabled", "preferred", "required", "verify_ca", "verify_identity")


class MySQLConnector(Connector):
    def __init__(self, url: DatabaseUrl, timeout: float) -> None:
        super().__init__(url, timeout)
        if not url.database:
            raise StartupError("JOBGATE_DATABASE_URL must name a database, as in mysql://user:password@host/jobgate.")
        self._tls, self._tls_is_optional = _tls(url)
        self._socket = url.take("unixsocket", "socket", "socketpath")
        url.pass_over(list(url.options))
        self._arguments: dict[str, Any] = {
            "user": url.user or "",
            "password": (url.password or "").encode(errors="surrogateescape"),  # the driver would use Latin-1
            "database": url.database,
            "charset": "utf8mb4",
            "client_flag": FOUND_ROWS,
            "allow_public_key_retrieval": True,
        }
        self._session_settings = _session_settings(timeout)

    async def connect_to(self, host: Host, must_be_primary: bool) -> Any:
        name = host.name or "localhost"
        socket = name if name.startswith("/") else self._socket
        arguments = self._arguments | {"host": name, "port": host.port or 3306, "unix_socket": socket}
        try:
            connection: Any = await asyncmy.connect(ssl=self._tls, **arguments)
        except OperationalError as error:
            if not (self._tls_is_optional and error.args[0] in range(2000, 3000)):  # the client's errors
                raise
            connection = await asyncmy.connect(**arguments)
        try:
            refuse_imitation(connection.server_version)
            async with connection.cursor() as cursor:
                await cursor.execute(self._session_settings)
                if must_be_primary:
                    await cursor.execute("SELECT @@read_only")
                    if is_read_only((await cursor.fetchone())[0]):
                        raise NotPrimary("none of its hosts takes writes")
        except BaseException:
            connection.close()
            raise
        return connection

    async def ping(self, connection: Any) -> None:
        await connection.ping(reconnect=False)

    def abort(self, connection: Any) -> None:
        connection.close()

    def is_refusal_for_room(self, error: BaseException) -> bool:
        return bool(error.args) and error.args[0] in _TOO_MANY_CONNECTIONS


def is_read_only(setting: object) -> bool:
    """`@@read_only` is a number, or in later versions of MariaDB a word."""
    return str(setting) not in ("0", "OFF")


def _session_settings(timeout: float) -> str:
    """All that Jobgate relies on and a session may set, whatever the server's defaults are."""
    # A gateway that freezes in a transaction must not hold its locks for ever. Only MariaDB has a limit for just that
    # case, so on MySQL idle connections end too, and the pool replaces them.
    frozen = max(1, int(timeout * 2))
    return (
        "SET SESSION sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', sql_safe_updates = 0, sql_big_selects = 1, "
        "sql_select_limit = 18446744073709551615, sql_auto_is_null = 0, completion_type = 'NO_CHAIN', "
        f"innodb_lock_wait_timeout = {max(1, int(timeout * 0.9))}, "
        f"net_read_timeout = {frozen}, net_write_timeout = {frozen}, wait_timeout = {frozen} "
        "/*!80000 , max_execution_time = 0 */ "
        f"/*M! , max_statement_time = 0, wait_timeout = 3600, idle_transaction_timeout = {frozen}, "
        "idle_write_transaction_timeout = 0, idle_readonly_transaction_timeout = 0 */"
    )


def _tls(url: DatabaseUrl) -> tuple[ssl.SSLContext | None, bool]:
    """Reads the spellings of MySQL's own client and of other drivers. Says too whether plain text will do."""
    read_prisma_certificates(url, "ssl-ca")
    authority = url.take("sslca", "sslrootcert", "serversslcert")
    certificate, key = url.take("sslcert"), url.take("sslkey")
    mode = _tls_mode(url) or ("verify_ca" if authority else "required" if certificate else "disabled")
    if mode == "disabled":
        return None, False
    context = tls_context(None if authority == "system" else authority, certificate, key)
    context.check_hostname = mode == "verify_identity"
    if mode in ("preferred", "required") and not authority:
        context.verify_mode = ssl.CERT_NONE
    return context, mode == "preferred" and not authority


def _tls_mode(url: DatabaseUrl) -> str | None:
    """Of options that disagree, the strictest holds. `ssl=true` and `tls=true` count only where no mode is named."""
    named = [url.take("sslmode"), url.take("sslaccept")]
    general = url.take("ssl", "tls")
    values = list(filter(None, named if any(named) else [general]))
    modes = [_TLS_MODES.get(plain(value).replace(" ", ""), "verify_identity") for value in values]
    modes += [mode for switch, mode in _TLS_SWITCHES.items() if plain(url.take(switch) or "") in _YES]
    return max(modes, key=_BY_STRICTNESS.index, default=None)
