"""Startup of `composite serve`."""

import gc
import logging
import os
import secrets
import socket
from collections.abc import Callable
from ipaddress import IPv4Address, IPv6Address, ip_address
from itertools import chain
from urllib.parse import quote

import click
import psutil

from composite.errors import SettingsError
from composite.model.model import Model
from composite.runtime.allocator import use_single_arena
from composite.runtime.device import run_in_temporary_thread
from composite.server.app import create_app
from composite.server.middleware import Limits
from composite.server.protocol import create_server

_MIN_TOKEN_LENGTH = 16


def run_server(
    load: Callable[[], Model], host: str, port: int, aliases: tuple[str, ...], unknown_rate: float
) -> None:
    """Serve the result of `load` until interrupted. `aliases` are more accepted Host headers."""
    token = os.environ.get("COMPOSITE_TOKEN", "").strip() or secrets.token_urlsafe(24)
    if len(token) < _MIN_TOKEN_LENGTH or not token.isascii() or not token.isprintable():
        raise SettingsError(f"$COMPOSITE_TOKEN needs {_MIN_TOKEN_LENGTH} or more ASCII characters.")
    use_single_arena()
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        message = f"Cannot listen on {host}, port {port}: {error.strerror}. Try another --port."
        raise SettingsError(message) from error
    # asyncio sets this only on its own sockets. Without it, each response waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    bound_host, port = listener.getsockname()[:2]
    address = ip_address(bound_host)
    url_host = "localhost" if address.is_unspecified else _format_host(address)
    hosts = ["localhost", url_host, *aliases] if address.is_loopback or aliases else ["*"]
    logger = logging.getLogger("composite")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    gc.freeze()  # so that collecting a replaced model does not traverse all of torch
    try:
        app = create_app(run_in_temporary_thread(load), token, hosts, unknown_rate, Limits())
        click.echo("Serving. This link can change the model, so keep it private:", err=True)
        is_open = address.is_unspecified and not aliases
        for name in [url_host, *(list_network_hosts(family) if is_open else [])]:
            click.echo(f"http://{name}:{port}/#token={quote(token, safe='')}")
        create_server(app, Limits.header_timeout).run([listener])
    finally:
        gc.unfreeze()  # nanobind reports frozen objects as leaks at exit


def list_network_hosts(family: socket.AddressFamily) -> list[str]:
    """Return this machine's addresses that another device can open, as hosts of a URL."""
    entries = chain.from_iterable(psutil.net_if_addrs().values())
    addresses = (ip_address(entry.address) for entry in entries if entry.family == family)
    return [_format_host(a) for a in addresses if not (a.is_loopback or a.is_link_local)]


def _format_host(address: IPv4Address | IPv6Address) -> str:
    return f"[{address}]" if address.version == 6 else str(address)
