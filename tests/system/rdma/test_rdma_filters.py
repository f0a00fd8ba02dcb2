"""The filter words roce and pfc, and the one-line summary of what they select."""

import pytest

import env
import frames
import pcapfile
import rdmaframes as rf
import wireshark

LINUX_SLL, RAW_IP = 113, 101


def kinds(**fields):
    return {
        "send": rf.send(1, **fields),
        "write": rf.roce(rf.WRITE_ONLY, 0xABCDEF, 2, bytes(32), **fields),
        "read": rf.read(3, 64, **fields),
        "atomic": rf.roce(rf.FETCH_ADD, 5, 4, bytes(28), **fields),
        "ack": rf.ack(1, **fields),
        "nak": rf.ack(1, rf.SEQUENCE_ERROR, **fields),
        "rnr": rf.ack(1, rf.RNR_1280_US, **fields),
        "cnp": rf.cnp(**fields),
        "cm": rf.cm(rf.REQ, b"", **fields),
    }


ROCE = set(kinds())
OTHERS = {"pfc": rf.pfc({3: 9}), "pause": rf.link_pause(), "udp": frames.numbered(1, 100)}
CORPUS = [*(pair for over in rf.CARRIERS for pair in kinds(over=over).items()),
          *kinds(options=bytes(4)).items(), *OTHERS.items()]
SELECTIONS = {
    "roce": ROCE,
    "not RoCE": set(OTHERS),
    "pfc or udp port 5201": {"pfc", "udp"},
    "roce qp 0xabcdef": {"write"},
    "roce qp 34 or 5": {"send", "read", "atomic"},
    "roce and not roce qp 17": ROCE - {"ack", "nak", "rnr", "cnp"},
    "roce opcode 17": {"ack", "nak", "rnr"},
    "(roce opcode nak or cnp) or pfc": {"nak", "rnr", "cnp", "pfc"},
    **{f"roce opcode {name}": {name} for name in ROCE - {"nak", "rnr"}},
}


@pytest.mark.parametrize("text", sorted(SELECTIONS))
def test_words_select_every_carrier_through_tags(rcap, workdir, text):
    corpus = [(name, frames.tagged(frame, *tags)) for tags in ((), (5,), (5, 6))
              for name, frame in CORPUS]
    path = pcapfile.write(workdir / "in.pcap", [frame for _, frame in corpus])
    assert rcap.read(path, text).frames == [frame for name, frame in corpus
                                            if name in SELECTIONS[text]]


def test_atomic_writes_are_writes_on_each_reliable_transport(rcap, workdir):
    writes, flushes = ([rf.roce(transport + opcode, 5, 1, bytes(28)) for transport in (0, rf.XRC)]
                       for opcode in (rf.ATOMIC_WRITE, rf.FLUSH))
    path = pcapfile.write(workdir / "in.pcap", writes + flushes)
    assert rcap.read(path, "roce opcode write").frames == writes


def test_words_follow_the_vlan_keyword(rcap, workdir):
    path = pcapfile.write(workdir / "in.pcap", [frames.tagged(frame, *tags) for _, frame in CORPUS
                                                for tags in ((), (5,), (6,))])
    assert rcap.read(path, "vlan 5 and (roce opcode cnp or pfc)").frames == [
        frames.tagged(frame, 5) for name, frame in CORPUS if name in ("cnp", "pfc")]


@pytest.mark.parametrize("linktype", [LINUX_SLL, RAW_IP])
def test_words_work_on_other_link_types(rcap, workdir, linktype):
    corpus = [(name, bytes(14) + frame[12:] if linktype == LINUX_SLL else frame[14:])
              for name, frame in CORPUS if linktype == LINUX_SLL or frame[12] in (0x08, 0x86)]
    path = pcapfile.write(workdir / "in.pcap", [frame for _, frame in corpus], linktype=linktype)
    assert rcap.read(path, "roce opcode cnp or pfc").frames == [
        frame for name, frame in corpus if name in ("cnp", "pfc")]


def test_explained_expansion_selects_the_same_in_tcpdump(rcap, host, workdir):
    env.need_tools("tcpdump")
    source = rf.CAPTURES / "roce-write-loss.pcap"
    text = host.run(env.built("rcap"), "explain", "roce opcode nak")
    expansion = text.split("Expands to: ")[1].splitlines()[0]
    assert "looked past" in text
    assert len(host.run("tcpdump", "-nr", source, expansion).splitlines()) == 4
    assert len(rcap.read(source, "roce opcode nak").frames) == 4


@pytest.mark.parametrize("text, words", [
    ("roce opcode nack", ["'nack'", "send, write, read, atomic, ack, nak, cnp, cm"]),
    ("roce opcode 256", ["'256'", "0 to 255"]),
    ("roce qp 0x1000000", ["'0x1000000'", "16777215"]),
    ("roce qp and udp", ["needs a value"]),
    ("port roce", ["unknown port 'roce'"]),
    ("port (53 or pfc)", ["unknown port 'pfc'"]),
])
def test_errors_are_explained(rcap, text, words):
    stderr = rcap.spawn("-d", text).wait(1)
    assert all(word in stderr for word in words), stderr


def test_rules_file_points_at_the_typed_word(rcap, workdir):
    line = "capture a: pfc or roce qp 1 or roce opcode nack"
    (workdir / "a.rules").write_text(line + "\n")
    assert f"a.rules:1:{line.index('nack') + 1}: " in rcap.spawn("check", "a.rules").wait(1)


def test_rules_file_takes_sets_of_qps(rcap, workdir):
    (workdir / "a.rules").write_text("set roce { 5 0xabcdef }\n"
                                     "capture a: pfc or roce qp $roce or 1\n")
    path = pcapfile.write(workdir / "in.pcap", [frame for _, frame in CORPUS])
    rcap.spawn("run", "a.rules", "-r", path, "--directory", workdir).wait()
    [written] = (workdir / "a").glob("*.pcap")
    assert pcapfile.read(written).frames == [frame for name, frame in CORPUS
                                             if name in ("pfc", "atomic", "write", "cm")]


def test_roce_that_the_host_never_sees_is_captured(rcap, model):
    capture = rcap.listen(model, "roce")
    received, sent = [rf.send(1), rf.send(2, over="v1"), rf.send(3, over=6)], [rf.ack(3)]
    model.send([*received, frames.numbered(1)])
    model.host.transmit(sent)
    assert {rule["action"] for rule in model.host.rules()} == {"sniff"}
    assert model.host.port()["roce"] == len(received)
    assert capture.stop().frames == received + sent


def test_pfc_chooses_the_sniff_tap(rcap, model):
    rcap.listen(model, "pfc")
    assert {rule["action"] for rule in model.host.rules()} == {"sniff"}


def test_summary_has_tsharks_qp_and_psn(host):
    path = rf.CAPTURES / "roce-vlan.pcap"
    expected = wireshark.fields(path, "infiniband.bth.destqp", "infiniband.bth.psn")
    lines = host.run(env.built("rcap"), "-r", path).splitlines()
    assert len(lines) == len(expected)
    for line, (qp, psn) in zip(lines, expected):
        assert f", qp {int(qp, 16):#x}, psn {psn}," in line + ","


def test_summary_names_what_matters(host, workdir):
    cases = {
        "UDP, length 80: RoCE RC SEND Only, qp 0x22, psn 7, ECN CE": rf.send(7, ecn=3),
        "RoCE RC NAK (sequence error), qp 0x11, psn 7": rf.ack(7, rf.SEQUENCE_ERROR),
        "RoCE RC RNR NAK (1280 us), qp 0x11, psn 7": rf.ack(7, rf.RNR_1280_US),
        "RoCE CM REP, qp 0x1, psn 0": rf.cm(rf.REP, b""),
        "GID 2001:db8::2 > 2001:db8::1: RoCEv1 RC READ Request, qp 0x22, psn 1, for 99 bytes":
            rf.read(1, 99, over="v1"),
        "PFC, priority 3 quanta 9": rf.pfc({3: 9}),
        "RoCE [truncated]": pcapfile.Record(0, rf.send(1)[:48], 200),
    }
    path = pcapfile.write(workdir / "in.pcap", cases.values())
    lines = host.run(env.built("rcap"), "-r", path).splitlines()
    assert [line[-len(ending):] for line, ending in zip(lines, cases)] == list(cases)
