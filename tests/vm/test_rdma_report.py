"""The live RDMA report, against what Soft-RoCE itself counts."""

import json
import signal

import pytest

import env
import wiring


@pytest.fixture
def stop_report(rcap, guest, workdir):
    """Starts a report on the requester's side of a pair. The result ends it, and parses it."""
    wiring.add_rdma_pair(guest, "rxe")
    run = rcap.spawn("-c", 'exec "$@" >report.json', "sh", env.built("rcap"), "rdma", "-i", "near0",
                     "--json", "roce", program="sh")
    run.wait_for_text("listening on near0")

    def stop():
        run.signal(signal.SIGINT)
        run.wait()
        report = json.loads((workdir / "report.json").read_text())
        assert report["totals"]["capture_lost"] == 0
        return report

    return stop


def count_up(name, more):
    """Shell text that waits for one of rxe0's counters to rise. It starts no program but sleep."""
    path = f"/sys/class/infiniband/rxe0/ports/1/hw_counters/{name}"
    return (f"read start <{path}\n"
            f"until read now <{path}; [ $now -ge $((start + {more})) ]; do sleep 0.1; done\n")


def test_naks_under_loss_equal_the_responders_count(guest, stop_report):
    """Only frames towards near0 are dropped, so every NAK that it sends is captured."""
    options = f"-a {wiring.FAR} -S 8192"
    guest.sh("tc qdisc add dev far0 root netem delay 5ms")
    guest.spawn("rping", "-s", *options.split())
    guest.sh_until("rdma resource show cm_id | grep -q LISTEN")
    guest.spawn("rping", "-c", "-I", wiring.NEAR, *options.split())
    guest.sh(count_up("rcvd_pkts", 20) +
             "tc qdisc change dev far0 root netem delay 5ms loss 8%\n" +
             count_up("out_of_seq_request", 3) +
             "tc qdisc change dev far0 root netem loss 100%")
    report = stop_report()

    [connection] = report["connections"]
    near, far = connection["ends"]
    assert near["address"] == wiring.NEAR
    assert near["sent"]["naks"] == wiring.rdma_counters(guest, "rxe0")["out_of_seq_request"]
    assert far["sent"]["psn_gaps"] > 0 and connection["retransmits"] > 0
    [adapter] = report["adapters"]
    assert (adapter["interface"], adapter["device"], adapter["port"]) == ("near0", "rxe0", 1)
    assert adapter["hw_counters"]["out_of_seq_request"] == near["sent"]["naks"]
    assert adapter["hw_counters"].keys() == (
        wiring.rdma_counters(guest, "rxe0").keys() - {"ifindex", "ifname", "port"})


def test_peer_deleted_in_mid_transfer_is_unanswered(guest, stop_report):
    """With the usual retry count of 7, rxe never gives up."""
    options = "-x", 1, "-s", 4096, "-t", 2, "-F", "--run_infinitely"
    guest.sh("tc qdisc add dev far0 root netem delay 5ms")
    server = guest.spawn("ib_write_bw", "-d", "rxe1", *options)
    guest.sh_until("ss -ltn | grep -q :18515")
    client = guest.spawn("ib_write_bw", "-d", "rxe0", *options, "127.0.0.1")
    guest.sh(count_up("rcvd_pkts", 5) + f"kill -KILL {server.pid}\nrdma link delete rxe1\n" +
             count_up("completer_retry_err", 4) + f"kill -KILL {client.pid}")

    [connection] = stop_report()["connections"]
    assert connection["paired"] and connection["ack_delay"]["samples"] > 0
    assert [(end["address"], end["unanswered"]) for end in connection["ends"]] == [
        (wiring.NEAR, True), (wiring.FAR, False)]
