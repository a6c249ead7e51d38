"""Two network namespaces with host names of their own, joined by a link, and mpirun on them.

Nothing else can be reached from them. Users other than root need user namespaces.
"""

import functools
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
NAMES = ("alpha", "beta")
ADDRESSES = ("10.99.0.1", "10.99.0.2")
LINK = "link0"
TUNNEL_MTU = 65000  # so that the relay has few packets to move
AS_USER = os.geteuid() != 0
MPI_AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
IP = shutil.which("ip", path=f"{os.environ.get('PATH', '')}:/usr/sbin:/sbin") or "ip"


def one_process_each(commands: Sequence[Sequence[object]]) -> list[str]:
    """The last words for mpirun. Its own way, `A : B`, crashes Debian 13's Open MPI 5.0.7."""
    lines = (shlex.join(map(str, command)) for command in commands)
    cases = "".join(f"{rank}) exec {line};; " for rank, line in enumerate(lines))
    return ["-n", str(len(commands)), "sh", "-c", f"case $OMPI_COMM_WORLD_RANK in {cases}esac"]


@functools.cache
def has_open_mpi_4() -> bool:
    return "(Open MPI) 4." in subprocess.check_output(["mpirun", "--version"], text=True)


class UnavailableError(Exception):
    """This machine cannot make such hosts."""


@dataclass
class Host:
    name: str
    holder: subprocess.Popen[bytes]
    line: socket.socket

    def enter(self, from_host: bool = False) -> list[str]:
        """The words that run a command on this host. Both share one user namespace."""
        user = ["--user", "--preserve-credentials"] if AS_USER and not from_host else []
        return ["nsenter", f"--target={self.holder.pid}", *user, "--net", "--uts"]

    def ip(self, words: str) -> None:
        subprocess.run([*self.enter(), IP, *words.split()], check=True, capture_output=True)

    def ask(self, request: str) -> int:
        self.line.send(request.encode())
        descriptors = socket.recv_fds(self.line, 1, 1)[1]
        if not descriptors:
            raise UnavailableError(f"a namespace cannot make a {request}")
        return descriptors[0]

    def socket(self) -> socket.socket:
        return socket.socket(fileno=self.ask("socket"))

    def processes(self) -> dict[int, str]:
        """The name of each that is alive."""
        own = os.readlink(f"/proc/{self.holder.pid}/ns/net")
        found = {}
        for folder in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if os.readlink(folder / "ns/net") == own and int(folder.name) != self.holder.pid:
                    found[int(folder.name)] = (folder / "comm").read_text().strip()
        return found

    def find(self, name: str) -> int:
        return next(pid for pid, each in self.processes().items() if each == name)


@contextmanager
def open_host(name: str, first: Host | None) -> Iterator[Host]:
    user = ["--user", "--map-root-user"] if AS_USER and not first else []
    words = [*(first.enter() if first else []), "unshare", *user, "--net", "--uts"]
    line, far_end = socket.socketpair()
    holding = [*words, sys.executable, "-I", str(HERE / "holder.py"), name]
    holder = subprocess.Popen(holding, stdin=far_end.fileno(), stderr=subprocess.DEVNULL)
    with holder, line:
        far_end.close()
        host = Host(name, holder, line)
        host.socket().close()  # it is now in its namespaces
        try:
            yield host
        finally:
            for pid in host.processes():
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)


@dataclass
class Cluster:
    hosts: Sequence[Host]
    scratch: Path

    def mpirun(self, *commands: Sequence[object]) -> list[str]:
        """The words that run a command on each host, over TCP, with an agent in place of ssh."""
        agent = self.scratch / "agent"
        second = " ".join(self.hosts[1].enter(from_host=True))
        agent.write_text(f'#!/bin/sh\nshift\nexec {second} sh -c "$*"\n')
        agent.chmod(0o700)
        settings = {
            "plm_rsh_agent": agent,
            "orte_tmpdir_base": self.scratch,
            "pml": "ob1",
            "btl": "tcp,self",
            "rtc": "^hwloc",  # its shared topology expects one daemon for each kernel
        }
        words: list[object] = [*self.hosts[0].enter(), "env"]
        words += [*(f"{name}={value}" for name, value in MPI_AS_ROOT.items()), "mpirun"]
        words += ["--bind-to", "none", *([] if has_open_mpi_4() else ["--with-ft", "ulfm"])]
        for name, value in settings.items():
            words += ["--mca", name, value]
        words += ["--host", ",".join(NAMES), *one_process_each(commands)]
        return [str(word) for word in words]

    def processes(self) -> list[str]:
        return [name for host in self.hosts for name in host.processes().values()]

    def cut_link(self) -> None:
        """Packets vanish, and neither end is told. TCP gives up after 13 s, and not 15 minutes."""
        for host, other in zip(self.hosts, reversed(ADDRESSES), strict=True):
            setting = "echo 5 > /proc/sys/net/ipv4/tcp_retries2"
            subprocess.run([*host.enter(), "sh", "-c", setting], check=True)
            host.ip(f"neighbour replace {other} dev {LINK} lladdr 02:00:00:00:00:00")


@contextmanager
def delayed_link(hosts: Sequence[Host], seconds: float) -> Iterator[None]:
    tunnels = [host.ask(LINK) for host in hosts]
    words = [sys.executable, "-I", str(HERE / "delay.py"), *map(str, tunnels), str(seconds)]
    with subprocess.Popen(words, stdin=subprocess.PIPE, pass_fds=tunnels):
        for host, tunnel in zip(hosts, tunnels, strict=True):
            os.close(tunnel)
            host.ip(f"link set {LINK} mtu {TUNNEL_MTU}")
        yield


@contextmanager
def open_cluster(delay_seconds: float = 0) -> Iterator[Cluster]:
    """The delay is in each direction."""
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        try:
            first = stack.enter_context(open_host(NAMES[0], None))
            hosts = [first, stack.enter_context(open_host(NAMES[1], first))]
            if delay_seconds:
                stack.enter_context(delayed_link(hosts, delay_seconds))
            else:
                peer = f"peer name {LINK} netns {hosts[1].holder.pid}"
                first.ip(f"link add name {LINK} type veth {peer}")
            for host, address in zip(hosts, ADDRESSES, strict=True):
                host.ip(f"address add {address}/24 dev {LINK}")
                host.ip(f"link set {LINK} up")
                host.ip("link set lo up")
        except (OSError, subprocess.CalledProcessError) as cause:
            raise UnavailableError(f"no network namespaces: {cause}") from cause
        yield Cluster(hosts, scratch)
