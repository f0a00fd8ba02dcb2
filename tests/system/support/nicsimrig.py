"""The model on a link, with its own two clients, for the tests of the model itself."""

import json
import select
import struct
import subprocess

import env
import frames
import modellink

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
OUT_OF_BUFFER = "/sys/class/infiniband/mlx5_0/ports/1/hw_counters/out_of_buffer"
OTHER_MAC = "02:00:00:00:00:99"

# From infiniband/verbs.h.
NORMAL, SNIFFER, DONT_TRAP = 0, 3, 2
HASH_IPV4, HASH_IPV6, HASH_TCP, HASH_UDP = 0x03, 0x0C, 0x30, 0xC0


def spec(kind, body=b""):
    return struct.pack("=IH2x", kind, 8 + len(body)) + body


def eth(ether_type=(0, 0), vlan=(0, 0)):
    """Each field is a value and a mask. This spec alone has its padding at the end."""
    filters = (bytes(12) + struct.pack("!HH", *pair) for pair in zip(ether_type, vlan))
    return struct.pack("=IH", 0x20, 40) + b"".join(filters) + bytes(2)


def ipv4(protocol=(0, 0), ttl=(0, 0)):
    return spec(0x32, b"".join(struct.pack("8xBxBx", *pair) for pair in zip(protocol, ttl)))


def ipv6():
    return spec(0x31, bytes(80))


def ports(protocol=frames.UDP, dst=(frames.PORT, 0xFFFF)):
    kind = 0x40 if protocol == frames.TCP else 0x41
    return struct.pack("=IH", kind, 16) + struct.pack("!H2xH4x", *dst)


def tag(number):
    return spec(0x1000, struct.pack("=I", number))


DROP = spec(0x1001)


def read_line(process):
    assert select.select([process.stdout], [], [], env.PATIENCE_S)[0], "the client said nothing"
    return process.stdout.readline().strip()


class Probe:
    """The client that makes verbs calls to order."""

    def __init__(self, sim, *prefix, args=()):
        self.process = sim.spawn(*prefix, env.built("tests/nicsim/clients/probe"), *args, **PIPES)

    def ask(self, *words):
        print(*words, file=self.process.stdin)
        return json.loads(read_line(self.process))

    def order_flow(self, *specs, kind=NORMAL, priority=0, flags=DONT_TRAP, counted=False):
        print("flow", 0, kind, priority, flags, int(counted), len(specs), b"".join(specs).hex(),
              file=self.process.stdin)

    def flow(self, *specs, **attributes):
        self.order_flow(*specs, **attributes)
        return json.loads(read_line(self.process))

    def frames(self):
        return [bytes.fromhex(entry["data"]) for entry in self.ask("poll")]


class Rig(modellink.ModelLink):
    """far0, a veth pair, the model and ens1."""

    def __init__(self, near, far, options=()):
        super().__init__(near, far, options)
        self.sim = self.host

    def probe(self, *prefix, hash_fields=0, args=()):
        probe = Probe(self.sim, *prefix, args=args)
        assert probe.ask("qp", hash_fields) == 0
        return probe

    def probe_rule(self, *specs, args=(), **attributes):
        """A probe with one rule."""
        probe = self.probe(args=args)
        assert probe.flow(*specs, **attributes) == 0
        return probe

    def start_client(self, *args, **options):
        return self.sim.spawn(env.built("tests/nicsim/clients/client"), *args, **PIPES, **options)

    def client(self, *args, **options):
        client = self.start_client(*args, **options)
        assert read_line(client) == "ready"
        return client

    def blast(self, *args):
        self.far.run(env.built("tests/tools/pktblast"), "-m", "packet", *args, "-i",
                     self.far_interface)


def totals(client):
    line = read_line(client)
    assert client.wait(env.PATIENCE_S) == 0
    return json.loads(line)
