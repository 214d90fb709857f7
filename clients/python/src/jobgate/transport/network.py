"""How a URL is reached: through which proxy, and trusting which certificates.

httpx would read the proxy variables itself, but it raises on an IPv6 range in NO_PROXY and ignores an IPv4 one.
"""

import contextlib
import ipaddress
import re
from importlib.util import find_spec
from typing import Any
from urllib.request import getproxies_environment

import httpx

from jobgate.transport.errors import JobgateError

_LOOPBACK = "localhost,127.0.0.0/8,::1"
_HOST_AND_PORT = re.compile(r"(\[.*\]|[^:]*):(\d+)")


def http_options(url: httpx.URL) -> dict[str, Any]:
    """The arguments of an httpx client that calls this URL."""
    return {
        "trust_env": False,
        "proxy": proxy_for(url),
        # It reads SSL_CERT_FILE and SSL_CERT_DIR. Loading certificates takes a while, so plain HTTP goes without.
        "verify": url.scheme == "https" and httpx.create_ssl_context(),
        "limits": httpx.Limits(max_connections=None, keepalive_expiry=30),
    }


def proxy_for(url: httpx.URL) -> str | None:
    variables = getproxies_environment()
    name = url.scheme if url.scheme in variables else "all"
    exceptions = re.findall(r"[^,\s]+", f"{_LOOPBACK},{variables.get('no', '')}".lower())
    if not (proxy := variables.get(name, "").strip()) or any(_covers(entry, url) for entry in exceptions):
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    with contextlib.suppress(httpx.InvalidURL):
        if httpx.URL(proxy).scheme in ("http", "https", *(("socks5", "socks5h") if find_spec("socksio") else ())):
            return proxy
    raise JobgateError(
        f"{name.upper()}_PROXY must be an http or https URL, or a socks5 one with socksio installed. "
        f"To go without a proxy, add {url.host} to NO_PROXY."
    )


def _covers(entry: str, url: httpx.URL) -> bool:
    """An entry of NO_PROXY is `*`, or a domain, address or range, perhaps with a port."""
    entry = entry.rpartition("://")[2].rstrip("/")
    if with_port := _HOST_AND_PORT.fullmatch(entry):
        entry, port = with_port.groups()
        if port != str(url.port or (443 if url.scheme == "https" else 80)):
            return False
    try:
        return ipaddress.ip_address(url.host) in ipaddress.ip_network(re.sub(r"[][]", "", entry), strict=False)
    except ValueError:
        return entry == "*" or f".{url.host.rstrip('.')}".endswith(f".{entry.lstrip('*.').rstrip('.')}")
