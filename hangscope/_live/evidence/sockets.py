"""The TCP sockets of a process's network namespace, from /proc."""

import ipaddress
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from hangscope._live.evidence.procfs import open_files, read_text

_LISTENING = "0A"
_CONNECTION = re.compile(r": (\w+):\w+ (\w+):\w+ 01(?: +\S+){5} +(\d+)")  # state 01 is ESTABLISHED
_INODE = re.compile(r"socket:\[(\d+)\]")


class Socket(NamedTuple):
    """`inode` is 0 for a connection that no process has accepted yet."""

    address: ipaddress.IPv4Address | ipaddress.IPv6Address
    port: int
    peer_port: int
    is_listening: bool
    inode: int


def sockets_on_port(pid: int, port: int) -> Iterator[Socket]:
    """Those of every process that shares its network."""
    row = re.compile(rf": (\w+):{port:04X} \w+:(\w+) (\w\w)(?: +\S+){{5}} +(\d+)")
    for table in ("tcp", "tcp6"):
        with suppress(FileNotFoundError):
            for address, peer_port, state, inode in row.findall(read_text(f"/proc/{pid}/net/{table}")):
                yield Socket(_address(address), port, int(peer_port, 16), state == _LISTENING, int(inode))


def talks_to_other_hosts(pid: int) -> bool:
    """A connection within one host has the same address at both ends, or a loopback one."""
    own = socket_inodes([pid])
    for table in ("tcp", "tcp6"):
        with suppress(FileNotFoundError):
            for here, there, inode in _CONNECTION.findall(read_text(f"/proc/{pid}/net/{table}")):
                peer = _address(there)
                is_loopback = (getattr(peer, "ipv4_mapped", None) or peer).is_loopback
                if int(inode) in own and here != there and not is_loopback:
                    return True
    return False


def socket_inodes(pids: Iterable[int]) -> set[int]:
    names = (name for pid in pids for name in open_files(pid).values())
    return {int(found[1]) for name in names if (found := _INODE.fullmatch(name))}


def _address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    words = (int(text[at : at + 8], 16).to_bytes(4, sys.byteorder) for at in range(0, len(text), 8))
    return ipaddress.ip_address(b"".join(words))
