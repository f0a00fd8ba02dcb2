"""rcap selftest passes on the model, and names each assumption that the model is told to break."""

import contextlib
import pathlib
import re
import signal
import socket
import subprocess

import pytest

import capture
import env
import frames
import modellink
import net
import nicsim
import tunnels
from frames import TCP, UDP

ROCE_PORT, OTHER_MAC = 4791, "02:00:00:00:00:09"
PASSED, FAILED, NOT_CHECKED = "passed", "FAILED", "not checked"

# What the traffic below lets it check.
CHECKED = set("""dont-trap sniffer counted-rules cqe-fields fillers arming host-keeps copies bytes
    sent other-hosts priorities ports overlap one-tag two-tags fragment-ports fragment-proto
    ipv6-headers ethertype rss-class sniff-received sniff-sent sniff-roce rules-roce rss-spread
    rss-symmetric flow-counter out-of-buffer full-ring clock clock-sent flow-groups wqe-id
    small-strides relaxed-order end-padding class-rules class-winner rss-tcp4
    compression""".split())
CLASSES = {"rss-tcp4": (TCP, 4), "rss-udp4": (UDP, 4), "rss-tcp6": (TCP, 6), "rss-udp6": (UDP, 6)}

HASWELL_AND_BROADWELL = {0x3c, 0x3d, 0x3f, 0x45, 0x46, 0x47, 0x4f, 0x56}
INTEL_MODEL = re.search(r"GenuineIntel\ncpu family\s*: 6\nmodel\s*: (\d+)",
                        pathlib.Path("/proc/cpuinfo").read_text())
if INTEL_MODEL and int(INTEL_MODEL[1]) in HASWELL_AND_BROADWELL:
    CHECKED.remove("relaxed-order")

BROKEN = {
    "parsed-tags=1": "two-tags",
    "parsed-tags=0": "one-tag two-tags",
    "fragments-match-ports": "fragment-ports",
    "fragments-miss-protocol": "fragment-proto",
    "extensions-hide-ports": "ipv6-headers fragment-proto",  # IPv6 fragments have one
    "dont-trap-traps": "host-keeps priorities",
    "overlap-duplicates": "overlap",
    "rules-see-sent": "sent",
    "rules-see-roce": "rules-roce",
    "sniffer-misses-sent": "sniff-sent",
    "sniffer-duplicates": "sniff-received sniff-sent",
    "asymmetric-rss": "rss-symmetric rss-tcp4",
    "strips-tag": "bytes",
    "keeps-fcs": "bytes",
    "corrupts-bytes": "bytes",
    "counters-stuck": "flow-counter",
    "out-of-buffer-stuck": "out-of-buffer",
    "wrong-wqe-counter": "cqe-fields",
    "wrong-wqe-id": "wqe-id",
    "small-strides-corrupt": "small-strides",
    "relaxed-data-lags": "relaxed-order",
    "pads-length": "end-padding",
    "wrong-block-lengths": "compression",
    "last-group-wins": "class-winner",
    "no-protocol-masks": "class-rules",
    "flow-groups=15": "flow-groups",
    "no-fillers": "fillers",
    "real-time-stamps": "clock clock-sent",
    "arming-ignored": "arming",
    "no-dont-trap": "dont-trap",
    "no-sniffer": "sniffer",
    "no-counted-copies": "counted-rules",
}
USUAL = {"parsed-tags": 2, "flow-groups": 65536, "log-stride-min": 6}


def with_extension_header(number):
    options = bytes([UDP, 0, 1, 4, 0, 0, 0, 0])
    body = frames.transport(UDP, 40000, frames.PORT, frames.payload(number, 16))
    return frames.ip_frame(6, frames.DESTINATION_OPTIONS, options + body)


def with_wrong_version(frame):
    return frame[:14] + bytes([0x55]) + frame[15:]


def send_mixed_traffic(link):
    """Some of every kind; and enough, in one flow, to fill a WQE and a small ring."""
    for turn in range(4):
        link.send(frames.stream(32, 100, first=32 * turn, flows=32, protocol=TCP))
        link.send_out(frames.stream(32, 100, first=32 * turn, flows=32, protocol=TCP,
                                    outgoing=True))
        link.send(frames.stream(50, 1400, first=1000 + 50 * turn))
    link.host.hold()  # only a burst is compressed
    link.send(frames.stream(20, 100, first=3000))
    link.host.release()
    link.send([
        *frames.stream(16, 100, first=2000, flows=16, version=6),
        frames.numbered(1, 100, tags=[7]),
        frames.numbered(2, 100, tags=[(frames.DOT1AD, 7), 8]),
        *frames.fragments(10), *frames.fragments(20, version=6),
        with_extension_header(30),
        with_wrong_version(frames.numbered(31, 100)),
        frames.numbered(32, 100, dport=ROCE_PORT),
        frames.mac(OTHER_MAC) + frames.numbered(33, 100)[6:],
        frames.arp_request(34),
    ])


class Selftest(capture.Run):
    def __init__(self, link, *args, **options):
        super().__init__(link.host, ["selftest", "-i", link.interface, *args],
                         stdout=subprocess.PIPE, text=True, **options)

    def finish(self, status=0):
        self.report = self.process.communicate(timeout=env.PATIENCE_S)[0]
        print(self.report)
        self.wait(status)
        self.verdicts = {name: verdict for verdict, name in re.findall(
            f"^({PASSED}|{FAILED}|{NOT_CHECKED}) +(\\S+)", self.report, re.MULTILINE)}
        return self

    def named(self, verdict):
        return {name for name in self.verdicts if self.verdicts[name] == verdict}


def start(link, **options):
    run = Selftest(link, "--duration", "1m", **options)
    run.wait_for_text(f"watching {link.interface}")
    return run


def selftest(link, traffic=send_mixed_traffic, status=0, **options):
    run = start(link, **options)
    traffic(link)
    link.settle()
    run.signal(signal.SIGINT)
    return run.finish(status)


@contextlib.contextmanager
def own_link(options=()):
    with contextlib.closing(net.Namespace()) as near, contextlib.closing(net.Namespace()) as far, \
            contextlib.closing(modellink.ModelLink(near, far, options, mtu=1500)) as link:
        yield link


@pytest.fixture(scope="module")
def shared():
    with own_link() as link:
        yield link


@contextlib.contextmanager
def switched(link, setting):
    name = setting.partition("=")[0]
    link.host.set(setting)
    try:
        yield link
    finally:
        link.host.set(f"{name}={USUAL.get(name, 0)}")


def send_tunnels(link):
    """The first fragments all carry different flows."""
    flows = frames.stream(24, 200, flows=24)
    link.send(wrap(frame) for wrap in (tunnels.gre, tunnels.vxlan, tunnels.geneve)
              for frame in flows)
    link.send(piece for ident, frame in enumerate(flows)
              for piece in tunnels.fragments(tunnels.gre(frame), ident, size=128))


@pytest.mark.parametrize("setting, verdicts", [
    ("tunnel-offloads=7", [PASSED] * 3), ("tunnel-offloads=0", [NOT_CHECKED] * 3),
    ("tunnel-offloads=3", [PASSED, FAILED, PASSED]),
    ("fragments-match-ports", [PASSED, PASSED, FAILED])])
def test_tunnels_show_whether_inner_rss_works(model, setting, verdicts):
    model.host.set(setting)
    run = selftest(model, send_tunnels, status=int(FAILED in verdicts))
    names = "inner-rules", "rss-inner", "rss-fragments"
    assert [run.verdicts[name] for name in names] == verdicts


def test_sound_adapter_passes_and_is_left_as_it_was(model):
    run = start(model)
    state = model.host.state()
    assert {rule["action"] for rule in state["rules"]} == {"copy", "sniff"}
    assert not any(rule["tag"] for rule in state["rules"]) and not model.promiscuity()
    status = next(thread for thread in run.threads() if thread["Pid"] == str(run.pid))
    assert "0" not in status["Uid"].split() and not int(status["CapPrm"], 16)
    send_mixed_traffic(model)
    run.signal(signal.SIGINT)
    assert run.finish().named(PASSED) == CHECKED
    assert model.host.port()["sent"] == 4 * 32 and not model.host.rules()

    assert re.search(r"firmware \d+\.\d+", run.report) and "libmlx5.so.1." in run.report
    assert not re.search(r"192\.0\.2|2001:db8|02:00|#no:", run.report)
    assert max(map(len, run.report.splitlines())) <= 80


@pytest.mark.parametrize("setting", BROKEN)
def test_broken_assumption_fails_on_its_own_line(shared, setting):
    if not CHECKED >= set(BROKEN[setting].split()):
        pytest.skip("rcap does not use relaxed ordering with this processor")
    with switched(shared, setting):
        assert selftest(shared, status=1).named(FAILED) == set(BROKEN[setting].split())


def send_as_a_tap_would(link):
    """Both directions of other hosts' connections, in every class."""
    for protocol, version in CLASSES.values():
        link.send([frames.mac(OTHER_MAC) * 2 + frame[12:] for outgoing in (False, True)
                   for frame in frames.stream(16, 100, flows=16, protocol=protocol, version=version,
                                              outgoing=outgoing)])


def test_each_class_is_checked_where_both_directions_come(shared):
    assert selftest(shared, send_as_a_tap_would).named(PASSED) >= set(CLASSES)


@pytest.mark.parametrize("setting, failure", [("asymmetric-rss", "came on two rings"),
                                              ("rss-ignores-ports", "came on one ring")])
def test_each_class_fails_on_its_own_line(shared, setting, failure):
    with switched(shared, setting):
        run = selftest(shared, send_as_a_tap_would, status=1)
    assert run.named(FAILED) >= set(CLASSES)
    assert " ".join(run.report.split()).count(failure) >= len(CLASSES)


def test_silent_loss_fails_the_copies_and_the_counter(shared):
    with switched(shared, "loses-every=7"):
        run = selftest(shared, status=1)
    assert {"copies", "flow-counter", "sniff-received"} <= run.named(FAILED)
    assert run.verdicts["two-tags"] == run.verdicts["ports"] == NOT_CHECKED


def test_roce_that_nobody_sees_is_not_a_pass(shared):
    with switched(shared, "sniffer-misses-roce"):
        assert selftest(shared).named(PASSED) == CHECKED - {"sniff-roce", "rules-roce"}


def test_silent_link_passes_nothing_that_needs_traffic(shared):
    run = Selftest(shared, "--duration", "50ms").finish()
    assert run.named(PASSED) == {"dont-trap", "sniffer", "counted-rules", "flow-groups"}
    assert "saw no TCP or UDP frames with two tags" in " ".join(run.report.split())


def test_it_ends_by_itself_when_the_host_is_being_starved(shared):
    with switched(shared, "dont-trap-traps"):
        run = start(shared)
        shared.send(frames.stream(10))
        assert "host-keeps" in run.finish(1).named(FAILED)


def test_frames_at_the_edges_of_the_window_are_not_held_against_it(shared):
    run, number = Selftest(shared, "--duration", "200ms"), 0
    while run.process.poll() is None and number < 100000:
        shared.send([*frames.stream(5, 200, first=number), frames.arp_request(0)])
        number += 5
    assert {"host-keeps", "copies", "sniff-received", "flow-counter"} <= run.finish().named(PASSED)


def test_burst_that_overruns_it_fails_nothing(shared):
    run = start(shared)
    run.pause()
    shared.send(frames.stream(1, 1400) * 6000)
    run.resume()
    assert "faster than they could be compared" in run.finish().report
    assert run.verdicts["flow-counter"] == run.verdicts["copies"] == NOT_CHECKED


def test_offloads_are_not_held_against_it():
    def transfer(link):
        port = 5000
        with link.far.call(socket.create_server, (frames.FAR_IP[4], port)) as server, \
                link.near.call(socket.create_connection, (frames.FAR_IP[4], port)) as near, \
                server.accept()[0] as far:
            for sender, receiver in [(near, far), (far, near)] * 4:
                sender.sendall(bytes(range(256)) * 80)
                assert len(receiver.recv(256 * 80, socket.MSG_WAITALL)) == 256 * 80

    with own_link(["--tso"]) as link:
        link.add_addresses()
        run = selftest(link, transfer)
    assert {"host-keeps", "copies", "sniff-sent", "sniff-segments"} <= run.named(PASSED)
    assert "left out, as merged" in run.report


def test_real_time_stamps_are_checked_where_they_are_used():
    with own_link(nicsim.switches("no-free-running", "tai")) as link:
        assert selftest(link).named(PASSED) == CHECKED | {"clock-real-time"}


@pytest.mark.parametrize("setting, line", [("log-stride-min=7", "small-strides"),
                                           ("no-end-padding", "end-padding"),
                                           ("no-cqe-compression", "compression")])
def test_what_the_adapter_lacks_is_not_checked(shared, setting, line):
    with switched(shared, setting):
        assert selftest(shared).named(PASSED) == CHECKED - {line}


@pytest.mark.parametrize("host, line, quirk, failures", [
    ("switchdev", "uplink", "uplink-rules-miss", {"uplink", "copies", "rss-class"}),
    ("no-clock-register", "clock-ptp", "phc-offset-ms=500", {"clock", "clock-sent", "clock-ptp"}),
])
def test_other_kind_of_host_gets_its_own_line(host, line, quirk, failures):
    with own_link(nicsim.switches(host)) as link:
        assert selftest(link).named(PASSED) == CHECKED | {line}
        link.host.set(quirk)
        assert selftest(link, status=1).named(FAILED) == failures


def test_interface_with_no_adapter_is_refused(veth):
    assert "near0 has no RDMA device" in Selftest(veth).finish(1).stderr


@pytest.mark.parametrize("args", [[], ["-i", "lo", "tcp"], ["-i", "lo", "-i", "lo"]])
def test_wrong_command_line_gets_the_usage(rcap, near, args):
    assert "Usage: rcap selftest" in rcap.spawn("selftest", *args, host=near).wait(1)
