"""rcap explain shows what decap and dedup add to the flow rules."""

import subprocess

import pytest

import env


def run(*args, status=0):
    done = subprocess.run([env.built("rcap"), *args], capture_output=True, text=True,
                          timeout=env.PATIENCE_S)
    assert done.returncode == status, done.stderr
    return done


def installed(text):
    lines = text.partition(" together\n")[2].splitlines()
    return {" ".join(line.split()) for line in lines if line.startswith(("    copy", "    take"))}


def test_decap_adds_the_tunnels_and_the_rules_that_spread_them():
    text = run("explain", "--decap", "vxlan:8472,erspan", "ip and tcp dst port 80").stdout
    assert "Decap:      vxlan:8472,erspan;" in text
    assert installed(text) == {
        "copy ip tcp dst port 80", "copy ip udp dst port 8472", "copy ip proto 47", "copy ip6",
        *(f"copy {outer} udp dst port 8472, spread by the {protocol} over IPv{version} inside"
          for outer in ("ip", "ip6") for protocol in ("TCP", "UDP") for version in (4, 6))}


@pytest.mark.parametrize("expression, verdict", [("", "possible"), ("tcp", "refused")])
def test_decap_allows_the_take_tap_only_with_no_filter(expression, verdict):
    assert f"--tap take: {verdict}" in run("explain", "--decap", "gre", expression).stdout


def test_dedup_forgets_mac_addresses():
    text = run("explain", "--dedup", "1ms", "ether src 02:00:00:00:00:01 and ip").stdout
    assert "Dedup:" in text and installed(text) == {"copy ip"}


@pytest.mark.parametrize("flags, port", [([], 4789), (["--decap", "geneve"], 6081)])
def test_a_rules_file_gives_what_the_flags_do_not(workdir, flags, port):
    path = workdir / "test.rules"
    path.write_text("interface ens1\ninterface ens2 decap vxlan\ndedup 1ms\ncapture web: tcp\n")
    text = run("explain", "--rules", path, *flags).stdout
    assert "Dedup:" in text and f"copy ip udp dst port {port}" in installed(text)


def test_a_take_that_decap_makes_inexact_is_refused(workdir):
    path = workdir / "test.rules"
    path.write_text("interface ens1 decap vxlan\ntake web: tcp\n")
    assert "test.rules:2: cannot take" in run("explain", "--rules", path, status=1).stderr


def test_the_program_of_a_filter_is_said_to_be_for_the_inner_packet():
    plain, decap = run("-d", "tcp"), run("-d", "--decap", "all", "tcp")
    assert decap.stdout == plain.stdout and "inside each tunnel" in decap.stderr
