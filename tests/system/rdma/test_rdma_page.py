"""The page of rcap rdma --html, used in Chromium as a reader would, and held to --json."""

import contextlib
import datetime
import ipaddress
import json
import os
import random
import re
import subprocess

import pytest

import browser
import env
import net
import rdma_fabrics as fabrics
from rdma_fabrics import SECOND, US, Qp

HOSTS = [f"10.0.0.{n}" for n in range(1, 65)]
SLOW, LOSSY = "10.0.0.12", ("10.0.0.40", "10.0.0.41")
ROWS = "#connections tbody tr:first-child"
ANSWERS_IN = "#hosts th:nth-last-child(6) button"
FILTER = "#connections [type=search]"


def ring(hosts, qps_each):
    """A job in which each host writes to the next. One is slow to answer, and one path is lossy."""
    chance, tape = random.Random(1), []
    qps = [Qp(n, hosts=(hosts[n % len(hosts)], hosts[(n + 1) % len(hosts)]), psn=n * 1000)
           for n in range(len(hosts) * qps_each)]
    for _ in range(3):
        for qp in qps:
            delay = chance.randrange(18 * US, 22 * US) * (60 if qp.hosts[1] == SLOW else 1)
            tape += qp.clean(count=chance.choice([2, 2, 3]), delay=delay)
            tape += qp.lossy() if qp.hosts == LOSSY else []
    return tape


def write_page(capture, *args, zone="UTC"):
    """The page's path, and the same report as JSON."""
    page = capture.with_name("page.html")
    argv = [env.built("rcap"), "rdma", "-r", capture, "--json", "--html", page, *args]
    output = subprocess.run(argv, env=dict(os.environ, TZ=zone), stdout=subprocess.PIPE, check=True)
    return page, json.loads(output.stdout)


def write_tape(path, tape):
    path.write_bytes(fabrics.pcap(tape))
    return path


@pytest.fixture(scope="module")
def chromium():
    with contextlib.closing(net.Namespace()) as namespace:
        with contextlib.closing(browser.Browser(namespace)) as started:
            yield started


@pytest.fixture
def tab(chromium):
    """Whatever a test does, the page asks for nothing but itself and logs nothing."""
    yield chromium
    assert len(chromium.requests()) == 1 and not chromium.complaints()


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """64 hosts and 1,024 connections."""
    return write_page(write_tape(tmp_path_factory.mktemp("job") / "job.pcap", ring(HOSTS, 16)))


def column(tab, label, table="connections"):
    headings = tab.each(f"#{table} th")
    index = len(headings) - 1 - headings[::-1].index(label)
    return tab.each(f"#{table} tbody tr:first-child", f"e.cells[{index}].textContent")


def pairs_listed(tab):
    return tab.each(ROWS, "[0, 1].map(i => e.cells[i].textContent.split(' ')[0]).join(' ')")


def darkest(tab):
    """The paths whose squares the browser paints at over half strength."""
    fills = tab.each("#map .mark", "[e.dataset.hosts, getComputedStyle(e).fill]")
    return {path for path, fill in fills
            if fill.startswith("rgb(") or float(fill[:-1].split(",")[3]) > 0.5}


def check_findings_and_map(tab, report):
    assert {SLOW, LOSSY[0]} <= {finding["host"] for finding in report["findings"]}
    assert tab.each("#findings li", "e.firstChild.data.trim()") == [
        finding["text"] for finding in report["findings"]]
    assert tab.each("#findings", "e.getBoundingClientRect().bottom")[0] < 450
    assert tab.each("#map .row") == tab.each("#map .column") == HOSTS
    assert darkest(tab) == {" ".join(LOSSY)}
    tab.click("#map label", "ACK delay")
    assert darkest(tab) == {f"10.0.0.11 {SLOW}"}
    assert tab.each(".legend a")[0] == f"10.0.0.11 to {SLOW}"


@pytest.mark.slow
def test_page_is_used_with_a_pointer(tab, job):
    page, report = job
    tab.open(page)
    check_findings_and_map(tab, report)
    square = f'#map .mark[data-hosts="{" ".join(LOSSY)}"]'
    tab.point_at(square)
    [reading] = tab.each(".reading")
    assert reading.startswith(" to ".join(LOSSY)) and "Gaps 48 · Resent 96 · NAKs 48" in reading
    # The square is where its sender's row meets its receiver's column.
    [(x, y)] = tab.each(square, "(b => [b.x + b.width / 2, b.y + b.height / 2])"
                        "(e.getBoundingClientRect())")
    [row] = tab.each(f'#map .row[data-hosts="{LOSSY[0]}"]', "e.getBoundingClientRect().toJSON()")
    [top] = tab.each(f'#map .column[data-hosts="{LOSSY[1]}"]', "e.getBoundingClientRect().toJSON()")
    assert row["top"] < y < row["bottom"] and top["left"] < x < top["right"]
    tab.click(square)
    assert pairs_listed(tab) == [" ".join(LOSSY)] * 16
    tab.click(f'#findings a[data-hosts^="{SLOW}"]')
    assert pairs_listed(tab) and all(SLOW in pair.split() for pair in pairs_listed(tab))

    assert tab.each("#hosts .bad[href]") == [finding["host"] for finding in report["findings"]]
    assert tab.each("#hosts tbody:nth-of-type(2) td.bad") == ["1.2 ms"]
    tab.click("#hosts .more")
    tab.click("#hosts th button", "Host")
    assert column(tab, "Host", "hosts") == tab.each("#map .row")
    tab.click(ANSWERS_IN)
    assert column(tab, "Host", "hosts")[0] == SLOW


@pytest.mark.slow
def test_table_sorts_by_value_and_filters(tab, job):
    page, report = job
    tab.open(page)
    assert len(tab.each(ROWS)) == 50
    tab.click("#connections .more")
    worst_first = column(tab, "From")
    assert len(worst_first) == len(report["connections"]) == 1024

    # As text, "1.2 ms" would be less than "20 us", and "9" more than "21".
    tab.click("#connections th button", "ACK delay")
    assert pairs_listed(tab)[:16] == [f"10.0.0.11 {SLOW}"] * 16
    packets = sorted(connection["packets"] for connection in report["connections"])
    for expected in packets[::-1], packets:
        tab.click("#connections th button", "Packets")
        assert list(map(int, column(tab, "Packets"))) == expected
    tab.click("#connections th button", "Packets")
    assert column(tab, "From") == worst_first
    tab.click("#connections th button", "From")
    assert column(tab, "From") == sorted(worst_first, key=lambda end: (
        ipaddress.ip_address(end.split()[0]), int(end.split()[2], 16)))

    for words, count in [("10.0.0.1", 32), ("10.0.0.1, 10.0.0.2", 16), ("10.0.0.", 1024),
                         ("QP 0x120", 1), ("10.0.0.65", 0), ("<b>(", 0), (" ", 1024)]:
        tab.fill(FILTER, words)
        assert len(tab.each(ROWS)) == count, words
    tab.click("#connections [type=checkbox]")
    assert pairs_listed(tab) == [" ".join(LOSSY)] * 16
    assert tab.each("#connections .status") == ["16 of 1,024 match"]
    assert len(tab.each("#connections .note")) == 16


@pytest.mark.slow
def test_page_is_used_with_keys_in_the_dark_on_a_small_screen(tab, job):
    tab.open(job[0], scheme="dark", width=420)
    [colour] = tab.each("body", "getComputedStyle(e).backgroundColor")
    assert max(map(int, re.findall(r"\d+", colour))) < 64
    assert tab.value("document.documentElement.scrollWidth") <= 420
    tab.focus("#map :checked")
    tab.press("ArrowLeft", "ArrowLeft")
    assert darkest(tab) == {f"10.0.0.11 {SLOW}"}
    tab.focus("#map svg")
    tab.press("ArrowRight")
    assert tab.each(".reading")[0].startswith("10.0.0.40 to 10.0.0.41")
    tab.press("ArrowRight")
    assert tab.each(".reading")[0].startswith("10.0.0.41 to 10.0.0.42")
    tab.press("Enter")
    assert pairs_listed(tab) == ["10.0.0.41 10.0.0.42"] * 16
    tab.focus(ANSWERS_IN)
    tab.press("Enter")
    assert column(tab, "Host", "hosts")[0] == SLOW


@pytest.mark.slow
def test_page_is_whole_without_scripts(tab, job):
    page, report = job
    tab.open(page, scripts=False)
    assert not tab.each("button")
    check_findings_and_map(tab, report)
    assert len(tab.each(ROWS)) == 1024
    assert len(column(tab, "Host", "hosts")) == 64
    assert sum(map(int, column(tab, "Resent"))) == report["totals"]["retransmits"]
    assert sum(map(int, column(tab, "NAKs", "hosts"))) == report["totals"]["naks"]


@pytest.mark.slow
def test_names_stay_text_and_nothing_can_be_loaded(chromium, workdir):
    name = "<script>&amp;'\"<img src=x onerror=console.log(1)><!-- é.pcap"
    words = "udp[0]<1 or udp[1]&1>0 or roce or pfc"
    tape = Qp().clean(3) + Qp(1).lossy() + [fabrics.pause(100)]
    page, _ = write_page(write_tape(workdir / name, tape), words)
    chromium.open(page)
    assert chromium.each("#origin code") == [str(workdir / name), words]
    assert chromium.value("document.title") == f"RDMA report: {workdir / name}"
    assert chromium.value("[document.scripts.length, document.images.length]") == [1, 0]
    assert len(chromium.each(ROWS)) == 2 and len(chromium.each(".chart path.pauses")) == 1
    assert chromium.requests() == [page.as_uri()] and not chromium.complaints()
    assert chromium.value("""new Promise(done => {
        document.onsecuritypolicyviolation = event => done(event.effectiveDirective);
        new Image().src = "beside.png";
    })""") == "img-src"
    while not chromium.complaints():  # or the other tests' silence would prove nothing
        chromium.receive()


@pytest.mark.slow
def test_page_of_a_huge_job_keeps_the_trouble(tab, workdir):
    hosts = [f"2001:db8::{n:x}" for n in range(1, 3001)]
    qps = [Qp(n, hosts=(hosts[n], hosts[n - 1])) for n in range(len(hosts))]
    tape = [item for qp in qps for item in qp.clean(6, count=2)]
    tape += [item for _ in range(20) for item in qps[2700].lossy()]
    # It has the fewest bytes and loses nothing, so it ranks last.
    slow = Qp(hosts=(hosts[0], "2001:db8::ffff"))
    tape += [item for psn in range(40)
             for item in (slow.packet(4, psn, b"", ask=True), 5000 * US,
                          slow.packet(17, psn, bytes([0x1F, 0, 0, psn + 1]), back=True))]
    page, _ = write_page(write_tape(workdir / "huge.pcap", tape))
    assert page.stat().st_size < 5e6
    tab.open(page)
    shown = tab.each("#map .row")
    assert len(shown) == 128 and shown == sorted(shown, key=ipaddress.ip_address)
    assert darkest(tab) == {" ".join(qps[2700].hosts)}
    assert pairs_listed(tab)[0] == " ".join(qps[2700].hosts)
    for section in "map", "hosts", "connections":
        assert "of 3,001" in tab.each(f"#{section} .aside")[0]
    tab.click(f'#findings a[data-hosts^="{slow.hosts[1]}"]')
    assert pairs_listed(tab) == [" ".join(slow.hosts)]


@pytest.mark.slow
@pytest.mark.parametrize("tape", [[], [fabrics.pause(9)], Qp().write(2)[:1]],
                         ids=["empty", "a pause", "a packet"])
def test_page_of_next_to_nothing(tab, workdir, tape):
    tab.open(write_page(write_tape(workdir / "in.pcap", tape))[0])
    assert tab.each("#findings li") and not re.search(r"\b(nan|inf)\b", tab.each("body")[0])
    assert all(tab.each("a", "!!document.querySelector(e.hash)"))


@pytest.mark.slow
def test_unanswered_path_is_crossed_out(tab, workdir):
    tries = Qp(1, hosts=(fabrics.A, fabrics.C)).write()
    tape = Qp().clean(3) + (tries + [fabrics.TIMEOUT]) * 3 + Qp(2).clean(3)
    tab.open(write_page(write_tape(workdir / "in.pcap", tape))[0])
    centre = "(b => [b.x + b.width / 2, b.y + b.height / 2])(e.getBBox())"
    assert len(tab.each("#map .cross")) == 1
    assert tab.each("#map .cross", centre) == tab.each(
        f'#map .mark[data-hosts="{fabrics.A} {fabrics.C}"]', centre)


@pytest.mark.slow
def test_congestion_alone_is_not_trouble(tab, workdir):
    qp = Qp()
    tape = qp.clean(3) + [qp.packet(129, 0, bytes(16), back=True)] + Qp(1).lossy()
    tab.open(write_page(write_tape(workdir / "in.pcap", tape))[0])
    assert column(tab, "CNPs") == ["0", "1"]
    tab.click("#connections [type=checkbox]")
    assert column(tab, "NAKs") == ["1"]


def test_chart_holds_every_event(workdir):
    qp = Qp()
    tape = [item for _ in range(7)
            for item in qp.clean(5) + qp.lossy() + [fabrics.pause(9), SECOND]]
    page, report = write_page(write_tape(workdir / "in.pcap", tape))
    chart = page.read_text().split('class="chart"')[1].split("</svg>")[0]
    assert [sum(map(int, re.findall(rf"; {label} (\d+)", chart)))
            for label in ("NAKs", "Resent", "Pauses")] == [7, report["totals"]["retransmits"], 7]


@pytest.mark.parametrize("span_s, step_s", [
    (30e-6, 5e-6), (0.012, 0.002), (0.7, 0.1), (13, 2), (100, 15), (200, 30), (3000, 600),
    (20 * 3600, 3 * 3600), (12 * 86400, 2 * 86400)])
@pytest.mark.parametrize("zone, offset_s",
                         [("UTC", 0), ("<+0545>-5:45", 20700), ("<-08>8", -28800)])
def test_ticks_are_round_local_times_in_their_places(workdir, span_s, step_s, zone, offset_s):
    start_ns, step_ns = fabrics.START + 123_456_789, round(step_s * SECOND)
    times = start_ns, start_ns + round(span_s * SECOND)
    first, last = Qp().write(2)
    tape = [times[0] - fabrics.START - US, first, times[1] - times[0] - US, last]
    text = write_page(write_tape(workdir / "in.pcap", tape), zone=zone)[0].read_text()
    ticks = re.findall(r'<text class="time" x="([\d.]+)"[^>]*>([^<]+)', text)
    bars = [(float(x), float(width)) for x, width in re.findall(
        r'<rect class="mark" x="([\d.]+)" y="\d+" width="([\d.]+)" height="\d+"><title>', text)]
    assert 3 <= len(ticks) <= 9

    first_ns = -(-(start_ns + offset_s * SECOND) // step_ns) * step_ns
    for i, (_, label) in enumerate(ticks):
        seconds, part = divmod(first_ns + i * step_ns, SECOND)
        full = f"{datetime.datetime.fromtimestamp(seconds, datetime.timezone.utc):%F %T}.{part:09}"
        assert label in full and not full.split(label, 1)[1].strip(" 0:.")
    # By the ticks' own scale, each packet lies in the bar that holds it.
    left, right = float(ticks[0][0]), float(ticks[-1][0])
    for time, (x, width) in zip(times, (bars[0], bars[-1])):
        steps = (time + offset_s * SECOND - first_ns) / step_ns
        assert x - 0.5 <= left + steps * (right - left) / (len(ticks) - 1) <= x + width + 0.5

    rates = [float(rate) for rate in re.findall(r'<text class="rate"[^>]*>([\d.]+)', text)]
    assert f"{rates[1]:e}"[:8] in ("1.000000", "2.000000", "5.000000")
    assert rates == pytest.approx([i * rates[1] for i in range(len(rates))])


def test_a_host_that_writes_to_itself_has_one_square_with_both_directions(tmp_path):
    page, report = write_page(write_tape(tmp_path / "in", Qp(hosts=[SLOW] * 2).clean(10)))
    [square] = re.findall(f"<title>{SLOW} to {SLOW}: (.*?) kB", page.read_text())
    assert float(square) == round(report["totals"]["bytes"] / 1000, 1)
