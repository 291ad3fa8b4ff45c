"""Hosts as network namespaces, joined by a switch that can delay or drop their packets.

The switch is a thread that carries IP packets between TUN devices, as many kernels lack netem.
"""

import fcntl
import os
import select
import struct
import subprocess
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address
from itertools import count
from pathlib import Path
from typing import Any

INSIDE = "OARLOCK_INSIDE_NAMESPACES"
TUNSETIFF, TUN_WITHOUT_HEADERS = 0x400454CA, 0x1001
# Few large packets keep the switch's share of the cores small.
MTU = 65_000


def isolate() -> None:
    """Runs this script again with a network, mounts and processes of its own, which end with it."""
    if os.environ.get(INSIDE) and os.getpid() == 1:
        return
    as_root = ["--map-root-user"] if os.geteuid() else []
    private = ["--net", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
    command = ["unshare", *as_root, *private, sys.executable, *sys.argv]
    os.execvpe("unshare", command, os.environ | {INSIDE: "1"})


def sh(*command: object) -> None:
    subprocess.run(list(map(str, command)), check=True, timeout=60)


@dataclass
class Host:
    name: str
    aliases: tuple[str, ...]
    address: str
    device: int
    is_cut_off: bool = False

    @property
    def netloc(self) -> str:
        return f"[{self.address}]" if ":" in self.address else self.address

    def enter(self) -> list[str]:
        """What to put before a command to run it on this host."""
        named = ["unshare", "--uts", "sh", "-c", 'hostname "$0" && exec "$@"', self.name]
        return ["nsenter", f"--net=/run/netns/{self.address}", *named]

    def start(self, command: list[str], log: Path, **options: Any) -> subprocess.Popen:
        with open(log, "ab") as file:
            return subprocess.Popen([*self.enter(), *command], stdout=file, stderr=file, **options)


class Network:
    """Make one, after `isolate`."""

    def __init__(self, is_ipv6: bool = False) -> None:
        assert os.getpid() == 1, "the mounts below must stay in a namespace"
        self.delay, self.is_ipv6 = 0.0, is_ipv6
        self.hosts: dict[bytes, Host] = {}
        self.named: dict[str, Host] = {}
        self.numbers = count(1)
        sh("mount", "-t", "tmpfs", "-o", "mode=755", "none", "/run")
        for name, text in [("hosts", ""), ("nsswitch.conf", "hosts: files\n")]:
            Path("/run", name).write_text(text)
            sh("mount", "--bind", f"/run/{name}", f"/etc/{name}")
        threading.Thread(target=self.switch, daemon=True).start()

    def add(self, name: str, *aliases: str) -> Host:
        """A host at an address never used before. It takes the name from any that had it."""
        number = next(self.numbers)
        address, link = f"10.0.{number // 250}.{number % 250 + 1}", f"link{number}"
        address = f"fd00::{number:x}" if self.is_ipv6 else address
        subnet = f"{address}/64 nodad" if self.is_ipv6 else f"{address}/16"
        device = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
        fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH22x", link.encode(), TUN_WITHOUT_HEADERS))
        sh("ip", "netns", "add", address)
        sh("ip", "link", "set", "dev", link, "mtu", MTU, "netns", address)
        host = Host(name, aliases, address, device)
        up = f"ip address add {subnet} dev {link}; ip link set {link} up; ip link set lo up"
        sh(*host.enter(), "sh", "-ec", up)
        self.hosts = self.hosts | {ip_address(address).packed: host}
        self.named[name] = host
        lines = [" ".join((h.address, h.name, *h.aliases)) for h in self.named.values()]
        # Written over, not truncated first, so that no lookup sees an empty file.
        with open("/run/hosts", "r+") as file:
            file.write("\n".join(["127.0.0.1 localhost", *lines, ""]))
            file.truncate()
        return host

    def switch(self) -> None:
        on_the_way: deque[tuple[float, Host, bytes]] = deque()
        while True:
            senders = {host.device: host for host in self.hosts.values()}
            wait = max(0, on_the_way[0][0] - time.monotonic()) if on_the_way else 0.05
            for device in select.select(senders, [], [], wait)[0]:
                with suppress(BlockingIOError):
                    packet = os.read(device, MTU)
                    receiver = self.hosts.get(
                        packet[16:20] if packet[0] >> 4 == 4 else packet[24:40]
                    )
                    if receiver and not (receiver.is_cut_off or senders[device].is_cut_off):
                        on_the_way.append((time.monotonic() + self.delay, receiver, packet))
            while on_the_way and on_the_way[0][0] <= time.monotonic():
                _, receiver, packet = on_the_way.popleft()
                os.write(receiver.device, packet)
