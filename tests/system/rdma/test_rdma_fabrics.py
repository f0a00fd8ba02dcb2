"""rcap rdma on traffic shaped like an AI fabric's. Each case of rdma_fabrics has a known truth."""

import json

import pytest

import env
import rdma_fabrics as fabrics
from fabric import relatives
from rdma_fabrics import A, B, C, D


@pytest.fixture
def analyse(host):
    return lambda path, *args: json.loads(
        host.run(env.built("rcap"), "rdma", "-r", path, "--json", *args))


@pytest.fixture
def report_of(analyse, workdir):
    return lambda name, *args: analyse(fabrics.cases()[name].write(workdir / name), *args)


def qps(connection):
    return sorted(end["qp"] for end in connection["ends"] if end["qp"] is not None)


@pytest.mark.parametrize("name", fabrics.cases())
def test_a_case_gives_its_true_figures(report_of, name):
    case, report = fabrics.cases()[name], report_of(name)
    rows = [qps(connection) for connection in report["connections"]]
    assert {key: report["totals"][key] for key in case.totals} == case.totals
    if case.pairs:
        assert [row for row in rows if len(row) == 2 and row not in case.pairs] == []
    if case.worst:
        assert rows[0] == case.worst


def test_a_lost_read_response_is_the_responder_s_gap(report_of):
    [connection] = report_of("read-response-lost.pcap")["connections"]
    assert {end["address"]: end["sent"]["psn_gaps"] for end in connection["ends"]} == {A: 0, B: 1}


def test_the_slow_host_and_the_one_in_the_wrong_priority_are_named(report_of):
    report = report_of("slow-host.pcap", "--link-speed", "100G")
    named = {(each["kind"], each["host"]) for each in report["findings"]
             if each["kind"] != "paused"}
    assert named == {("slow_host", D), ("wrong_priority", C)}
    assert {host["address"]: (host["inbound"]["ack_delay"]["mean_ns"] // 1000, host["dscp"],
                              host["inbound"]["packets"])
            for host in report["hosts"] if host["address"] != A} == {
                B: (20, 26, 84), C: (20, 0, 80), D: (400, 26, 80)}
    assert report["totals"]["pfc"][3]["paused_us"] == pytest.approx(1005.12)


@pytest.mark.parametrize("story", relatives.STORIES)
def test_a_case_s_relatives_give_their_true_figures(analyse, workdir, story):
    for seed in range(10):
        path = workdir / f"{seed}.pcap"
        fabric, recorded = relatives.write(story, seed, path)
        assert relatives.mistakes(fabric, analyse(path)) == [], f"seed {seed}: {recorded}"
