"""Services over TCP, and the CurveZMQ keys without which they never leave loopback."""

import ipaddress
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

import msgspec
import zmq

from messaging.errors import MessagingError
from messaging.services import SERVICES, Service

Role = Literal["server", "client"]

DEFAULT_PORT = 5600
MAX_IMAGE_MESSAGE_BYTES = 1 << 25  # a 4K frame with room to spare


class ServeConfig(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    address: str | None = None  # such as tcp://0.0.0.0:5600; nothing is served without it
    keys: str | None = None  # folder of CurveZMQ keys, if not the default one


def keys_folder(folder: Path | str | None = None) -> Path:
    import platformdirs

    return Path(folder).expanduser() if folder else platformdirs.user_config_path("flowpilot") / "keys"


def create_keys(folder: Path) -> None:
    """Write a key pair for each role. Existing keys are never replaced: other machines depend on them."""
    from zmq.auth import create_certificates

    if any(folder.glob("*.key*")):
        raise MessagingError(f"{folder} already holds keys; remove them first to make new ones")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for role in ("server", "client"):
        (folder / f"{role}.key_secret").touch(0o600)
        create_certificates(folder, role)


class Remote:
    """A base address, tcp://HOST:PORT; each service adds its own offset to the port.

    Curve is used wherever keys exist, and only loopback may go without.
    """

    def __init__(self, address: str, keys: Path | str | None = None) -> None:
        try:
            parts = urlsplit(address if "://" in address else f"tcp://{address}")
            self._port = DEFAULT_PORT if parts.port is None else parts.port
            last_port = self._port + max(service.port_offset for service in SERVICES.values())
            if parts.scheme != "tcp" or not parts.hostname or not 0 < self._port <= last_port <= 65535:
                raise ValueError
        except ValueError:
            raise MessagingError(f"{address!r} is not an address such as tcp://192.168.1.20:{DEFAULT_PORT}") from None
        self._host = parts.hostname
        self.keys = keys_folder(keys)
        self.secured = keys is not None or any(self.keys.glob("*.key"))
        if not self.secured and not _is_loopback(self._host):
            raise MessagingError(f"{address} is beyond loopback and needs keys in {self.keys}: run `flowpilot keys`")

    def endpoint(self, service: Service[Any]) -> str:
        host = f"[{self._host}]" if ":" in self._host else self._host
        return f"tcp://{host}:{self._port + service.port_offset}"

    def options(self, role: Role) -> dict[int, int | bytes]:
        """The socket options for one end of the link."""
        # Keep-alives notice a peer that lost power or left the network, which TCP alone never tells a reader.
        options: dict[int, int | bytes] = {
            zmq.IPV6: ":" in self._host,
            zmq.TCP_KEEPALIVE: 1,
            zmq.TCP_KEEPALIVE_IDLE: 1,
            zmq.TCP_KEEPALIVE_INTVL: 1,
            zmq.TCP_KEEPALIVE_CNT: 2,
        }
        if not self.secured:
            return options
        options[zmq.CURVE_PUBLICKEY] = self._read_key(f"{role}.key_secret")
        options[zmq.CURVE_SECRETKEY] = self._read_key(f"{role}.key_secret", secret=True)
        if role == "server":
            return {**options, zmq.CURVE_SERVER: 1}
        return {**options, zmq.CURVE_SERVERKEY: self._read_key("server.key")}

    def _read_key(self, name: str, *, secret: bool = False) -> bytes:
        from zmq.auth import load_certificate

        path = self.keys / name
        if not zmq.has("curve"):
            raise MessagingError("this libzmq was built without CurveZMQ; install pyzmq from a wheel")
        try:
            key = load_certificate(path)[secret]
            if key is None or len(key) != 40:
                raise ValueError
        except (OSError, ValueError, IndexError):
            raise MessagingError(f"{path} is missing or not a key; `flowpilot keys` says what goes where") from None
        return key


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
