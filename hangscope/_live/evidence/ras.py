"""Asks NCCL's RAS service for its report on the whole job, through a socket that the target itself holds."""

import os
import re
import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from hangscope._errors import HangscopeError
from hangscope._live.evidence.live_environment import job_environment
from hangscope._live.evidence.sockets import socket_inodes, sockets_on_port

_DEFAULT_PORT = 28028
# How long NCCL waits for a silent rank. A report can take 5 s more.
_RANK_SECONDS = 2
_ACCEPT_SECONDS = 1.0
_POLL_SECONDS = 0.01
_SECONDS_BETWEEN_REPORTS = 1.0
_LARGEST_REPORT = 64 * 2**20


class RasSocket(NamedTuple):
    host: str
    port: int
    holders: list[int]


def find_ras_socket(pids: Sequence[int]) -> RasSocket | None:
    """The first that one of these processes listens on. The ranks of a node all listen on the same port."""
    for pid in pids:
        with suppress(OSError):
            if found := _socket_of(pid, pids):
                return found
    return None


def _socket_of(pid: int, siblings: Sequence[int]) -> RasSocket | None:
    if not (held := socket_inodes([pid])):
        return None
    chosen = re.search(r":([0-9]{1,5})$", job_environment(pid).get("NCCL_RAS_ADDR", ""))
    port = int(chosen[1]) if chosen else _DEFAULT_PORT
    listeners = {each.inode: each.address for each in sockets_on_port(pid, port) if each.is_listening}
    for inode in held & listeners.keys():
        address = listeners[inode]
        loopback = "127.0.0.1" if address.version == 4 else "::1"
        others = [other for other in siblings if other != pid and socket_inodes([other]) & listeners.keys()]
        return RasSocket(loopback if address.is_unspecified else str(address), port, [pid, *others])
    return None


def ras_report(ras: RasSocket, seconds: float) -> str:
    """JSON where NCCL has it, else text. Two reports in a row, as the ranks of a job that moves seem mismatched."""
    if os.readlink(f"/proc/{ras.holders[0]}/ns/net") != os.readlink("/proc/self/ns/net"):
        raise HangscopeError("its RAS socket is in another network namespace", "Run hangscope in its container or pod.")
    ends_at = time.monotonic() + seconds
    try:
        first = _ask(ras, ends_at)
    except OSError as error:
        raise HangscopeError(f"NCCL's RAS on port {ras.port} gave no report: {error.strerror or error}") from error
    time.sleep(_SECONDS_BETWEEN_REPORTS)
    with suppress(OSError, HangscopeError):
        return first + _ask(ras, ends_at)
    return first


def _ask(ras: RasSocket, ends_at: float) -> str:
    with _connect(ras, ends_at) as connection:
        if not _command(connection, "CLIENT PROTOCOL 2", ends_at).startswith("SERVER PROTOCOL"):
            raise HangscopeError(f"what it serves on port {ras.port} is not NCCL's RAS")
        _command(connection, f"TIMEOUT {_RANK_SECONDS}", ends_at)
        _command(connection, "SET FORMAT json", ends_at)  # NCCL before 2.28.7 refuses, and goes on in text
        connection.sendall(b"VERBOSE STATUS\n")
        report = _receive(connection, ends_at)
    if not report.strip() or report.startswith("ERROR"):
        raise HangscopeError(f"NCCL's RAS gave no report: {report.strip()[:200] or 'it closed the connection'}")
    return report


def _connect(ras: RasSocket, ends_at: float) -> socket.socket:
    """The kernel gives a connection to any listener on the port, perhaps another job's. Those are told nothing."""
    while True:
        connection = socket.create_connection((ras.host, ras.port), _seconds_left(ends_at))
        if _is_accepted_by_holder(ras, connection.getsockname()[1]):
            return connection
        connection.close()
        time.sleep(_POLL_SECONDS)


def _is_accepted_by_holder(ras: RasSocket, our_port: int) -> bool:
    ends_at = time.monotonic() + _ACCEPT_SECONDS
    while time.monotonic() < ends_at:
        time.sleep(_POLL_SECONDS)
        for each in sockets_on_port(os.getpid(), ras.port):
            if each.peer_port == our_port and each.inode:
                return each.inode in socket_inodes(ras.holders)
    return False


def _command(connection: socket.socket, command: str, ends_at: float) -> str:
    connection.sendall(f"{command}\n".encode())
    return _receive(connection, ends_at, until=b"\n")


def _receive(connection: socket.socket, ends_at: float, until: bytes | None = None) -> str:
    data = bytearray()
    while not (until and data.endswith(until)):
        connection.settimeout(_seconds_left(ends_at))
        if not (chunk := connection.recv(2**20)):
            break
        data += chunk
        if len(data) > _LARGEST_REPORT:
            raise HangscopeError(f"the RAS report is past the limit of {_LARGEST_REPORT >> 20} MiB")
    return data.decode(errors="replace")


def _seconds_left(ends_at: float) -> float:
    if (seconds := ends_at - time.monotonic()) <= 0:
        raise TimeoutError("timed out")
    return seconds
