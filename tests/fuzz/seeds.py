"""Writes each fuzz target's first inputs into DIRECTORY/NAME, with its past findings.

The head of each fuzz_NAME.c says how it divides an input.
"""
import gzip
import json
import struct
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "system/support"))

import frames  # noqa: E402
import pcapfile  # noqa: E402
import pcapngfile  # noqa: E402
import rdma_fabrics as fabrics  # noqa: E402
import rdmaframes as rdma  # noqa: E402
import tunnels  # noqa: E402

FRAMES = [frames.numbered(1), frames.numbered(2, protocol=frames.TCP, version=6, tags=[100]),
          frames.arp_request(3), *frames.fragments(4, 2), frames.fragments(6, 2, version=6)[0],
          frames.ip_frame(4, frames.ICMP, b"\x08" + bytes(7)),
          frames.ip_frame(6, 58, b"\x87" + bytes(23))]


def pieces(*parts):
    return b"\n--\n".join(part.encode() if isinstance(part, str) else bytes(part)
                          for part in parts)


def filter_seeds():
    texts = ["tcp port 5201", "udp dst portrange 1000-2000 and not net 192.0.2.0/24",
             "vlan 100 and (host server or ether src 2:0:0:0:0:1)", "ip[ip[0] & 3:2] / 3 > len",
             "roce opcode nak or pfc", "ip6 protochain 6", "ip and udp or ip6 and tcp",
             "tunnel id 100-200 and not inner (port 53)"]
    for number, text in enumerate(texts):
        for tap in range(3):
            yield pieces(text, [0, 0, tap, 0, 0, 0, 0])
        yield pieces(text, [3 + number % 3, 0, 60, 0, 0, 1])
    yield pieces("not port 22", [0, 1, 0, 64, 3, 2, 1], *FRAMES[:3])


def rules_seeds():
    for path in sorted((HERE.parents[1] / "etc").glob("*.rules")):
        lines = [" ".join(line.split()) for line in path.read_text().splitlines()
                 if line and not line.startswith("#")]
        yield pieces("\n".join(lines), "192.0.2.1, 2001:db8::2 # two\r\n\"198.51.100.1\"")
    sets = {"ports": "22 domain", "hosts": "192.0.2.1 2001:db8::2", "ids": "100 200",
            "nets": "192.0.2.128/25 2001:db8:1::/48", "ranges": "20-22 1024-2000",
            "protocols": "tcp 17", "macs": "2:0:0:0:0:1", "types": "0x806 0x8100"}
    yield "".join(f"set {name} {{ {members} }}\n" for name, members in sets.items()).encode() + (
        b"count c: vlan $ids and not port $ports\ncapture a: net $nets or $hosts\n")
    yield (b"set ids { 100 200 }\nignore: inner (udp port $ids)\n"
           b"capture a: tunnel id $ids or inner (tcp and not vlan)\n")
    yield b"set ports { 22 53 }\ncount c: tcp dst port $ports or ip[9] = $ports\n"
    yield pieces("set hosts file list\ncapture a: udp and not src host $hosts",
                 "192.0.2.1\n192.0.2.2".encode("utf-16"))
    yield b"ignore: ip src net 192.0.2.0/25\ntake t: tcp port 22\ncount c: ip\ndrop: udp\n"
    yield b"interface ens1 tap take cpus 1-2\ncapture a queues 1: ip and udp\ncapture b: ip6\n"
    yield "".join(f"count c{port}: udp dst port {port}\n" for port in range(20, 26)).encode()
    yield b"output a stripe /a /b keep 3 files on-close ./x\ncaptur b: \\\n TCP prot 1\n"
    yield "capture é: any".encode("utf-32")


def pcap(order, magic, linktype, packets):
    return struct.pack(order + "IHHiIII", magic, 2, 4, 0, 0, 200, linktype) + b"".join(
        struct.pack(order + "4I", 1700000000, i, len(data), len(data)) + data
        for i, data in enumerate(packets))


def pcapng(order):
    blocks = pcapngfile.Blocks(order)
    return b"".join([
        blocks.section(), blocks.interface("eth0"),
        blocks.block(1, blocks.pack("HHI", 1, 0, 0), [(9, b"\x8a"), (14, blocks.pack("q", 5))]),
        blocks.packet(0, pcapfile.EPOCH_NS, FRAMES[0], pcapngfile.IN), blocks.packet(1, 9, b"x"),
        blocks.block(5, bytes(12)), blocks.block(3, blocks.pack("I", 4) + b"data"),
        blocks.block(2, blocks.pack("HH4I", 0, 0, 1, 2, 4, 4) + b"data")])


def capture_seeds():
    plain = pcap("<", pcapfile.MAGIC_MICRO, pcapfile.ETHERNET, FRAMES[:2])
    # One frame of one stored block (RFC 8878), left open as after a kill.
    torn_zstd = bytes.fromhex("28b52ffd0000") + (len(plain) << 3).to_bytes(3, "little") + plain
    files = [plain, pcapng("<") + pcapng(">"), gzip.compress(plain, mtime=0), torn_zstd]
    for number, file in enumerate(files):
        for mode in range(8) if number < 2 else (0, 4):
            yield bytes([mode, 40]) + file
    # These link types have headers in the byte order of the file.
    can = b"\0\x0c" + bytes(12) + b"\0\x0c" + bytes(range(16))
    for linktype, data in [(113, can), (276, can), (117, bytes(range(64, 128))),
                           (220, bytes(60) + bytes(range(40))), (239, b"\2\0\0\0\0\x08\0\1data")]:
        yield bytes(2) + pcap(">", pcapfile.MAGIC_NANO, linktype, [data])


def index_seeds():
    def change(offset, value):
        return struct.pack("<HB", offset, len(value)) + value

    for subject in range(4):
        yield pieces([subject, subject, 0, 0], "", *FRAMES[:2])
        yield pieces([subject, subject, 0, 0, 1], "", *FRAMES[:2])
        yield pieces([subject, 9, 66, 70], b"\0" + change(600, b"\xff"))
        # Forged: the first segment's end, the last blocks, and the seal.
        for offset in 2 * 32, 2 * 500 + 1, 2 * 71 + 1:
            yield pieces([subject, 40 + subject, 65, 0], b"\1" + change(offset, b"\0\1"))
    yield pieces([4], '{"version": 1, "packets": 2, "bytes": 176, "first_ns": 5, "last_ns": 6, '
                 '"lost": null, "recovered": true}', "all-20260102T030405Z-00000001-q2.pcapng.zst")


def units_seeds():
    for number, text in enumerate([
            "2026-01-02T14:05:00Z", "2026-03-29T02:30:00", "2026-11-01 01:30", "20260102T1405 UTC",
            "2026-01-02T14:05:00.25-03:30", "9:05 pm", "@1767362700.5", "-10m", "now", "1/2/2026",
            "1.5GB", "4 GiB", "500ms", "18446744073709551615", "2,4-7"]):
        yield pieces(text, struct.pack("<BQ", number, 4 * pcapfile.EPOCH_NS))


def control_seeds():
    def send(client, data):
        return bytes([0, client, len(data)]) + data

    serve, receive, shut, close = (bytes([deed, 0]) for deed in range(1, 5))
    yield send(0, b"status\n") + send(1, b"!\r\n") + send(2, b"x" * 100)
    yield send(0, b"rel") + serve + send(0, b"oad") + serve + shut + serve + receive
    yield send(0, b"metrics\n") + serve + receive + serve + close + send(1, b"metrics\n")
    yield b"".join(send(client, b"r") for client in range(20))


def cqe_seeds():
    def send(count, length):
        return struct.pack("<BBHhB", 0, count - 1, length, 100, 0)

    scale = struct.pack("<ii", 500, 0) + (1 << 31).to_bytes(5, "little") + struct.pack(
        "<hIB", -900, 3000, 0)
    read, release, lost, fatal, damage = b"\1", b"\2", b"\3\1\1", b"\3\0\4", b"\4\0\5\x80"
    for shape, blocks in [(shape, blocks) for shape in range(5) for blocks in (0, 4 + shape)]:
        yield (struct.pack("<5BQ", shape, shape, blocks, shape, 23, 10**9 - 2000) + scale +
               send(100, 60) + read + release + b"\5" + scale + lost + send(9, 300) +
               (read + release) * 9 + fatal + read * 9 + send(3, 60) + damage)


def fabric_seeds():
    """Short stretches of an AI fabric's troubles, cut as a switch would cut them."""
    def seed(tape, form, snap=72, link=0, points=0):
        parts, before = [], fabrics.START
        for now, frame in fabrics.stamped(tape):
            parts.append(bytes([63 + max(1, (now - before).bit_length()), 0, 0]) + frame[:snap])
            before = now
        return pieces([link, 63, form, 0, 2, 9, 12, points, 100], *parts)

    def qps(count, **fields):
        return [fabrics.Qp(n, **fields) for n in range(count)]

    qp, stuck = fabrics.Qp(), fabrics.Qp(psn=400).write(2)
    star = [fabrics.Qp(n, (fabrics.A, f"198.51.100.{2 + n}"), tos=106 if n else 2)
            for n in range(4)]
    lossy = qp.clean() + qp.lossy() + qp.clean()
    tapes = [
        fabrics.in_step(qps(3, psn=4000), 2)[5:], fabrics.in_step(qps(3, port=0xC000), 3, False),
        fabrics.in_step(qps(1), 3) + [20 * fabrics.SECOND] + fabrics.in_step(qps(1), 2),
        qp.clean() + qp.write(8)[::-1] + [qp.ack()] + qp.write()[::3] + [qp.ack()] + qp.lossy(),
        [*stuck, fabrics.TIMEOUT] * 3 + star[1].clean(),
        qp.read(0, 4) + qp.read(4, 6, lose=2) + qp.read(6, 4) + qp.read(10, 4, lose=1),
        [qp.packet(opcode, 1, bytes(8) + b"\x60" + bytes(19), opcode == 0x51)
         for opcode in (0x44, 0x51, 0x44)],
        [item for each in star * 4
         for item in each.clean(1, 2, 10**6 if each is star[1] else 10**4)],
        [fabrics.pause(0xFFFF), 10**5] * 12 + [fabrics.pause(0)] + lossy,
        fabrics.copied(lossy, lambda frame: [frame, fabrics.routed(frame)]),
        fabrics.copied(lossy, lambda frame: [frame, frame])]
    for form in range(3):
        yield from (seed(tape, form) for tape in tapes)
    sent = qp.write()
    seen_twice = fabrics.copied(lossy + sent, lambda frame: [frame] + [
        b"\1" + fabrics.routed(frame)[1:]] * (frame != sent[1]))
    for points in 2, 3, 4:
        yield seed(seen_twice, 0, points=points)
    for kind in fabrics.MIRRORS:
        yield seed(fabrics.tunneled(lossy, kind), 0, snap=128)
    erf = pcapfile.parse(fabrics.cases()["ibdump-erf.pcap"].content, "ibdump").frames[20:40]
    yield seed(erf, 0, link=10)
    yield seed([record[16:] for record in erf], 1, link=11)


def decode_seeds():
    def cm(message, *words, **fields):
        return rdma.cm(message, struct.pack(f"!{len(words)}I", *words), **fields)[:200]

    traffic = [
        FRAMES, [rdma.pfc({3: 100, 4: 0}), rdma.link_pause(), rdma.cnp(over=6)],
        [rdma.send(1, size=4, ecn=3), rdma.ack(1), rdma.send(3, size=4), rdma.send(6, size=4),
         rdma.ack(2, rdma.SEQUENCE_ERROR), rdma.send(2, size=4), rdma.ack(2, rdma.RNR_1280_US)],
        [rdma.read(1, 768, over="v1"), rdma.read(1, 768), *rdma.responses(1, 3, 256)],
        [cm(rdma.REQ, 7, *[0] * 7, 0x1100), cm(rdma.REP, 8, 7, 0, 0x2200, back=True),
         cm(0x14, 7, 8), rdma.send(0, size=4), cm(0x15, 7, 8), cm(rdma.REJ, 8, 7, back=True)],
        [*rdma.mpa_handshake(), rdma.segment(20, rdma.fpdu(3, b"data") + rdma.fpdu(7, bytes(4))),
         rdma.segment(20, b"", acked=76, back=True, flags=0x11)],
        [*rdma.mpa_handshake(0x80), rdma.segment(20, bytes(4) + rdma.fpdu(0, b"data")[:9])]]
    traffic.append([wrap(FRAMES[0]) for wrap, _, _ in tunnels.KINDS.values()])
    for name in "roce-cm-rping", "iwarp-rping":
        traffic.append(pcapfile.read(rdma.CAPTURES / f"{name}.pcap").frames[:12])
    for number, packets in enumerate(traffic):
        yield pieces([0, 9, number % 4, 0], *(b"\x50\0\0" + packet for packet in packets))
    ipv4, ipv6 = FRAMES[0][14:], FRAMES[-1][14:]
    for link, packet in enumerate([ipv6, bytes(14) + b"\x08\0" + ipv4, b"\x08" + bytes(19) + ipv4,
                                   b"\2\0\0\0" + ipv4, b"\0\0\0\x1e" + ipv6, ipv4, ipv6,
                                   bytes(40) + b"\x08\0\0\0" + ipv4], 1):
        yield pieces([link, 0, 9, 0], bytes(3) + packet)
    yield from fabric_seeds()


def tunnel_seeds():
    nested = FRAMES[0]
    for wrap, _, _ in tunnels.KINDS.values():
        for version in 4, 6:
            whole = wrap(FRAMES[0], version=version)
            parts = tunnels.fragments(whole, 1, 40)
            yield pieces([0], *(bytes(2) + frame for frame in [whole, parts[-1], *parts, *FRAMES]))
        nested = wrap(nested)
        yield pieces([0], bytes(2) + nested[:400])
    packet = tunnels.vxlan(FRAMES[1])[14:]
    for link, head in enumerate([b"", bytes(14) + b"\x08\0", b"\x08" + bytes(19), b"\2\0\0\0",
                                 b"", bytes(40) + b"\x08\0\0\0"], 1):
        yield pieces([link], bytes(2) + head + packet)
    yield pieces([0], *(bytes(2) + part
                        for inner in tunnels.fragments(tunnels.gre(FRAMES[0]), 1, 40)
                        for part in tunnels.fragments(tunnels.vxlan(inner), 2, 64)))


def flows_seeds():
    line = ('{"version":1,"first_ns":1,"last_ns":2,"protocol":6,"src":"1.2.3.4","src_port":1122,'
            '"dst":"5.6.7.8","dst_port":3344,"packets":1,"bytes":60,"reverse_packets":2,'
            '"reverse_bytes":120,"tcp_flags":18,"community_id":"1:wCb3OG7yAFWelaUydu0D+125CLM=",'
            '"ethertype":2048,"vlans":[5,6],"tunnel_ids":[7]}\n')
    ipv6 = line.replace("1.2.3.4", "2001:db8::1").replace("5.6.7.8", "::1")
    text = (line + ipv6 + line.replace(",", ", ")).encode()
    for middle in 0, len(line) - 2, len(line) - 1, len(line):
        for contents in text, text[:-1], text[:-9], gzip.compress(text, mtime=0):
            yield struct.pack("<H", middle) + contents


def fleet_rows_seeds():
    address, name = "00000000000000000000FFFFC0000201", "6127"
    counts = ["18446744073709551615", "5", "6", 18, 1, 60, 2, 120, 4, 1]
    record = [*counts, address, address, 6, 1122, 3344, 0, 2048, 5, 0, 1, 7, 0]
    rows = [record, record, [*counts, address, address], [*counts, 6, 53], [*counts, address],
            counts, [name, name, 1, name, *[1] * 7, name, *[1] * 23],
            [name, 1, name, *[1] * 13, ""]]
    for kind, row in enumerate(rows):
        line = "\t\t" + json.dumps(row)
        head = bytes([kind, 9]) + f'{{\n\t"data":\n\t[\n{line},\n{line}\n'.encode()
        yield head + b'\t],\n\t"rows": 2\n}\n'
    yield head + b"Code: 241. DB::Exception: Memory limit exceeded\n"


def fleet_s3_seeds():
    for text in (
            "<Error><Code>NoSuchKey</Code><Message>No secret&#10;here.</Message></Error>",
            "<ListBucketResult><Contents><Key>a+%2F</Key><Size>5</Size><ETag>&quot;e&quot;</ETag>"
            "<LastModified>2026-01-02T03:04:05.000Z</LastModified></Contents><CommonPrefixes>"
            "<Prefix>b/</Prefix></CommonPrefixes><IsTruncated>true</IsTruncated><EncodingType>url"
            "</EncodingType><NextContinuationToken>t</NextContinuationToken></ListBucketResult>",
            "<L><NextKeyMarker>k</NextKeyMarker><NextUploadIdMarker>u</NextUploadIdMarker><Upload>"
            "<Key>k</Key><UploadId>u</UploadId></Upload><UploadId>u</UploadId></L>",
            "bytes 0-99/1000", "Fri, 02 Jan 2026 03:04:05 GMT", "s3://bucket/a/.b/c",
            f"s3://bucket/v1/a=20b/{1:020}-{2:020}-{3:016x}/all.pcap"):
        yield text.encode()


def fleet_settings_seeds():
    key = "aws_access_key_id = id\naws_secret_access_key = 'a#b' # c\n"
    for url, text in (
            ("https://DB.example.net:8443/a%20b/", f"[default]\n{key}region: eu-west-1\n"),
            ("http://[2001:db8::1]:80", f"[profile default]\r\n{key}services = own\n"
             "[services own]\ns3 =\n  endpoint_url = http://store:9000\n"),
            ("http://me:secret@db/?a#b", f"[default]\n{key}s3 =\n\taddressing_style = path\n")):
        yield pieces(url, text)


def write(directory):
    for source in HERE.glob("fuzz_*.c"):
        name = source.stem.partition("_")[2]
        seeds = globals()[f"{name}_seeds"]()
        inputs = {f"seed-{number}": seed for number, seed in enumerate(seeds)}
        inputs.update((path.name, path.read_bytes()) for path in HERE.glob(f"corpus/{name}/*"))
        (directory / name).mkdir(parents=True, exist_ok=True)
        for file_name, data in inputs.items():
            (directory / name / file_name).write_bytes(data)


if __name__ == "__main__":
    write(Path(sys.argv[1]))
