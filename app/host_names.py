"""Host names and IP addresses, as they appear in options and in the `Host` header."""

import ipaddress
import re
from contextlib import suppress

_HOST_AND_PORT = re.compile(r"(?:\[(?P<address>[0-9a-f:.]+)\]|(?P<name>[\w.-]+))(?::\d*)?")


def parse_host(text: str) -> str:
    """Return the lowercase name or the canonical address in `text`, without its port."""
    with suppress(ValueError):
        return str(ipaddress.ip_address(text))
    if not (match := _HOST_AND_PORT.fullmatch(text.strip().lower())):
        raise ValueError("expected a host name or an IP address, with no scheme, path or wildcard")
    if match["address"]:
        return str(ipaddress.ip_address(match["address"]))
    return match["name"].removesuffix(".")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
