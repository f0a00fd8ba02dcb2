"""The other programs that make traffic or judge it."""

import contextlib
import re
import signal
import struct
import subprocess
from collections import Counter

import env
import frames
import pcapfile


def tcpdump_select(expression, packets, directory, ignore_tags=False, show=bytes):
    """The frames that `tcpdump -r` selects, or None if it finds that nothing can match."""
    env.need_tools("tcpdump")
    shown = map(show, map(frames.untagged, packets) if ignore_tags else packets)
    # A record's stamp is its index, and its wire length counts the tags.
    source = pcapfile.write(directory / "judged.pcap", (
        pcapfile.Record(i * 10**9, data, len(packets[i])) for i, data in enumerate(shown)))
    selected = directory / "selected.pcap"
    with open(source) as stdin, open(selected, "w") as stdout:
        run = subprocess.run(["tcpdump", "-r", "-", "-w", "-", expression], stdin=stdin,
                             stdout=stdout, stderr=subprocess.PIPE, text=True)
    if "rejects all packets" in run.stderr:
        return None
    assert run.returncode == 0, f"{expression}: {run.stderr}"
    return [packets[time_ns // 10**9] for time_ns in pcapfile.read(selected).times_ns]


def select_following(expression, packets, directory, ignore_tags=False):
    """As tcpdump_select(), and each fragment whose datagram's first one would match if whole."""
    alone = tcpdump_select(expression, packets, directory, ignore_tags)
    if alone is None or not re.search(r"port|(tcp|udp)\[", expression):
        return alone
    wholes = tcpdump_select(expression, packets, directory, ignore_tags, show=as_if_whole)
    alone, wholes, followed, selected = set(alone), set(wholes), {}, []
    for frame in packets:
        datagram, is_first = datagram_of(frame)
        if is_first:
            followed[datagram] = frame in wholes and (frame in alone or datagram[0] == 6)
        if frame in alone or followed.get(datagram):
            selected.append(frame)
    return selected


def split_at_ip(frame):
    at = 14 + len(frame) - len(frames.untagged(frame))
    return frame[:at], frame[at:], struct.unpack_from("!H", frame, at - 2)[0]


def datagram_of(frame):
    """What a fragment shares with the others of its datagram, and whether it is the first."""
    link, ip, ethertype = split_at_ip(frame)
    if ethertype == frames.IPV4 and (field := struct.unpack_from("!H", ip, 6)[0] & 0x3FFF):
        return (4, link[12:], ip[4:6], ip[9], ip[12:20]), field == 0x2000
    if ethertype == frames.IPV6 and ip[6] == frames.FRAGMENT:
        return (6, link[12:], ip[8:40], ip[44:48]), struct.unpack_from("!H", ip, 42)[0] < 8
    return None, False


def as_if_whole(frame):
    link, ip, ethertype = split_at_ip(frame)
    if not datagram_of(frame)[1]:
        return frame
    if ethertype == frames.IPV4:
        return link + ip[:6] + bytes(2) + ip[8:]
    return link + ip[:6] + ip[40:41] + ip[7:40] + ip[48:]


class Tcpdump:
    """A live capture, listening once it has been made."""

    def __init__(self, namespace, interface, expression, directory):
        env.need_tools("tcpdump")
        self.path, self.log = directory / "tcpdump.pcap", directory / "tcpdump.log"
        with open(self.path, "w") as stdout, open(self.log, "w") as stderr:
            self.process = namespace.spawn("tcpdump", "-i", interface, "-B", 32768, "-U", "-w", "-",
                                           expression, stdout=stdout, stderr=stderr)
        env.wait_until(lambda: "listening on" in self.log.read_text(), "tcpdump to listen")

    def stop_after(self, *last_frames):
        """All its frames. tcpdump drops what it has not read when it is stopped, hence the wait."""
        env.wait_until(lambda: all(frame in self.path.read_bytes() for frame in last_frames),
                       "tcpdump to write the last frames")
        self.process.send_signal(signal.SIGINT)
        assert self.process.wait(env.PATIENCE_S) == 0
        assert "\n0 packets dropped by kernel" in self.log.read_text()
        return pcapfile.read(self.path).frames


def prepare_for_iperf3(link):
    """Gives both ends addresses, and frames as they are on an ordinary wire."""
    link.set_mtu(1500)
    disable_offloads(link)
    link.add_addresses()


def send_last_frames(link):
    """Sends a frame of iperf3's port each way, for Tcpdump.stop_after(), and returns both."""
    # Between addresses that neither end has, so that nothing answers.
    last_in, last_out = (frames.numbered(0, protocol=frames.TCP, src="198.51.100.1",
                                         dst="198.51.100.2", outgoing=out) for out in (False, True))
    link.send([last_in])
    link.send_out([last_out])
    return last_in, last_out


def as_on_a_wire(packets):
    """Padded to the least size, and in no order."""
    return Counter(packet.ljust(60, b"\0") for packet in packets)


def iperf3(link, *options, version=4):
    """Runs a test from the far end to the near one, until every connection has closed."""
    env.need_tools("iperf3", "ss")
    server = link.near.spawn("iperf3", "--server", "--one-off", stdout=subprocess.DEVNULL)
    env.wait_until(lambda: link.near.run("ss", "-Htln"), "iperf3 to listen")
    link.far.run("iperf3", "--client", frames.NEAR_IP[version], *options)
    assert server.wait(env.PATIENCE_S) == 0
    env.wait_until(lambda: not any(end.run("ss", "-Htn", "exclude", "time-wait")
                                   for end, _ in link.ends()), "the connections to close")


def disable_offloads(link):
    """Makes both ends handle frames as they are on a wire."""
    env.need_tools("ethtool")
    for end, name in link.ends():
        end.run("ethtool", "-K", name, "tx", "off", "tso", "off", "gso", "off", "gro", "off")


@contextlib.contextmanager
def background_traffic(link, rate_pps=20000):
    """Keeps frames to port 5201 coming from the far end, for a minute at most."""
    sender = link.far.spawn(env.built("tests/tools/pktblast"), "-i", link.far_interface,
                            "-m", "packet", "-f", 16, "-r", rate_pps, "-n", 60 * rate_pps,
                            stdout=subprocess.DEVNULL)
    yield
    assert sender.poll() is None, "the traffic ended early"
    sender.kill()
    sender.wait()
