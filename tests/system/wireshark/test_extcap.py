"""tshark captures and searches through the installed extcap programs, locally and over ssh."""

import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

import env
import frames
import packages
import pcapfile
import tunnels
import wireshark

SCRIPT = env.ROOT / "packaging/wireshark/rcap-ssh.sh"
WANTED = frames.stream(5, dport=53)
TRAFFIC = [*frames.stream(5, dport=80), *WANTED]
# Only a name can hold quotes, so the tests bring a list of services in which this is port 53.
SERVICE = """it's"dns"`:>ran`;$HOME"""
FILTER = f"udp and (dst port \\{SERVICE} or len > 9000)"
SECTION = b"\n\r\r\n"

# sshd gets accounts of its own, and homes with them.
SSHD = """
    mount --bind passwd /etc/passwd
    test ! -e services || mount --bind services /etc/services
    mount -t tmpfs -o mode=755 none /run
    mkdir /run/sshd
    exec "$0" -D -e -f "$PWD/sshd_config" """


def extcap(host, *args):
    return host.run(env.built("rcap"), "extcap", *args)


def capturers(namespace):
    """The processes of rcap in it."""
    found = []
    for pid in subprocess.check_output(["ip", "netns", "pids", namespace.name], text=True).split():
        try:
            found += [pid] * (b"\0extcap\0--" in Path(f"/proc/{pid}/cmdline").read_bytes())
        except OSError:
            pass
    return found


@pytest.fixture
def tshark(near, workdir):
    """Starts it with the folder of `make install` as its personal one, old and new."""
    env.need_tools("tshark", "make", "unshare")
    packages.run("make", "-o", env.built("rcap"), "install", f"B={env.BUILD}",
                 f"PREFIX={workdir}/usr", cwd=env.ROOT)
    (workdir / "services").write_text(f"{SERVICE} 53/udp\n")
    for folder in ".config", ".local/lib":
        (workdir / folder).mkdir(parents=True)
        (workdir / folder / "wireshark").symlink_to(workdir / "usr/libexec/wireshark")

    def start(*args, source=None, **settings):
        prefix = re.sub(r"\W", "_", source or "")
        args += ("-i", source, "-w", "got.pcapng") if source else ()
        return near.spawn(
            "unshare", "--mount", "sh", "-ec", 'mount --bind services /etc/services; exec "$@"',
            "-", "tshark", *args, *(f"-oextcap.{prefix}.{key}:{settings[key]}" for key in settings),
            cwd=workdir, env={"PATH": os.environ["PATH"], "HOME": workdir, "TMPDIR": workdir},
            stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    return start


def ports_shown(process, workdir):
    errors = process.communicate(timeout=env.PATIENCE_S)[1]
    assert process.returncode == 0 and "rcap:" not in errors and "Error" not in errors, errors
    assert not list(workdir.glob("ran"))
    return wireshark.run("tshark", "-r", workdir / "got.pcapng", "-Tfields",
                         "-eudp.dstport").split()


@pytest.fixture
def sshd(near, workdir):
    """The settings that reach a server on the namespace's loopback."""
    env.need_tools("sshd", "ssh", "ssh-keygen", "unshare")
    near.ip("link", "set", "lo", "up")
    for key in "host_key", "user's key":
        near.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", workdir / key)
    files = {
        "passwd": f"root:*:0:0::{workdir}:/bin/sh\nsshd:*:64998:64998::/run/sshd:/bin/false\n"
                  "nobody:*:65534:65534::/:/bin/false\n",
        "sshd_config": f"ListenAddress 127.0.0.1:2222\nHostKey {workdir}/host_key\nPidFile none\n"
                       f"AuthorizedKeysFile {workdir}/authorized\nStrictModes no\nUsePAM no\n"
                       f"SetEnv PATH={workdir}/bin:/usr/bin:/bin\n",
        "authorized": (workdir / "user's key.pub").read_text(),
        "known": "[127.0.0.1]:2222 " + (workdir / "host_key.pub").read_text(),
        "ssh_config": f"UserKnownHostsFile {workdir}/known\nIdentitiesOnly yes\n"
                      "IdentityAgent none\nUpdateHostKeys no\n",
        # Like sudo, it stays as the parent, and hides its environment.
        "bin/sudo": '#!/bin/sh\necho sudo "$@" >"$HOME/sudo.log"\nshift\n'
                    'env -i PATH="$PATH" "$@"\nexit\n',
    }
    (workdir / "bin").mkdir()
    for name, text in files.items():
        (workdir / name).write_text(text)
    (workdir / "bin/sudo").chmod(0o755)
    (workdir / "bin/rcap").symlink_to(env.built("rcap"))
    server = near.spawn("unshare", "--mount", "sh", "-ec", SSHD, shutil.which("sshd"), cwd=workdir,
                        stderr=subprocess.PIPE, text=True)
    assert "listening" in server.stderr.readline()
    return {"host": "127.0.0.1", "port": 2222, "user": "root",
            "identity": workdir / "user's key", "config": workdir / "ssh_config"}


@pytest.fixture(params=["local", "ssh"])
def start(request, near, workdir):
    """Starts either program as Wireshark would. Gives the process and the FIFO's reading end."""
    os.mkfifo(workdir / "fifo")
    if request.param == "local":
        argv = [env.built("rcap"), "extcap", "--extcap-interface", "rcap-near0"]
    else:
        argv = [SCRIPT, "--extcap-interface", "rcapssh", "--interface=near0",
                *(f"--{key}={value}" for key, value in request.getfixturevalue("sshd").items())]

    def started(*args):
        process = near.spawn(*argv, "--capture", "--from-a-later-release", "--fifo", "fifo", *args,
                             cwd=workdir, stderr=subprocess.PIPE, text=True)
        return process, open(workdir / "fifo", "rb")

    return started


@pytest.mark.slow
def test_tshark_lists_the_interfaces_whatever_their_names(tshark, near):
    near.ip("link", "add", "a}{b='\"", "type", "veth", "peer", "name", "ÿ")
    listed = re.findall(r"^\d+\. (rcap\S+)", tshark("-D").communicate()[0], re.MULTILINE)
    assert set(listed) >= {"rcap-lo", "rcap-any", "rcap-a%7D%7Bb%3D%27%22", "rcap-%C3%BF",
                           "rcapsearch", "rcapssh", "rcapsshsearch"}


@pytest.mark.slow
@pytest.mark.parametrize("interface", ["rcap-near0", "rcapssh"])
def test_tshark_captures(tshark, veth, workdir, interface, request):
    settings = {} if interface != "rcapssh" else {
        "interface": "near0", "sudo": "true", **request.getfixturevalue("sshd")}
    process = tshark("-f", FILTER, "-c", len(WANTED), source=interface, **settings)
    env.wait_until(lambda: veth.send(TRAFFIC) or process.poll() is not None, "tshark to end")
    assert ports_shown(process, workdir) == ["53"] * len(WANTED)
    env.wait_until(lambda: not capturers(veth.near), "rcap to end")
    if interface == "rcapssh":
        assert (workdir / "sudo.log").read_text() == "sudo -n rcap extcap --remote\n"


@pytest.mark.slow
@pytest.mark.parametrize("interface", ["rcapsearch", "rcapsshsearch"])
def test_tshark_searches_a_recording(tshark, workdir, interface, request):
    directory = workdir / "it's \"a\" $(touch ran) {recording}"
    directory.mkdir()
    pcapfile.write(directory / "one.pcap", [
        pcapfile.Record((1800000000 + second) * 10**9, frame, len(frame))
        for second, frame in enumerate(TRAFFIC)])
    settings = request.getfixturevalue("sshd") if "ssh" in interface else {}
    process = tshark("-f", FILTER, source=interface, directory=directory, **settings,
                     **{"from": "2027-01-15T08:00:02Z", "to": "2027-01-15T08:00:08Z"})
    assert ports_shown(process, workdir) == ["53"] * 3


@pytest.mark.slow
@pytest.mark.parametrize("interface", ["rcapsearch", "rcapsshsearch"])
def test_tshark_finds_a_flow_inside_tunnels(tshark, workdir, interface, request):
    plain = pcapfile.write(workdir / "plain.pcap", WANTED[:1])
    flow = wireshark.run("tshark", "-r", plain, "--enable-protocol", "communityid", "-Tfields",
                         "-ecommunityid").strip()
    path = pcapfile.write(workdir / "mirror.pcap", map(tunnels.vxlan, TRAFFIC))
    settings = request.getfixturevalue("sshd") if "ssh" in interface else {}
    process = tshark(source=interface, directory=path, flow=flow, decap="all", **settings)
    assert ports_shown(process, workdir) == ["53"] * len(WANTED)


def test_a_namespace_is_passed_on(start, veth):
    process, fifo = start("--netns", "no-such")
    with fifo:
        assert "no network namespace named no-such" in process.communicate()[1]


def test_a_filter_is_judged_on_standard_output(host):
    def judge(interface, text):
        return extcap(host, "--extcap-capture-filter", text, "--extcap-interface", interface)

    assert judge("rcapsearch", "udp port 53") == judge("rcapsearch", "roce or inner (tcp)") == ""
    assert judge("rcapsearch", "ether broadcast") == "" != judge("rcap-any", "ether broadcast")
    assert len(judge("rcapsearch", "tcp\nport\n--capture").splitlines()) == 1


def test_an_encoded_name_leads_back_to_its_interface(near):
    near.ip("tuntap", "add", "a}{", "mode", "tun")
    assert "{name=RAW}" in extcap(near, "--extcap-dlts", "--extcap-interface=rcap-a%7D%7B")


@pytest.mark.parametrize("start", ["ssh"], indirect=True)
@pytest.mark.parametrize("sudo", [[], ["--sudo"]], ids=["plain", "sudo"])
@pytest.mark.parametrize("typed", ["", "tcp or udp"])
def test_a_capture_over_ssh_leaves_out_its_own_connection(start, veth, typed, sudo):
    other_ssh = frames.numbered(9, protocol=frames.TCP, dport=2222)
    process, fifo = start("--interface=any", f"--extcap-capture-filter={typed}", *sudo)
    with fifo:
        got = fifo.read(4)
        # Had the first come back by the connection, that would be there before the second.
        for frame in WANTED[0], other_ssh:
            veth.send([frame])
            while frame[14:] not in got:
                assert (more := fifo.read1())
                got += more
        process.terminate()
        got += fifo.read()
    assert process.wait(env.PATIENCE_S) == 0
    assert bytes([127, 0, 0, 1]) * 2 not in got


def serve(host, variables, interface, typed=""):
    """Starts `rcap extcap --remote` as sshd and the script would."""
    process = host.spawn("env", "-i", *variables, shutil.which("setsid"), "--wait",
                         env.built("rcap"), "extcap", "--remote",
                         stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    process.stdin.write(
        f"--interface={interface}\0--extcap-capture-filter={typed}\0--capture\0\0".encode())
    process.stdin.flush()
    return process


@pytest.mark.parametrize("typed, tags", [
    ("tcp", [7]), ("vlan 7", [7]), ("tcp or vlan", []), ("vlan and vlan", [7, 8])])
def test_the_connection_is_left_out_behind_tags(veth, typed, tags):
    own, other = (frames.numbered(1, protocol=frames.TCP, sport=port, dport=22, tags=tags)
                  for port in (50000, 50001))
    process = serve(veth.near, [f"SSH_CONNECTION={frames.FAR_IP[4]} 50000 {frames.NEAR_IP[4]} 22"],
                    "near0", typed)
    got = process.stdout.read(4)
    veth.send([own, other])
    while other not in got:
        assert (more := process.stdout.read1())
        got += more
    assert process.communicate(timeout=env.PATIENCE_S)[1] == b"" and own not in got


def test_a_capture_that_cannot_know_its_connection_is_refused(veth):
    process = serve(veth.near, [], "near0")
    got, said = process.communicate(timeout=env.PATIENCE_S)
    assert (got, process.returncode) == (b"", 1) and b"pass SSH_CONNECTION on" in said


def test_a_silent_capture_ends_in_silence(start, veth):
    process, fifo = start()
    with fifo:
        assert fifo.read(4) == SECTION
        process.terminate()
        assert process.communicate(timeout=env.PATIENCE_S)[1] == "" and process.returncode == 0
    assert not capturers(veth.near)


def test_a_closed_fifo_ends_the_capture(start, veth, request):
    process, fifo = start()
    with fifo:
        assert fifo.read(4) == SECTION
    # ssh finds out only when it has something to write.
    traffic = TRAFFIC if "sshd" in request.fixturenames else []
    env.wait_until(lambda: veth.send(traffic) or process.poll() is not None, "the end")
    assert process.stderr.read() == "" and not capturers(veth.near)


def test_a_killed_program_leaves_no_capture(start, veth):
    process, fifo = start()
    with fifo:
        assert fifo.read(4) == SECTION and capturers(veth.near)
        process.send_signal(signal.SIGKILL)
        env.wait_until(lambda: not capturers(veth.near), "rcap to end")


def test_an_outage_is_told(start, veth):
    process, fifo = start()
    with fifo:
        assert fifo.read(4) == SECTION
        veth.near.ip("link", "set", "near0", "down")
        process.terminate()
        assert "near0 had 1 outage" in process.communicate(timeout=env.PATIENCE_S)[1]


def test_an_error_is_told_and_closes_the_fifo(start, veth):
    process, fifo = start("--extcap-capture-filter", "'; touch ran; '")
    with fifo:
        assert fifo.read() == b""
    assert "syntax error" in process.communicate(timeout=env.PATIENCE_S)[1]
    assert process.returncode == 1


@pytest.mark.parametrize("setting", ["--host=-V", "--host=a;b", "--user=-V", "--program=a b",
                                     "--port=1x", "--host="])
def test_the_script_hands_ssh_only_plain_words(near, workdir, setting):
    os.mkfifo(workdir / "fifo")
    process = near.spawn(SCRIPT, "--capture", "--fifo=fifo", "--host=127.0.0.1", setting,
                         cwd=workdir, stderr=subprocess.PIPE, text=True)
    assert (workdir / "fifo").read_bytes() == b""
    assert process.communicate()[1].startswith("rcap-ssh: ") and process.returncode == 1


def test_a_file_is_not_taken_for_the_fifo(rcap, small_capture):
    before = small_capture.read_bytes()
    run = rcap.spawn("extcap", "--capture", "--extcap-interface=rcapsearch",
                     "--fifo", small_capture)
    assert "is not a FIFO" in run.wait(1) and small_capture.read_bytes() == before
