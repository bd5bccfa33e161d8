"""A server's socket and token. Both are checked before anything slow is loaded."""

import errno
import ipaddress
import os
import socket

from oncoflow.errors import OncoflowError

TOKEN_VARIABLE = "ONCOFLOW_TOKEN"
MIN_TOKEN_LENGTH = 16


def listen(host: str, port: int) -> tuple[socket.socket, str | None]:
    """A listening socket, and the token that callers need. A token is required unless the host is loopback."""
    token = os.environ.get(TOKEN_VARIABLE, "").strip() or None
    if (token or not is_loopback(host)) and not (token and token.isascii() and len(token) >= MIN_TOKEN_LENGTH):
        raise OncoflowError(
            f"To serve on {host}, set {TOKEN_VARIABLE} to a secret of at least {MIN_TOKEN_LENGTH} ASCII characters, "
            "such as the output of `openssl rand -hex 32`."
        )
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise OncoflowError(
                f"Port {port} is in use. Stop what is using it, or choose another with --port."
            ) from None
        raise OncoflowError(f"Cannot listen on {host}, port {port}. Check --host and --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener, token


def is_loopback(host: str) -> bool:
    """Whether a host is `localhost` or a loopback address."""
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"
