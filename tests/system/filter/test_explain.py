"""rcap explain tells what the adapter does, and what is left to software."""

import subprocess

import pytest

import env


def explain(*args, status=0):
    done = subprocess.run([env.built("rcap"), "explain", *args], capture_output=True,
                          text=True, timeout=env.PATIENCE_S)
    assert done.returncode == status, done.stderr
    return done.stderr if status else done.stdout


def flow_rules(text):
    return [" ".join(line.split()) for line in text.splitlines() if line.startswith("    ")]


def explain_rules(workdir, text, *args, **options):
    (workdir / "test.rules").write_text(text)
    return explain("--rules", workdir / "test.rules", *args, **options)


@pytest.mark.parametrize("expression, expected", [
    ("udp dst port 53", ["ip udp dst port 53", "ip6 udp dst port 53"]),
    ("ip src net 192.0.2.0/25 and tcp dst portrange 80-82",
     ["ip src 192.0.2.0/25 tcp dst ports 80-81", "ip src 192.0.2.0/25 tcp dst port 82"]),
    ("dst host 2001:db8::1", ["ip6 dst 2001:db8::1"]),
    ("ip dst net 192.0.0.1 mask 255.0.0.255", ["ip dst 192.0.0.1 mask 255.0.0.255"]),
    ("ether multicast", ["ether dst 01:00:00:00:00:00 mask 01:00:00:00:00:00"]),
    ("ether proto 0x88cc or ip proto 47", ["ether proto 0x88cc", "ip proto 47"]),
    ("", ["everything"]),
])
def test_exact_filters_show_their_flow_rules(expression, expected):
    text = explain(*expression.split(" "))
    assert sorted(flow_rules(text)) == sorted(f"copy {rule}" for rule in expected)
    assert f"Flow rules: {len(expected)}, exact" in text
    assert "--tap take: possible" in text


@pytest.mark.parametrize("args, software, tags", [
    (["host 192.0.2.1"], "ARP", "looked past"),
    (["port 53"], "SCTP", "looked past"),
    (["tcp[13] & 2 != 0"], "flags", "looked past"),
    (["tcp"], "fragments", "looked past"),
    (["vlan 100 and udp"], "VLAN tags", "the filter mentions them"),
    (["--literal-vlan", "udp port 53"], "VLAN tags", "--literal-vlan"),
])
def test_inexact_filters_say_what_software_does(args, software, tags):
    lines = dict(line.strip().split(":", 1) for line in explain(*args).splitlines()
                 if not line.startswith("    "))
    assert "not exact" in lines["Flow rules"]
    assert software in lines["Software"]
    assert tags in lines["VLAN tags"]


def test_rules_are_shown_singly_and_together(workdir):
    ignore, count, drop, take, union = explain_rules(workdir, """\
ignore: ip dst net 192.0.2.0/25
count ssh: ip and tcp dst port 22
drop: ip dst net 192.0.2.0/24
take feed queues 1: ip6 and udp dst port 5000
""").split("\n\n")
    assert "test.rules:1: ignore" in ignore and not flow_rules(ignore)
    assert flow_rules(count) == ["copy ip tcp dst port 22"]
    assert flow_rules(drop) == ["take ip dst 192.0.2.128/25"] and "discards" in drop
    assert flow_rules(take) == ["take ip6 udp dst port 5000, to the rule's own queues"]
    assert sorted(flow_rules(union)) == sorted(flow_rules(count + drop + take))


def test_a_large_set_is_widened_and_abridged(workdir):
    (workdir / "hosts.txt").write_text("".join(f"2001:db8::{7 * i:x}\n" for i in range(5000)))
    rules = 'set hosts file "hosts.txt"\ncapture all: src host $hosts\n'
    short, whole = explain_rules(workdir, rules), explain_rules(workdir, rules, "--all")
    assert short.count("widened to fit") == 2 and short.count(" more\n") == 2
    assert len(flow_rules(short)) < 100 < len(flow_rules(whole)) and " more\n" not in whole


def test_an_interface_gets_its_back_end_named(link):
    assert f"Back end:   {link.backend}" in link.host.run(env.built("rcap"), "explain", "-i",
                                                          link.interface, "udp")


def test_a_cooked_link_has_no_flow_rules():
    assert "need an Ethernet link" in explain("-i", "any", "udp")


def test_errors_are_refused(workdir):
    assert "syntax error" in explain("tcp or", status=1)
    assert "either a filter or a rules file" in explain(status=1)
    assert "no-such-if" in explain("-i", "no-such-if", "tcp", status=1)
    assert "test.rules:1:1: error" in explain_rules(workdir, "drop: port 53\n", status=1)


@pytest.mark.parametrize("args, said", [
    (["udp port 53"], "follow their datagram"),
    (["--literal-vlan", "udp port 53"], "follow their datagram"),
    (["--literal", "udp port 53"], "judged alone, as in tcpdump -r, since --literal is given"),
    (["udp"], None),
])
def test_fragments_are_explained_where_they_matter(args, said):
    text = explain(*args)
    assert f"Fragments:  {said}" in text if said else "Fragments:" not in text


def test_rules_say_how_they_judge_fragments_and_directions(workdir):
    take, count, _ = explain_rules(
        workdir, "take t: udp dst port 1\ncount c: inbound and udp dst port 2\n").split("\n\n")
    assert "judged alone" in take and "Direction:" not in take
    assert "follow their datagram" in count and "no sent one matches" in count
    assert flow_rules(count) == ["copy ip udp dst port 2", "copy ip6 udp dst port 2"]
