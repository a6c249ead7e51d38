"""Runs inside a host's namespaces, and keeps them until its standard input, a socket, closes.

Each request on that socket is answered with a descriptor that belongs to the host.
"""

import fcntl
import os
import socket
import struct
import sys

TUNSETIFF = 0x400454CA
IFF_TUN, IFF_NO_PI = 0x1, 0x1000


def open_tunnel(name: bytes) -> int:
    tunnel = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tunnel, TUNSETIFF, struct.pack("16sH22x", name, IFF_TUN | IFF_NO_PI))
    return tunnel


def main() -> None:
    socket.sethostname(sys.argv[1])
    owner = socket.socket(fileno=0)
    while request := owner.recv(64):
        made = socket.socket().detach() if request == b"socket" else open_tunnel(request)
        socket.send_fds(owner, [b"."], [made])
        os.close(made)


if __name__ == "__main__":
    main()
