"""Database URLs as hosts and frameworks print them. docs/databases.md lists the forms."""

import logging
import re
import shlex
from dataclasses import dataclass, field
from functools import cache
from typing import Literal, NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

from jobgate.startup import StartupError

EngineName = Literal["sqlite", "postgresql", "mysql"]
_SCHEMES: dict[str, EngineName] = {
    **dict.fromkeys(("sqlite", "sqlite3", "file"), "sqlite"),
    **dict.fromkeys(("postgres", "postgresql", "pgsql", "postgis"), "postgresql"),
    **dict.fromkeys(("mysql", "mysql2", "mysqli", "mariadb", "trilogy"), "mysql"),
}
# What gets copied along with a URL: the command or the variable that it was shown with, and quotes.
_WRAPPING = re.compile(r"""(?:psql\s+|(?:export\s+)?[A-Z][A-Z_]*=)?(["']?)(.*)\1""", re.DOTALL)
_SCHEME = re.compile(r"(?:jdbc:|pdo-)?(\w+)(?:\+\w+)?(?::(?:replication|sequential|aurora))?:(.*)", re.I | re.DOTALL)
_SERVER = re.compile(r"//(?:([^/?#]*)@)?([^/?#]*)(?:/([^?#@]*))?(?:\?([^#]*))?(#[^@]*)?")
_COMMENT = re.compile(r"\s+#[^@]*$")  # `docker run --env-file` leaves it in the value
_KEYWORDS = re.compile(r"(host|hostaddr|port|dbname|user|password|service|ssl[a-z]+)=")


class Host(NamedTuple):
    """None leaves the choice to the driver. A name that starts with a slash is a Unix socket."""

    name: str | None = None
    port: int | None = None

    def __str__(self) -> str:
        name = f"[{self.name}]" if self.name and ":" in self.name and self.name[0] != "/" else self.name or ""
        return f"{name}:{self.port}" if self.port else name


@dataclass
class DatabaseUrl:
    engine: EngineName
    database: str  # for SQLite, the file
    hosts: list[Host] = field(default_factory=list)
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    options: dict[str, str] = field(default_factory=dict, repr=False)  # those that nobody has taken yet

    @property
    def place(self) -> str:
        """Where the database is, for messages."""
        return f"{','.join(map(str, self.hosts))}/{self.database}" if self.hosts else self.database

    def take(self, *names: str) -> str | None:
        """Removes these options, however each is spelt, and returns the value of the first that was there."""
        found = [self.options.pop(given) for name in names for given in list(self.options) if plain(given) == name]
        return next(filter(None, found), None)

    def pass_over(self, names: list[str]) -> None:
        """No option is dropped in silence."""
        for name in names:
            del self.options[name]
        if names:
            warn_once(f"These options in the URL of {self.place} have no effect in Jobgate: {', '.join(names)}.")


def plain(word: str) -> str:
    """`ssl-mode`, `ssl_mode` and `sslMode` are one option, and `VERIFY_CA` and `verify-ca` one value."""
    return word.lower().replace("-", "").replace("_", "")


@cache
def warn_once(message: str) -> None:
    """A process opens its database more than once as it starts."""
    logging.getLogger("jobgate.database").warning(message)


def read_url(text: str) -> DatabaseUrl:
    text = _WRAPPING.sub(r"\2", text.strip().removeprefix("\ufeff"), count=1).strip()
    try:
        if _KEYWORDS.match(text):  # libpq's other form, as in `host=db dbname=shop`
            pairs = [(name, value) for name, value in (pair.split("=", 1) for pair in shlex.split(text))]
            return _with_options(DatabaseUrl("postgresql", ""), pairs)
        parts = _SCHEME.fullmatch(text)
        if parts is None or (engine := _SCHEMES.get(parts[1].lower())) is None:
            raise StartupError("JOBGATE_DATABASE_URL must start with sqlite:///, postgresql:// or mysql://.")
        return _of_a_file(parts[2]) if engine == "sqlite" else _of_a_server(engine, parts[2])
    except ValueError:
        raise StartupError(
            "JOBGATE_DATABASE_URL is not a valid URL. Percent-encode characters such as / @ # ? in its password."
        ) from None


def _of_a_file(address: str) -> DatabaseUrl:
    path, _, query = address.partition("?")
    name = unquote(path.removeprefix("///"))
    if name in ("", ":memory:") or (path.startswith("//") and not path.startswith("///")):
        raise StartupError("JOBGATE_DATABASE_URL must name a file, as in sqlite:///jobgate.db or sqlite:////var/j.db.")
    return DatabaseUrl("sqlite", name, options=dict(_pairs(query)))


def _of_a_server(engine: EngineName, address: str) -> DatabaseUrl:
    if (parts := _SERVER.fullmatch(_COMMENT.sub("", address))) is None:
        raise ValueError
    credentials, hosts, database, query, fragment = parts.groups("")
    user, _, password = (unquote(part, errors="surrogateescape") for part in credentials.partition(":"))
    url = DatabaseUrl(engine, unquote(database).rstrip("/"), _hosts(hosts), user or None, password or None)
    _with_options(url, _pairs(query))
    if fragment:
        warn_once(f"What follows # in the URL of {url.place} is ignored. If it belongs to a value, write %23 for #.")
    return url


def _pairs(query: str) -> list[tuple[str, str]]:
    """An option with no value, as in JDBC's `?ssl`, is switched on."""
    given = filter(None, re.split("&(?:amp;)?", query))
    pairs = parse_qsl("&".join(pair if "=" in pair else f"{pair}=true" for pair in given))
    if any("@" in name for name, _ in pairs):  # the rest of a password that has a question mark
        raise ValueError
    return pairs


def _with_options(url: DatabaseUrl, pairs: list[tuple[str, str]]) -> DatabaseUrl:
    """JDBC puts the user and the password among the options, and Cloud SQL the host."""
    url.options = {name: value for name, value in pairs if name != "host"}
    url.user = url.take("user", "username") or url.user
    url.password = url.take("password") or url.password
    url.database = url.take("dbname", "database") or url.database
    among_options = ",".join(value for name, value in pairs if name == "host") or url.take("hostaddr")
    if named := _hosts(among_options or ""):
        url.hosts = [Host(name, port or (url.hosts or [Host()])[0].port) for name, port in named]
    url.hosts = url.hosts or [Host()]
    if "port" in url.options and all(host.port for host in url.hosts):
        url.pass_over(["port"])
    if listed := url.take("port"):
        ports = listed.split(",") if "," in listed else [listed] * len(url.hosts)
        url.hosts = [Host(host.name, host.port or int(port)) for host, port in zip(url.hosts, ports, strict=True)]
    return url


def _hosts(listed: str) -> list[Host]:
    return [_host(unquote(each).strip()) for each in listed.split(",") if each]


def _host(address: str) -> Host:
    if address.startswith("/"):
        folder, _, port = address.rpartition(":")
        return Host(folder, int(port)) if port.isdigit() else Host(address)
    parts = urlsplit("//" + (f"[{address}]" if address.count(":") > 1 and "[" not in address else address))
    return Host(parts.hostname, parts.port)
