"""Soft-RoCE and SoftiWARP: RDMA devices that have no raw packet queues."""

import re
from collections import Counter

import pytest

import wireshark
import wiring

ROUNDS = 5
RC_WRITE_ONLY, RC_READ_REQUEST, RC_READ_RESPONSE_ONLY = "10", "12", "16"
RDMAP_WRITE, RDMAP_READ_REQUEST, RDMAP_READ_RESPONSE = "0x00", "0x01", "0x02"


@pytest.fixture(params=["rxe", "siw"])
def device(request, guest):
    wiring.add_rdma_pair(guest, request.param)
    return f"{request.param}0"


def reason(device):
    return f"{device} on near0 does RDMA in software"


def assert_explained(result, device):
    [line] = wiring.notices(result.stderr)
    assert "kernel path" in line and reason(device) in line
    assert result.stats["sources"][0]["backend"] == "kernel"


def test_roce_frames_equal_the_devices_own_counters(rcap, guest):
    wiring.add_rdma_pair(guest, "rxe")
    capture = wiring.listen(rcap, "near0", "udp port 4791")
    wiring.rping(guest, ROUNDS)
    # The connection manager's last frames can follow the programs' exit.
    guest.sh_until("! rdma resource show cm_id | grep -q .")
    result = capture.stop()
    counters = wiring.rdma_counters(guest, "rxe0")

    assert_explained(result, "rxe0")
    sources, opcodes = map(Counter, zip(*wireshark.fields(capture.path, "ip.src",
                                                          "infiniband.bth.opcode")))
    assert sources == {wiring.NEAR: counters["sent_pkts"], wiring.FAR: counters["rcvd_pkts"]}
    assert "" not in opcodes
    # A busy machine can make rxe send a request again.
    for opcode in RC_WRITE_ONLY, RC_READ_REQUEST, RC_READ_RESPONSE_ONLY:
        assert opcodes[opcode] >= ROUNDS


def test_iwarp_stream_is_whole(rcap, guest):
    wiring.add_rdma_pair(guest, "siw")
    capture = wiring.listen(rcap, "near0", "tcp")
    wiring.rping(guest, ROUNDS)
    result = capture.stop()

    assert_explained(result, "siw0")
    requests, replies, gaps, opcodes = zip(*wireshark.fields(
        capture.path, "iwarp_mpa.key.req", "iwarp_mpa.key.rep", "tcp.analysis.lost_segment",
        "iwarp_rdma.opcode"))
    assert any(requests) and any(replies) and not any(gaps)
    for opcode in RDMAP_WRITE, RDMAP_READ_REQUEST, RDMAP_READ_RESPONSE:
        assert opcodes.count(opcode) == ROUNDS


def test_forced_mlx5_fails_with_the_reason(rcap, device):
    stderr = rcap.spawn("-i", "near0", "--backend", "mlx5", "-w", "out.pcap").wait(1)
    assert reason(device) in stderr and "listening" not in stderr


def test_device_can_be_deleted_during_a_capture(rcap, guest, device):
    capture = wiring.listen(rcap, "near0", "icmp")
    # With a context open this would block for as long as the capture lasts.
    guest.run("rdma", "link", "delete", device)
    assert not re.search(rf"\b{device}\b", guest.run("rdma", "link", "show"))
    wiring.ping(guest, 3, wiring.FAR, "-I", wiring.NEAR)
    capture.stop()
    assert wiring.pings_in(capture.path) == wiring.echoes(3)


def test_interface_deleted_under_the_device_ends_the_capture_whole(rcap, guest, device):
    capture = wiring.listen(rcap, "near0", "icmp")
    wiring.ping(guest, 3, wiring.FAR, "-I", wiring.NEAR)
    guest.run("ip", "link", "delete", "near0")
    capture.finish(status=1)
    assert wiring.pings_in(capture.path) == wiring.echoes(3)
