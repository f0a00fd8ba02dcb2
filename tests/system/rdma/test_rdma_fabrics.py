"""rcap rdma on traffic shaped like an AI fabric's. Each case of rdma_fabrics has a known truth."""

import json

import pytest

import env
import rdma_fabrics as fabrics

NAMES = ["recorder-acked.pcap", "rules-input.pcap", "slow-host.pcap"]


@pytest.fixture
def report_of(host, workdir):
    def run(name, *args):
        path = fabrics.cases()[name].write(workdir / name)
        return json.loads(host.run(env.built("rcap"), "rdma", "-r", path, "--json", *args))

    return run


def qps(connection):
    return sorted(end["qp"] for end in connection["ends"] if end["qp"] is not None)


@pytest.mark.parametrize("name", NAMES)
def test_a_case_gives_its_true_figures(report_of, name):
    case, report = fabrics.cases()[name], report_of(name)
    rows = [qps(connection) for connection in report["connections"]]
    assert {key: report["totals"][key] for key in case.totals} == case.totals
    if case.pairs:
        assert [row for row in rows if len(row) == 2 and row not in case.pairs] == []
    if case.worst:
        assert rows[0] == case.worst
