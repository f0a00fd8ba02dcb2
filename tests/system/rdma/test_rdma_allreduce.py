"""rcap rdma on a simulated ring all-reduce over 64 hosts, with one planted fault or none."""

import json
from collections import Counter

import pytest

import env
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


@pytest.fixture
def run(host, path):
    """The truth about a simulation, and the report on it."""
    def simulate(seed, fault, *options):
        truth = allreduce.simulate(path, seed, fault, *options)
        return truth, json.loads(host.run(env.built("rcap"), "rdma", "-r", path, "--json"))

    return simulate


@pytest.mark.slow
def test_the_planted_fault_is_named_and_a_healthy_fabric_is_not_blamed(run):
    misses = {}
    for seed in range(125):
        fault = allreduce.FAULTS[seed % 5]
        truth, report = run(seed, fault)
        assert allreduce.false_pairs(truth, report["connections"]) == [], f"-s{seed} -f{fault}"
        if miss := allreduce.misjudgement(truth, report["findings"]):
            assert fault != "none", f"-s{seed}: {miss}"
            misses[f"-s{seed} -f{fault}"] = miss
    assert len(misses) <= 5, "of 100 planted faults"


@pytest.mark.parametrize("options", ["-e", "-eo", "-eu"], ids=["sprayed", "in order", "one port"])
@pytest.mark.parametrize("fault", ["none", "lossy_link"])
def test_the_counts_are_the_simulation_s(run, fault, options):
    truth, report = run(3, fault, options, "-H16", "-n20000")
    totals, keys = report["totals"], ("packets", "naks", "cnps", "ecn_ce", "pfc_frames")
    assert [totals[key] for key in keys] == [truth[key] for key in keys]
    assert allreduce.false_pairs(truth, report["connections"]) == []
    assert (totals["capture_gaps"], totals["duplicates"]) == (0, 0)
    assert totals["psn_gaps"] <= truth["dropped"]
    assert bool(totals["retransmits"]) == bool(truth["dropped"])
    assert bool(totals["reordered"]) == (options != "-eo")


@pytest.mark.parametrize("seed, fault", [(127, "slow_receiver"), (101, "lossy_link")],
                         ids=["in a pause", "with a sibling's NAK"])
def test_a_capture_that_begins_in_trouble_is_not_blamed_for_gaps(run, seed, fault):
    truth, report = run(seed, fault, "-n30000")
    assert report["totals"]["capture_gaps"] == truth["capture_lost"] == 0


@pytest.mark.parametrize("seed", range(10))
def test_captures_from_each_host_name_the_fault_and_its_place(host, workdir, seed):
    truth = allreduce.simulate(workdir, seed, allreduce.FAULTS[seed % 5], "-d", "-H12", "-n20000")
    files = [f"-r{path}" for path in sorted(workdir.glob("*.pcapng"))]
    report = json.loads(host.run(env.built("rcap"), "rdma", "--json", *files))
    others = [each for each in report["findings"] if each["kind"] != "lost_between"]
    assert allreduce.misjudgement(truth, others) is None
    assert len(report["connections"]) == len(truth["pairs"])
    lossy = [segment for segment in report["segments"] if segment["lost"]]
    assert bool(lossy) == bool(truth["dropped"])
    assert sum(segment["lost"] for segment in lossy) <= truth["dropped"]
    for segment in lossy:
        assert str(workdir / f"{truth['host']}.pcapng") in (segment["from"], segment["to"])
