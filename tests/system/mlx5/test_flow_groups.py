"""The flow groups that rcap's rules take in the adapter, as the model allots them."""

import collections
import ipaddress
import re

import pytest

import env
import frames
from test_mlx5_steering import STAYS, Steered, mixed_traffic


def count_groups(model):
    return len({(rule["action"], rule["priority"], rule["group"]) for rule in model.host.rules()})


def networks(end, lengths, count):
    return " or ".join(f"ip {end} net 10.{4 * length + (i >> 4)}.{16 * (i & 15)}.0/{length}"
                       for length in lengths for i in range(count))


@pytest.mark.parametrize("expression, most", [
    ("not port 22", 3), ("portrange 5060-5080", 6), ("tcp portrange 1024-65535", 6),
    ("host 192.0.2.1 or port 53", 16), (f"ether host {frames.NEAR_MAC} or icmp", 6),
    pytest.param(networks("src or dst", range(20, 33), 3), 16, id="many prefix lengths")])
def test_filters_stay_in_budget_and_explain_predicts_the_groups(rcap, model, expression, most):
    said = rcap.host.run(env.built("rcap"), "explain", expression)
    model.host.set("flow-groups=16")
    capture = rcap.listen(model, "--queues", 2, "-B", 4096, "--tap", "mirror", expression)
    assert count_groups(model) == int(re.search(r"(\d+) of 16 flow groups", said)[1]) <= most
    capture.stop()


@pytest.mark.parametrize("action", ["count", "take"])
def test_reload_moves_rules_into_the_groups_that_it_frees(rcap, model, action):
    def rules(end):
        return STAYS, f"{action} nets: {networks(end, [20, 24, 28, 32], 20)}"

    steered = Steered(rcap, model, *rules("src"))
    before = count_groups(model)
    with mixed_traffic(model) as sent:
        for end in "dst", "src", "dst":
            steered.reload(*rules(end))
            assert count_groups(model) == before == 6
    steered.stop()
    assert steered.numbers("kept") == sent


def test_no_frame_of_a_rule_is_lost_or_doubled_as_it_moves(rcap, model):
    """The table is full, and a new mask has more rules than that of the traffic."""
    full = "count hosts: " + " or ".join(
        f"(ip {end} 10.{number}.0.{7 * i}{more})" for i in range(9) for end in ("src", "dst")
        for number, more in enumerate(["", " and icmp"]))
    ports = "count ports: " + " or ".join(f"tcp dst port {7 * i}" for i in range(1, 20))
    steered = Steered(rcap, model, full, STAYS)
    with mixed_traffic(model) as sent:
        steered.reload(full, STAYS, ports)
    sizes = collections.Counter(rule["group"] for rule in model.host.rules())
    assert sorted(sizes.values()) == [1, 1, 1, 9, 9, 9, 9, 38]
    steered.stop()
    assert steered.numbers("kept") == sent


@pytest.mark.slow
def test_take_rules_past_the_budget_stay_exact_and_are_warned_of(rcap, model):
    """1,000 rules on 250 masks: six masks share groups, and all other rules are alone."""
    rules = [f"take t: ip src net {20 + i // 8}.{i % 8 * 4 + j}.0.0/{17 + i % 16} and "
             f"ip dst net 10.0.0.0/{17 + i // 16} and udp dst port 1"
             for i in range(256) for j in range(4)][:1000]
    steered = Steered(rcap, model, *rules)
    groups = len({rule["group"] for rule in model.host.rules() if rule["action"] == "trap"})
    assert groups == 1000 - 6 * 3
    assert f"needs {groups} flow groups; more than 16 may slow" in steered.run.stderr
    model.send([frames.numbered(number, src=src, dst="10.0.0.0", dport=1)
                for number, src in enumerate(["21.28.0.0", "21.28.0.1"])])
    steered.stop()
    assert (steered.numbers("t"), model.host.port()["trapped"]) == ([0], 1)


def test_excluding_an_address_from_a_take_fits_the_large_groups(rcap, model):
    steered = Steered(rcap, model, "ignore: ip src 10.1.2.3", "take t: ip src net 10.0.0.0/8")
    assert len({rule["group"] for rule in model.host.rules() if rule["action"] == "trap"}) <= 6
    sources = ["10.1.2.3", "11.1.2.3"] + [
        str(ipaddress.ip_address(0x0A010203 ^ 1 << bit)) for bit in range(24)]
    model.send([frames.numbered(number, src=src) for number, src in enumerate(sources)])
    steered.stop()
    assert (steered.numbers("t"), model.host.port()["trapped"]) == ([*range(2, 26)], 24)
