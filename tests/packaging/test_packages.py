"""The RPM, the deb and `make install`, unpacked into directories. tests/vm installs them."""

import os
import re

import pytest

import env
import frames
import packages
import pcapfile

UNEXPANDED = re.compile(r"%(?:\{|[A-Za-z_]{3})\S*")


def assert_records(program, veth, workdir):
    """The main command, from outside the checkout."""
    sent, path = frames.stream(5), workdir / "out.pcap"
    with open(workdir / "log", "w") as log:
        process = veth.near.spawn(program, "-i", veth.interface, "-c", 5, "-w", path,
                                  "udp or tcp", cwd="/", stderr=log)
    env.wait_until(lambda: "listening on" in (workdir / "log").read_text(), "rcap to listen")
    veth.send(sent)
    assert process.wait(env.PATIENCE_S) == 0
    assert pcapfile.read(path).frames == list(sent)


def files_under(root):
    return {str(path.relative_to(root)) for path in root.rglob("*") if path.is_file()}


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


def test_deb_runs(veth, workdir):
    packages.run("dpkg-deb", "--extract", packages.deb(), workdir / "root")
    assert "libsystemd0" in packages.run("dpkg-deb", "--field", packages.deb(), "Depends")
    assert_records(workdir / "root/usr/bin/rcap", veth, workdir)


def test_fresh_clone_installs_runs_and_uninstalls(veth, workdir):
    env.need_tools("git")
    if not (env.ROOT / ".git").exists():
        pytest.skip("this tree is not a git checkout")
    clone, root, settings = workdir / "clone", workdir / "a root", workdir / "gitconfig"
    rules = root / "etc/rcap/rcap.rules"
    settings.write_text("[safe]\ndirectory = *\n")  # under sudo the checkout is another's
    packages.run("git", "clone", "--quiet", env.ROOT, clone, GIT_CONFIG_GLOBAL=settings)

    def make(target):
        packages.run(*veth.near.wrap(["make"]), f"-j{os.cpu_count()}", target, "CFLAGS=-O0",
                     f"DESTDIR={root}", cwd=clone)

    make("install")
    assert not (clone / "build/nicsim").exists()
    assert_records(root / "usr/local/bin/rcap", veth, workdir)
    unit = (root / "usr/local/lib/systemd/system/rcap@.service").read_text()
    assert "ExecStart=/usr/local/bin/rcap run /etc/rcap/%i.rules " in unit
    make("uninstall")
    assert files_under(root) == set()

    make("install")
    rules.write_text("edited")
    make("install")
    make("uninstall")
    assert files_under(root) == {"etc/rcap/rcap.rules"} and rules.read_text() == "edited"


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
    commands = re.findall(r'{ "(\w+)", command_', (env.ROOT / "cli/main.c").read_text())
    assert complete("rcap ") == sorted(commands)
