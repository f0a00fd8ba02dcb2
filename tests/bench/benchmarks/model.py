"""How fast the model carries a flood to rcap and the host. It says nothing about a card."""
import struct

from ..report import Row, under
from ..rig import FILE_HEADER_BYTES, RECORD_HEADER_BYTES, describe_faults, warm_memory

FRAMES = 200_000
# Tests count on 200,000 frames a second.
BOUND_US = 5


def stamp_us(file, record, frame_bytes):
    file.seek(FILE_HEADER_BYTES + record * (RECORD_HEADER_BYTES + frame_bytes))
    seconds, nanoseconds = struct.unpack("=II", file.read(8))
    return seconds * 10**6 + nanoseconds / 1000


def measure(bench, stream):
    """Frames wait on the wire for the model, which stamps each as it delivers it."""
    with bench.recording("rcap", "mlx5", ring_mib=512) as recording:
        warm_memory(3 * stream.file_bytes)  # the wire's queue, the buffers and the file
        recording.send(stream)
        recording.stop()
        received, faults = recording.check(stream)
        with recording.file.open("rb") as file:
            first, last = (stamp_us(file, n, stream.frame_bytes) for n in (0, int(received) - 1))
    return (last - first) / received, faults


def run(bench):
    streams = [bench.stream(FRAMES, frame_bytes) for frame_bytes in (64, 1514)]
    results = bench.alternate("Model", streams, lambda stream: measure(bench, stream))
    rows = []
    for stream, runs in results.items():
        times_us, faults = zip(*runs)
        rows.append(Row(f"The model end to end, {stream.frame_bytes} bytes, us a frame",
                        {"rcap": times_us}, under(BOUND_US),
                        faults=describe_faults("rcap", faults)))
    return rows
