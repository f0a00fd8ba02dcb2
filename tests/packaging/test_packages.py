"""The RPM and the deb, unpacked into directories, and the completion. tests/vm installs them."""

import re

import pytest

import env
import packages

UNEXPANDED = re.compile(r"%(?:\{|[A-Za-z_]{3})\S*")


def query(*options):
    return packages.run("rpm", "--query", "--package", *options, packages.rpm())


def test_rpmlint_finds_nothing():
    env.need_tools("rpmlint")
    report = packages.run("rpmlint", "--strict", "--config", env.ROOT / "packaging/rpmlint.toml",
                          packages.rpm(), packages.source_rpm())
    assert "2 packages and 0 specfiles checked; 0 errors, 0 warnings" in report


def test_no_macro_is_left_unexpanded():
    assert UNEXPANDED.search("%systemd_post rcap.service") and UNEXPANDED.search("/%{_unitdir}")
    text = query("--info", "--scripts", "--list", "--requires")
    assert "preset rcap.service" in text or "systemd-update-helper" in text
    assert UNEXPANDED.findall(text) == []


def test_only_the_rules_are_configuration():
    lines = query("--queryformat", "[%{fileflags:fflags} %{filenames}\n]").splitlines()
    assert [line for line in lines if line.startswith("c")] == ["cn /etc/rcap/rcap.rules"]


def test_rpm_has_the_manual_and_the_completion():
    assert {"/usr/share/man/man8/rcap.8.gz", "/usr/share/man/man5/rcap.rules.5.gz",
            "/usr/share/doc/rcap/operations.md",
            "/usr/share/bash-completion/completions/rcap"} <= set(query("--list").split())


def test_both_packages_link_wireshark_to_rcap(workdir):
    packages.run("dpkg-deb", "--extract", packages.deb(), workdir)
    listed = query("--list").split()
    for name in "rcap-extcap", "rcap-ssh":
        links = [workdir / "usr/libexec/wireshark/extcap" / name,
                 *workdir.glob(f"usr/lib/*-linux-gnu/wireshark/extcap/{name}")]
        assert [link.resolve() for link in links] == [workdir / "usr/libexec/rcap" / name] * 2
        assert len([path for path in listed if path.endswith(f"/wireshark/extcap/{name}")]) == 2


def test_deb_runs(veth, workdir):
    packages.run("dpkg-deb", "--extract", packages.deb(), workdir / "root")
    assert "libsystemd0" in packages.run("dpkg-deb", "--field", packages.deb(), "Depends")
    packages.assert_records(workdir / "root/usr/bin/rcap", veth, workdir)


def complete(line):
    script = 'source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _rcap; echo "${COMPREPLY[@]}"'
    return sorted(packages.run("bash", "-c", script, env.ROOT / "packaging/completion.bash",
                               *line.split(" ")).split())


@pytest.mark.parametrize("line, words", [
    ("rcap ru", ["run"]), ("rcap --ba", ["--backend"]), ("rcap run x --tap s", ["sniff"]),
    ("rcap status --j", ["--json"]), ("rcap reload --j", []), ("rcap -i lo", ["lo"]),
    ("rcap -w ", [])])
def test_completion(line, words):
    assert complete(line) == words


def test_completion_knows_every_command():
    commands = re.findall(r"^\tROW\((\w+)\)", (env.ROOT / "cli/main.c").read_text(), re.MULTILINE)
    assert complete("rcap ") == sorted(commands)
