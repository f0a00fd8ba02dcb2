"""The RPM and the deb, unpacked into directories, and the completion. tests/vm installs them."""

import re

import pytest

import env
import packages

UNEXPANDED = re.compile(r"%(?:\{|[A-Za-z_]{3})\S*")


def query(*options, name="rcap"):
    return packages.run("rpm", "--query", "--package", *options, packages.rpm(name))


def test_rpmlint_finds_nothing():
    env.need_tools("rpmlint")
    report = packages.run("rpmlint", "--strict", "--config", env.ROOT / "packaging/rpmlint.toml",
                          *map(packages.rpm, packages.NAMES), packages.source_rpm())
    assert "3 packages and 0 specfiles checked; 0 errors, 0 warnings" in report


@pytest.mark.parametrize("name, unit", [("rcap", "rcap"), ("rcap-fleet", "rcap-ship")])
def test_no_macro_is_left_unexpanded(name, unit):
    assert UNEXPANDED.search("%systemd_post rcap.service") and UNEXPANDED.search("/%{_unitdir}")
    text = query("--info", "--scripts", "--list", "--requires", name=name)
    assert f"preset {unit}.service" in text or "systemd-update-helper" in text
    assert UNEXPANDED.findall(text) == []


@pytest.mark.parametrize("name, mode, path", [
    ("rcap", "-rw-r--r--", "/etc/rcap/rcap.rules"),
    ("rcap-fleet", "-rw-------", "/etc/rcap/ship.env")])
def test_each_package_has_one_configuration_file(name, mode, path):
    listed = query("--queryformat", "[%{fileflags:fflags} %{filemodes:perms} %{filenames}\n]",
                   name=name)
    assert re.findall(r"^c.*", listed, re.MULTILINE) == [f"cn {mode} {path}"]
    assert packages.run("dpkg-deb", "--info", packages.deb(name), "conffiles") == f"{path}\n"
    assert re.search(rf"^{mode} root/root .* \.{path}$",
                     packages.run("dpkg-deb", "--contents", packages.deb(name)), re.MULTILINE)


def test_only_the_fleet_package_needs_http_and_tls():
    for name, wanted in ("rcap", set()), ("rcap-fleet", {"libcurl"}):
        for needs in (query("--requires", name=name),
                      packages.run("dpkg-deb", "--field", packages.deb(name), "Depends")):
            assert set(re.findall("libcurl|libssl|libcrypto", needs)) == wanted


def test_packages_share_no_file():
    def in_deb(name):
        listed = packages.run("dpkg-deb", "--contents", packages.deb(name))
        return set(re.findall(r"^[-l].*? \.(/\S+)", listed, re.MULTILINE))

    def in_rpm(name):
        listed = query("--queryformat", "[%{filemodes:perms} %{filenames}\n]", name=name)
        return set(re.findall(r"^[-l]\S* (.*)", listed, re.MULTILINE))

    for files in in_deb, in_rpm:
        recorder, fleet = map(files, packages.NAMES)
        assert not recorder & fleet
        assert {"/usr/bin/rcap-fleet", "/usr/share/man/man8/rcap-fleet.8.gz",
                "/usr/lib/systemd/system/rcap-ship@.service"} <= fleet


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
    packages.run("dpkg-deb", "--extract", packages.deb("rcap-fleet"), workdir / "root")
    assert "--clickhouse" in packages.run(workdir / "root/usr/bin/rcap", "fleet", "ship", "--help")


def complete(line):
    script = 'source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _rcap; echo "${COMPREPLY[@]}"'
    return sorted(packages.run("bash", "-c", script, env.ROOT / "packaging/completion.bash",
                               *line.split(" ")).split())


@pytest.mark.parametrize("line, words", [
    ("rcap ru", ["run"]), ("rcap --ba", ["--backend"]), ("rcap run x --tap s", ["sniff"]),
    ("rcap status --j", ["--json"]), ("rcap reload --j", []), ("rcap -i lo", ["lo"]),
    ("rcap -w ", []), ("rcap fleet f", ["fetch", "flows"]), ("rcap fleet ship d --on", ["--once"]),
    ("rcap-fleet s", ["ship", "status"]), ("rcap-fleet status --c", ["--clickhouse"]),
    ("rcap fleet flows --by h", ["host"]), ("rcap fleet nothing --c", [])])
def test_completion(line, words):
    assert complete(line) == words


def test_completion_knows_every_command():
    commands = re.findall(r"^\tROW\((\w+)\)", (env.ROOT / "cli/main.c").read_text(), re.MULTILINE)
    assert complete("rcap ") == sorted(commands)


@pytest.mark.parametrize("command", ["ship", "flows", "fetch", "status"])
def test_completion_knows_the_flags_of_the_fleet(command):
    flags = re.findall(r"(?<![\w-])--[a-z][\w-]*",
                       packages.run(env.built("rcap-fleet"), command, "--help"))
    assert flags and set(flags) <= set(complete(f"rcap fleet {command} -"))
