"""Watching `rcap run`: the control socket, the table and the metrics."""

import contextlib
import json
import os
import re
import socket
import stat

import pytest

import env
import frames
import peers
from daemons import Daemon
from status import judged, rows
from users import AS_NOBODY, NOBODY, WITH_NET_RAW

RULES = "output web keep 2d\ncount udp: udp\ncapture web stop: udp dst port 5201\nignore: tcp\n"
MANY_RULES = "".join(f"count c{n}: udp dst port {1000 + n}\n" for n in range(10_000))
AS_STRANGER = ["setpriv", "--reuid", 61001, "--regid", NOBODY, "--clear-groups"]


def test_table_has_every_source_queue_output_counter_and_rule(rcap, veth):
    core = min(os.sched_getaffinity(0))
    running = Daemon(rcap, veth, RULES, settings=f"queues 1 cpus {core}")
    veth.send(frames.stream(30, 984) + frames.stream(12, dport=7000))
    env.wait_until(lambda: running.status("web")["written"] == 30, "the packets")
    table = rows(running.ask("status"))
    for row in ["near0 kernel attached 0 0", f"0 {core} 0 42 30 0 0",
                "udp 0 42", "4 0 42 - count udp: udp", "6 0 0 - ignore: tcp",
                "5 0 30 0 capture web stop: udp dst port 5201",
                "seen 42 pkt/s 0 lost 0 hook failures 0"]:
        assert row.split() in table
    assert "web 0 0 30 30 0 0".split() in [row[:7] for row in table]


def test_output_that_left_the_rules_is_shown_with_its_size(rcap, veth):
    running = Daemon(rcap, veth, "capture old: udp\n" + RULES)
    veth.send(frames.stream(30, 984))
    running.wait_until_settled("old", 30)
    running.reload(RULES)
    found, = running.wait_for_stats(
        lambda now: now["unbudgeted"] and running["old"].finished(), "the directory")["unbudgeted"]
    assert found["directory"] == str(running["old"].path) and found["bytes"] >= 30_000
    assert [found["directory"], "kB"] in [[row[0], row[-1]] for row in rows(running.ask("status"))
                                          if row]
    assert judged(running.ask("status", "--prometheus"))["rcap_unbudgeted_bytes"] >= 30_000


def test_ring_losses_are_told_by_queue(rcap, veth):
    running = Daemon(rcap, veth, RULES, settings="queues 2 buffer 4MiB")
    running.run.pause()
    veth.send(frames.stream(1, 9000) * 1000)
    running.run.resume()
    now = running.wait_for_stats(lambda now: now["seen"] == 1000, "the losses to be read")
    lost = [queue["lost"]["kernel"] for queue in now["queues"]]
    assert sorted(lost) == [0, now["lost"]["kernel"]] and max(lost) > 0
    assert [bool(queue["matched"]) for queue in now["queues"]] == list(map(bool, lost))
    assert f"lost {max(lost)} " in running.ask("status")
    samples = judged(running.ask("status", "--prometheus"))
    assert [samples[f'rcap_queue_lost_packets_total{{queue="{n}",reason="kernel"}}']
            for n in range(2)] == lost


@pytest.mark.slow
def test_table_of_10000_rules_shows_the_busiest_and_all_on_request(rcap, veth):
    running = Daemon(rcap, veth, MANY_RULES)
    veth.send(frames.stream(7, dport=9000))
    running.wait_for_stats(lambda now: now["seen"] == 7, "the packets")
    table = running.ask("status")
    assert len(rows(table)) <= 60 and re.search(r"and 99\d\d more rules", table)
    assert "8003 0 7 - count c8000: udp dst port 9000".split() in rows(table)
    assert running.ask("status", "--all").count("udp dst port") == 10_000
    samples = judged(running.ask("status", "--prometheus"))
    assert sum(name.startswith("rcap_rule_hits") for name in samples) == 1000


def test_watch_redraws_one_screen_with_rates(rcap, veth, terminal):
    running = Daemon(rcap, veth, RULES + "".join(
        f"count c{n}: udp and (port {n} or portrange 10000-10100 or portrange 20000-20100)\n"
        for n in range(1, 50)))
    terminal.type("rcap", "status", "--watch", "--control", running.control)
    terminal.wait_for(r"seen 0  pkt/s 0 ")
    with peers.background_traffic(veth, 5000):
        screen = terminal.wait_for(r"\n +5 +[1-9][\d.]*( k)? +\d+ +0  capture web")
    assert screen[0].startswith("up 0:00:") and "more rules" in screen[-1] and len(screen) < 24
    terminal.tmux("resize-window", "-x", 40, "-y", 30)
    screen = terminal.wait_for(r"(?s)^up .*pkt/s 0 .* more rules; rcap status --a?l?$")
    assert max(map(len, screen)) < 40 and len(screen) > 24
    terminal.tmux("send-keys", "C-c")
    terminal.wait_for_exit()


def test_odd_file_name_steers_no_terminal_and_breaks_no_label(rcap, veth, workdir):
    running = Daemon(rcap, veth, "capture all: ip proto \\udp\nmetrics odd.prom filters")
    running.stop()
    odd = workdir / os.fsdecode(b'a"b\\c\nd\x1b[2J\xe9\xc2\x9b.rules')
    running.rules_path.rename(odd)
    rcap.spawn("run", odd, "--control", running.control, host=veth.host).wait_for_text("listening")
    assert 'a"b\\c\\nd\\x1b[2J\xe9' in running.ask("status")
    assert re.fullmatch(r"[\n -~\xa0-\xff]*", running.ask("status"))
    text = running.ask("status", "--prometheus")
    assert 'rules="a\\"b\\\\c\\nd\x1b[2J\xe9\x9b"' in text
    assert judged(text)['rcap_rule_hits_total{action="capture",name="all",'
                        'filter="ip proto \\\\udp"}'] == 0


def test_metrics_agree_with_the_stats_and_keep_their_labels(rcap, link):
    running = Daemon(rcap, link, RULES + "ignore: tcp\ncapture gone: udp\n"
                     "output ids fifo a b\ncapture ids: icmp", settings="queues 2")
    link.send(frames.stream(30) + frames.stream(12, dport=7000))
    running.ask("rotate")
    text = running.ask("status", "--prometheus")
    before = judged(text)
    running.reload("count fresh: icmp\n" + RULES)
    running.write("nonsense")
    running.attempt("reload")
    after = judged(running.ask("status", "--prometheus"))
    for series, value in {
        'rcap_rule_hits_total{action="capture",name="web"}': 30,
        'rcap_counted_packets_total{name="udp"}': 42, "rcap_matched_packets_total": 42,
        'rcap_output_written_packets_total{output="web"}': 30, "rcap_hook_failures_total": 0,
        'rcap_output_pending_packets{output="web"}': 0, "rcap_running": 1,
        "rcap_pool_bytes": 256 << 20,
        'rcap_output_lost_packets_total{output="web",reason="disk"}': 0,
        'rcap_output_keep_seconds{output="web"}': 2 * 86400,
        f'rcap_interface_attached{{interface="{link.interface}"}}': 1,
    }.items():
        assert before[series] == after[series] == value, series
    assert after['rcap_output_oldest_packet_timestamp_seconds{output="web"}'] == pytest.approx(
        running["web"].read(*running["web"].finished()).times_ns[0] / 1e9, abs=0.001)
    assert (before["rcap_last_reload_successful"], after["rcap_last_reload_successful"]) == (1, 0)
    assert after['rcap_reloads_total{result="failed"}'] == 1
    assert [series for series in after if '"gone"' in series] == []
    assert after['rcap_queue_lost_packets_total{queue="0",reason="adapter"}'] == 0
    names = set(re.findall(r"^# TYPE (\w+)", text, re.MULTILINE))
    documented = set(re.findall(r"^\| `(rcap_\w+)`", (env.ROOT / "docs/monitoring.md").read_text(),
                                re.MULTILINE))
    assert names <= documented and (link.backend != "mlx5" or names == documented)


def test_metrics_name_no_watched_address_unless_the_rules_ask(rcap, veth, workdir):
    rules = ("set suspects { 203.0.113.77 }\ncapture all: host $suspects\n"
             "capture all: udp dst port 5201\ncapture all: host 198.51.100.9 or udp dst port 7000\n"
             "metrics m.prom")
    running = Daemon(rcap, veth, rules)
    veth.send(frames.stream(3) + frames.stream(4, dport=7000))
    wait_for_sample(workdir / "m.prom", "rcap_matched_packets_total.* 7")
    for text in (workdir / "m.prom").read_text(), running.ask("status", "--prometheus"):
        assert not re.search(r"203\.0\.113|198\.51\.100|suspects|dst port", text)
        assert judged(text)['rcap_rule_hits_total{action="capture",name="all"}'] == 7
    running.reload(rules + " filters")
    text = running.ask("status", "--prometheus")
    assert judged(text)[
        'rcap_rule_hits_total{action="capture",name="all",filter="udp dst port 5201"}'] == 3
    assert "203.0.113" not in text


def test_adapter_s_losses_are_a_metric_again_once_it_has_returned(rcap, model):
    running = Daemon(rcap, model, RULES)
    model.host.reset_firmware()
    env.wait_until(lambda: running.run.stderr.count("listening on") == 2, "the adapter")
    assert judged(running.ask("status", "--prometheus"))[
        'rcap_interface_lost_packets_total{interface="ens1",reason="adapter"}'] == 0


def wait_for_sample(path, sample):
    env.wait_until(lambda: path.exists() and re.search(sample, path.read_text()), f"{sample}")


@pytest.mark.pipeline
def test_metrics_file_is_replaced_whole_follows_reloads_and_is_final_at_exit(rcap, veth, workdir):
    first, second = workdir / "first.prom", workdir / "second.prom"
    running = Daemon(rcap, veth, RULES + "metrics first.prom", umask=0o077)
    wait_for_sample(first, "rcap_running.* 1")
    with first.open() as held:
        veth.send(frames.stream(5))
        wait_for_sample(first, "rcap_matched_packets_total.* 5")
        assert judged(held.read())["rcap_matched_packets_total"] == 0
    assert stat.S_IMODE(first.stat().st_mode) == 0o644
    running.reload(RULES + "metrics second.prom")
    wait_for_sample(second, "rcap_running.* 1")
    veth.send(frames.stream(2))
    running.stop()
    samples = judged(second.read_text())
    assert samples['rcap_output_written_packets_total{output="web"}'] == 7
    assert samples["rcap_running"] == 0
    assert list(workdir.glob("*.prom*")) == [second]


def test_metrics_file_that_fails_is_told_once_and_tried_again(rcap, veth, workdir):
    rules = RULES + "metrics later/m.prom"
    running = Daemon(rcap, veth, rules)
    running.run.wait_for_text("cannot write the metrics")
    for _ in range(3):
        running.reload(rules)
    (workdir / "made").mkdir()
    (workdir / "made").chmod(0o777)
    (workdir / "made").rename(workdir / "later")
    running.run.wait_for_text("m.prom again")
    running.reload(RULES)
    env.wait_until(lambda: not list((workdir / "later").iterdir()), "the file to be removed")
    running.stop()
    assert running.stderr.count("cannot write the metrics") == 1


def test_socket_is_for_its_owner_and_root_alone(rcap, veth, program):
    running = Daemon(rcap, veth, RULES, "-Z", "nobody", umask=0)
    found = running.control.stat()
    assert (stat.S_IMODE(found.st_mode), found.st_uid) == (0o600, NOBODY)
    assert running.attempt("rotate", prefix=AS_NOBODY, program=program).returncode == 0
    refused = running.attempt("reload", prefix=AS_STRANGER, program=program)
    assert refused.returncode == 1 and "only root and the user" in refused.stderr
    running.control.chmod(0o666)
    assert running.attempt("reload", prefix=AS_STRANGER, program=program).returncode == 1
    running.stop()
    assert running.stats["reloads"]["succeeded"] == 0 and not running.control.exists()
    assert "is `rcap run` running?" in running.attempt("status").stderr


@pytest.mark.slow
@pytest.mark.pipeline
def test_bad_and_silent_clients_hold_up_nobody(rcap, veth):
    running = Daemon(rcap, veth, RULES + MANY_RULES[:MANY_RULES.index("count c3000:")])
    descriptors = len(running.descriptors())
    with contextlib.ExitStack() as stack:
        def connect(request):
            client = stack.enter_context(socket.socket(socket.AF_UNIX))
            client.connect(str(running.control))
            client.settimeout(env.PATIENCE_S)
            client.sendall(request)
            return client

        for request in b"\n", b"stop\n", b"\0\xff\n", b"x" * 5000:
            assert connect(request).recv(100) == b"error\nrcap: unknown request\n"
        connect(b"status\n").close()
        for request in [b"", b"sta"] * 20 + [b"status\n"]:  # the last reads none of its answer
            connect(request)
        running.reload(RULES)
        veth.send(frames.stream(5))
        running.wait_until_settled("web", 5)
    env.wait_until(lambda: len(running.descriptors()) <= descriptors + 1, "the clients to go")
    running.stop()


def test_socket_is_replaced_if_stale_and_never_if_in_use_or_a_file(rcap, veth, workdir):
    def start_on(path):
        return Daemon(rcap, veth, RULES, "--control", path, wait=False).run

    first = Daemon(rcap, veth, RULES)
    assert "cannot make the control socket" in start_on(first.control).wait(1)
    assert "cannot make the control socket" in start_on(first.rules_path).wait(1)
    assert "shorter path" in start_on(workdir / ("x" * 200)).wait(1)
    first.ask("reload")
    first.kill()
    start_on(first.control).wait_for_text("listening on")
    assert first.live_stats()["reloads"]["succeeded"] == 0


@pytest.mark.parametrize("user, path", [([], "run/rcap/control"),
                                        (AS_NOBODY + WITH_NET_RAW, "run/user/rcap/control")],
                         ids=["root", "user"])
def test_default_socket_is_found_without_a_flag(rcap, veth, workdir, program,
                                                user, path):
    env.need_tools("unshare", "mount", "nsenter")
    (workdir / "r").write_text(f"interface {veth.interface}\ncount all: any\n")
    environment = ["env", "XDG_RUNTIME_DIR=/run/user", *user]
    run = rcap.spawn("run", "r", host=veth.host, program=program, prefix=[
        "unshare", "--mount", "sh", "-c",
        'mount -t tmpfs -o mode=755 none /run && mkdir -m 777 /run/user && exec "$@"', "sh",
        *environment])
    run.wait_for_text("listening on")
    assert stat.S_ISSOCK(os.stat(f"/proc/{run.pid}/root/{path}").st_mode)
    answer = rcap.host.run("nsenter", "--mount", "--target", run.pid, *environment, program,
                           "status", "--json")
    assert json.loads(answer)["counters"] == {"all": 0}


@pytest.mark.parametrize("args, message", [
    (["reload", "--json"], "--json does not apply to rcap reload"),
    (["rotate", "dns"], "dns does not apply"), (["status", "-x"], "-x does not apply"),
    (["status", "--json", "--watch"], "only one of"),
], ids=lambda value: " ".join(value) if isinstance(value, list) else "")
def test_client_refuses_what_does_not_apply(rcap, args, message):
    assert message in rcap.spawn(*args, "--control", "absent").wait(1)
