"""A bad command line exits 1, names its cause and touches no file."""

import pytest


def assert_refused(rcap, workdir, host, args, cause):
    earlier = workdir / "earlier.pcap"
    earlier.write_bytes(b"an earlier capture")
    earlier.chmod(0o666)

    def look():
        return {path: (path.stat().st_ctime_ns, path.read_bytes()) for path in workdir.iterdir()}

    before = look()
    for name in "earlier.pcap", "new.pcap":
        stderr = rcap.spawn("-w", name, "--stats", "stats.json", *args, host=host).wait(1)
        assert stderr.startswith("rcap: ") and cause in stderr and "listening" not in stderr, stderr
        assert look() == before


@pytest.mark.parametrize("args, cause", [
    (["tcp prot 5201"], "syntax error"),
    (["tcp port 70000"], "70000"),
    (["tcp and udp and ip and ip6"], "rejects all packets"),
    (["-c", "0"], "invalid packet count 0"),
    (["-c", "ten"], "ten"),
    (["-s", "262145"], "262145"),
    (["-B", "0"], "buffer size 0"),
    (["--queues", "0"], "queues 0"),
    (["--queues", "100000"], "100000"),
    (["--cpus", "1-x"], "1-x"),
    (["--cpus", "1000"], "1000"),
    (["--backend", "dpdk"], "dpdk"),
    (["--backend", "mlx5"], "near0"),
    (["-Z", "no-such-user"], "no-such-user"),
    (["--no-such-flag"], "--no-such-flag"),
], ids=lambda value: " ".join(value) if isinstance(value, list) else "")
def test_bad_argument(rcap, veth, workdir, args, cause):
    assert_refused(rcap, workdir, veth.host, ["-i", veth.interface, *args], cause)


def test_bad_filter_on_an_adapter(rcap, model, workdir):
    assert_refused(rcap, workdir, model.host, ["-i", model.interface, "tcp prot 1"], "syntax error")


@pytest.mark.parametrize("name", ["nope0", "near0-and-much-more-than-a-name-can-hold"])
def test_unknown_interface(rcap, veth, workdir, name):
    assert_refused(rcap, workdir, veth.host, ["-i", name], name)


def test_interface_that_is_down(rcap, veth, workdir):
    veth.near.ip("link", "set", veth.interface, "down")
    assert_refused(rcap, workdir, veth.host, ["-i", veth.interface], "not up")


def test_bad_filter_on_a_file(rcap, host, workdir, small_capture):
    assert_refused(rcap, workdir, host, ["-r", small_capture, "tcp prot 1"], "syntax error")


def test_missing_input(rcap, host, workdir):
    assert_refused(rcap, workdir, host, ["-r", "missing.pcap"], "missing.pcap")


def test_input_that_is_no_capture(rcap, host, workdir):
    (workdir / "notes.txt").write_text("These words are longer than a pcap file's header.\n")
    assert_refused(rcap, workdir, host, ["-r", "notes.txt"], "notes.txt")


def test_output_in_a_missing_directory(rcap, veth):
    stderr = rcap.spawn("-i", veth.interface, "-w", "missing/out.pcap", host=veth.host).wait(1)
    assert "missing" in stderr and "listening" not in stderr
