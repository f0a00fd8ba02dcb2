"""RoCE that the adapter handles reaches only a sniffer: it is recorded, or counted as unseen."""

import pytest

import env
import frames
from daemons import Daemon

NOTICE = "only the sniff tap sees RoCE"
ANY = "capture all: any"
SMALL = "queues 1 buffer 4MiB"


def receive_roce(model, count=100):
    model.send(frames.stream(count, dport=4791) + frames.stream(10))


def test_any_records_roce_on_a_port_that_has_it_in_use(rcap, model):
    receive_roce(model, 1)
    running = Daemon(rcap, model, ANY, "--fail-on-loss", settings=SMALL)
    receive_roce(model)
    assert running.stop()["all"]["written"] == 110
    assert running.stats["sources"][0]["tap"] == "sniff" and NOTICE not in running.stderr


def test_any_changes_to_the_sniffer_when_roce_comes_into_use(rcap, model):
    running = Daemon(rcap, model, ANY, settings=SMALL)
    assert running.live_stats()["sources"][0]["tap"] == "mirror"
    receive_roce(model, 7)
    env.wait_until(lambda: running.run.stderr.count("listening on") == 2, "the other tap")
    receive_roce(model)
    assert running.stop()["all"]["written"] == 10 + 110
    source, = running.stats["sources"]
    assert (source["tap"], source["roce_unseen"], source["outages"]) == ("sniff", 7, 1)
    assert "changes to the sniff tap" in running.stderr


@pytest.mark.parametrize("switches, settings", [([], "tap mirror"), (["no-sniffer"], "")], ids=str)
def test_any_that_may_not_sniff_stays_and_counts(rcap, model, switches, settings):
    model.host.set(*switches)
    receive_roce(model, 1)
    running = Daemon(rcap, model, ANY, settings=f"{SMALL} {settings}")
    receive_roce(model)
    running.wait_for_stats(lambda now: now["roce_unseen"] == 100, "the adapter's count")
    assert "RoCE unseen 100" in running.ask("status")
    running.stop()
    assert running.stats["outages"] == 0 and running.stderr.count(NOTICE) == 1


@pytest.mark.parametrize("args, unseen", [
    (["udp"], 103), (["--backend", "kernel"], 103), (["-Q", "in"], 100),
    (["host", frames.FAR_IP[4]], 103), (["tcp"], 0), (["port 53"], 0)], ids=str)
def test_filter_that_could_match_it_says_so_with_the_adapters_count(rcap, model, args, unseen):
    capture = rcap.listen(model, "--queues", 1, "--fail-on-loss", *args)
    receive_roce(model)
    model.host.transmit(frames.stream(3, dport=4791, outgoing=True))
    result = capture.stop(status=2 if unseen else 0)
    assert result.stats["sources"][0]["roce_unseen"] == unseen
    assert result.stderr.count(NOTICE) == bool(unseen)
    assert (f"ens1 handled {unseen} RoCE packets that rcap could not see" in result.stderr) == bool(
        unseen)


def test_only_roce_that_the_rules_in_force_could_match_is_counted(rcap, model):
    running = Daemon(rcap, model, "capture all: tcp", settings=SMALL)
    for rules, count in ("capture all: udp", 100), ("capture all: tcp", 20):
        receive_roce(model, count)
        running.reload(rules)
    receive_roce(model)
    running.stop()
    assert running.stats["roce_unseen"] == 20
