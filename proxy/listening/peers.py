"""Finds the user at the other end of a TCP connection within this machine."""

import os
import socket
import struct
import sys
from collections import deque
from contextlib import suppress
from functools import cache
from typing import NamedTuple

# From Linux's netlink.h, sock_diag.h and inet_diag.h.
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST = 4, 20, 1
_ALL_STATES, _NO_COOKIE = 0xFFFF_FFFF, b"\xff" * 8
# The header: length, type and flags. Then family, protocol, states, the socket's addresses, and its cookie.
_QUESTION = struct.Struct("=IHH8x BB2xI 36s4x8s")
# The header's type. Then the socket's ports, its user and its inode.
_ANSWER = struct.Struct("=4xH10x 4x4s44x 12xII")
_PORTS = struct.Struct("!HH")
_last_clients: deque[int] = deque(maxlen=8)


class Address(NamedTuple):
    host: str
    port: int


@cache
def kernel_can_tell() -> bool:
    """A kernel without sock_diag says of every socket that there is none, so it is asked about one that exists."""
    with suppress(OSError), socket.create_server(("127.0.0.1", 0)) as known:
        return ask_kernel(Address(*known.getsockname()), Address("0.0.0.0", 0)) is not None
    return False


def ask_kernel(peer: Address, own: Address) -> int | None:
    """Asks Linux for the socket's user. It is one look-up in a hash table, and is ready when `send` returns."""
    if sys.platform != "linux":
        return None
    family = socket.AF_INET6 if ":" in peer.host else socket.AF_INET
    ports = _PORTS.pack(peer.port, own.port)
    try:
        hosts = b"".join(socket.inet_pton(family, end.host.partition("%")[0]).ljust(16, b"\0") for end in (peer, own))
        header = (_QUESTION.size, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST)
        with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
            kernel.send(_QUESTION.pack(*header, family, socket.IPPROTO_TCP, _ALL_STATES, ports + hosts, _NO_COOKIE))
            kind, found_ports, user, inode = _ANSWER.unpack_from(kernel.recv(4096, socket.MSG_DONTWAIT))
    except (OSError, struct.error):
        return None
    # With no match the kernel offers a listener on the peer's port. A closed socket has no inode and reads as root's.
    return int(user) if kind == _SOCK_DIAG_BY_FAMILY and found_ports == ports and inode else None


def search_own_processes(peer: Address, own: Address) -> int | None:
    """For macOS, or Linux without sock_diag. It finds only this user's sockets, and is too slow for the event loop."""
    import psutil

    user = os.geteuid()
    # The client is most often one that came before, or a recent process.
    for pid in dict.fromkeys([*_last_clients.copy(), *reversed(psutil.pids())]):
        # On macOS, psutil raises RuntimeError for some processes that it cannot read.
        with suppress(psutil.Error, OSError, RuntimeError):
            process = psutil.Process(pid)
            if process.uids().effective == user:
                for held in process.net_connections("tcp"):
                    ends = [(end[0].removeprefix("::ffff:"), end[1]) for end in (held.laddr, held.raddr) if end]
                    if ends == [peer, own]:
                        if pid not in _last_clients.copy():
                            _last_clients.appendleft(pid)
                        return user
    return None
