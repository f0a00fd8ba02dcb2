"""rcap rdma on a simulated ring all-reduce over 64 hosts, with one planted fault or none."""

from collections import Counter

import pytest

import wireshark
from fabric import allreduce


@pytest.fixture
def path(workdir):
    return workdir / "ring.pcapng"


def test_tshark_reads_the_simulation_as_it_is_meant(path):
    truth = allreduce.simulate(path, 3, "lossy_link", "-e", "-n4000", "-H8")
    rows = wireshark.fields(path, "infiniband.bth.opcode", "infiniband.aeth.syndrome",
                            "macc.opcode", "ip.checksum.status", "ip.len", "udp.length",
                            "frame.len", options=["-oip.check_checksum:TRUE"])
    opcodes, syndromes, controls = (Counter(column) for column in list(zip(*rows))[:3])
    assert set(opcodes) == {"", "6", "7", "8", "10", "11", "17", "129"}
    assert (len(rows), syndromes["96"], opcodes["129"], controls["0x0101"]) == (
        truth["packets"], truth["naks"], truth["cnps"], truth["pfc_frames"])
    assert truth["naks"] and opcodes[""] == truth["pfc_frames"]
    assert {(good, int(frame) - int(ip), int(ip) - int(udp))
            for opcode, _, _, good, ip, udp, frame in rows if opcode} == {("1", 18, 20)}
