"""Private networks. A Host runs commands, a Namespace is a Host, and a Link joins two."""

import concurrent.futures
import ctypes
import json
import os
import secrets
import socket
import subprocess

import pytest

import env
import frames

CLONE_NEWNET = 0x40000000


class Host:
    """Runs commands on this machine. close() ends whichever are still running."""

    def __init__(self):
        self.processes = []

    def wrap(self, argv):
        return argv

    def spawn(self, *argv, **options):
        """Takes Popen's options. The process id is the command's own."""
        options.setdefault("stdin", subprocess.DEVNULL)
        self.processes.append(subprocess.Popen(self.wrap([str(arg) for arg in argv]), **options))
        return self.processes[-1]

    def run(self, *argv):
        """The standard output of a command that has to succeed."""
        process = self.spawn(*argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        output, errors = process.communicate(timeout=env.PATIENCE_S)
        assert process.returncode == 0, f"{argv} exited {process.returncode}: {errors}{output}"
        return output

    def close(self):
        while self.processes:
            process = self.processes.pop()
            process.kill()
            process.wait()


class Namespace(Host):
    """A network namespace whose interfaces send nothing of their own accord."""

    def __init__(self):
        env.need_root()
        env.need_tools("ip")
        super().__init__()
        self.name = f"rcap-test-{os.getpid()}-{secrets.token_hex(4)}"
        made = subprocess.run(["ip", "netns", "add", self.name], capture_output=True, text=True)
        if made.returncode:
            pytest.skip(f"cannot make a network namespace: {made.stderr}")
        self.sysctl("net/ipv6/conf/default/disable_ipv6", 1)

    def wrap(self, argv):
        return ["ip", "netns", "exec", self.name, *argv]

    def ip(self, *words):
        return Host().run("ip", "-n", self.name, *words)

    def call(self, function, *args):
        """Calls function inside the namespace. A socket that it opens stays there."""
        def enter_and_call():
            with open(f"/run/netns/{self.name}") as handle:
                if ctypes.CDLL(None, use_errno=True).setns(handle.fileno(), CLONE_NEWNET):
                    raise OSError(ctypes.get_errno(), "setns")
            return function(*args)

        with concurrent.futures.ThreadPoolExecutor(1) as thread:
            return thread.submit(enter_and_call).result()

    def sysctl(self, name, value):
        def write():
            with open(f"/proc/sys/{name}", "w") as file:
                file.write(str(value))

        self.call(write)

    def describe(self, interface):
        """What `ip link` knows, with details and counters."""
        return json.loads(self.ip("-json", "-details", "-stats", "link", "show", interface))[0]

    def packet_socket(self, interface):
        """Sends whole frames, and receives none."""
        sender = self.call(socket.socket, socket.AF_PACKET, socket.SOCK_RAW, 0)
        sender.bind((interface, 0))
        return sender

    def send(self, interface, packets):
        """Returns how many were sent."""
        with self.packet_socket(interface) as sender:
            return len([sender.send(packet) for packet in packets])

    def close(self):
        super().close()
        subprocess.run(["ip", "netns", "del", self.name], check=True)


class Link:
    """A silent veth pair. rcap watches `interface` in `near`; `far_interface` is in `far`.

    `host` is where rcap has to be started to find the link's `backend`.
    """

    backend = "kernel"
    far_interface = "far0"

    def __init__(self, near, far, interface="near0", mtu=9004):
        self.near, self.far, self.host, self.interface = near, far, near, interface
        near.ip("link", "add", interface, "mtu", mtu, "address", frames.NEAR_MAC, "up",
                "type", "veth", "peer", "name", self.far_interface, "mtu", mtu,
                "address", frames.FAR_MAC, "netns", far.name)
        far.ip("link", "set", self.far_interface, "up")
        env.wait_until(self.is_up, "the link to come up")

    def is_up(self):
        return all(end.describe(name)["operstate"] != "DOWN" and
                   "LOWER_UP" in end.describe(name)["flags"] for end, name in self.ends())

    def ends(self):
        return (self.near, self.interface), (self.far, self.far_interface)

    def set_mtu(self, mtu):
        for end, name in self.ends():
            end.ip("link", "set", name, "mtu", mtu)

    def count_received(self):
        return self.near.describe(self.interface)["stats64"]["rx"]["packets"]

    def settle(self):
        """Waits for the frames sent so far to arrive. On a veth, the sender delivers them."""

    def send(self, packets):
        """From the far end. On return they have reached the near one."""
        self.far.send(self.far_interface, packets)
        self.settle()

    def send_out(self, packets):
        """From the near end, as its host would."""
        self.near.send(self.interface, packets)

    def add_addresses(self):
        """Gives the ends their IPv4 and IPv6 addresses, which ends the silence."""
        for (end, name), ips in zip(self.ends(), (frames.NEAR_IP, frames.FAR_IP)):
            end.sysctl(f"net/ipv6/conf/{name}/accept_dad", 0)
            end.sysctl(f"net/ipv6/conf/{name}/disable_ipv6", 0)
            end.ip("address", "add", f"{ips[4]}/24", "dev", name)
            end.ip("address", "add", f"{ips[6]}/64", "dev", name, "nodad")

    def promiscuity(self):
        return self.near.describe(self.interface)["promiscuity"]
