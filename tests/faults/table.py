"""Faults in the data path, each with a test that has to notice it."""
from typing import NamedTuple


class Fault(NamedTuple):
    name: str
    folder: str  # `old` stands exactly once in its C files
    old: str
    new: str
    test: str  # a unit test or a system test, as FILE::FUNCTION


DRAIN = "tests/unit/capture/test_mlx5_drain.c::"
MERGE = "tests/unit/writer/test_merge.c::"
FILTERS = "tests/system/filter/test_filters.py::"
RINGS = "tests/system/mlx5/test_mlx5_rings.py::"
STOPPING = "tests/system/cli/test_stopping.py::"
WRITING = "tests/system/files/test_writing.py::"

FAULTS = [
    Fault("rq-doorbell-skipped", "capture",
          "wqes_posted = wqes_finished + ", "wqes_posted = ",
          RINGS + "test_burst_past_the_ring_loses_just_the_excess_and_capture_goes_on"),
    Fault("cq-doorbell-skipped", "capture",
          "htobe32(drain->cqes_read & CQ_COUNTER_MASK)", "0",
          DRAIN + "test_burst_fills_every_stride_and_every_cqe"),
    Fault("wqe-given-back-early", "capture",
          "wqes_posted = wqes_finished + ", "wqes_posted = wqes_finished + 1 + ",
          DRAIN + "test_random_traffic_matches_the_twin"),
    Fault("stride-off-by-one", "capture",
          "(size_t)(position - first) << ", "(size_t)(position - first + 1) << ",
          RINGS + "test_tail_of_a_wqe_is_filled_only_when_the_frame_does_not_fit"),
    Fault("filler-counted-as-packet", "capture",
          "COUNT_STRIDES(word);\n\t\tdrain->fillers_read++;", "COUNT_STRIDES(word);",
          DRAIN + "test_random_traffic_matches_the_twin"),
    Fault("owner-bit-ignored", "capture",
          "(op_own & MLX5_CQE_OWNER_MASK) == odd_lap", "true",
          RINGS + "test_burst_past_the_ring_loses_just_the_excess_and_capture_goes_on"),
    Fault("adapter-loss-not-counted", "capture",
          "mlx5_losses_read(&mlx5->losses, losses);", "",
          STOPPING + "test_overflow_while_paused_is_counted[model]"),
    Fault("kernel-loss-not-counted", "capture",
          ".tp_drops", ".tp_drops * 0",
          STOPPING + "test_overflow_while_paused_is_counted[veth]"),
    Fault("kernel-block-not-given-back", "capture",
          "__atomic_store_n(&block->block_status, TP_STATUS_KERNEL, __ATOMIC_RELEASE);", "",
          WRITING + "test_long_stream_is_recorded_byte_for_byte[veth-1]"),
    Fault("vlan-tag-not-put-back", "capture",
          "restore_tag(packet, frame);", ";",
          FILTERS + "test_tags_are_recorded_as_they_were_on_the_wire[veth]"),
    Fault("last-of-batch-skipped", "engine",
          "lanes[output], batch, mask);",
          "lanes[output], batch, mask & ~(UINT64_C(1) << (BATCH_MAX - 1)));",
          WRITING + "test_file_that_ends_at_a_block_boundary[0]"),
    Fault("open-chunk-lost-at-stop", "engine",
          "worker_lanes_seal(worker_lanes, TIME_NEVER);", "",
          STOPPING + "test_each_stop_signal_drains_both_directions[veth-SIGINT]"),
    Fault("wire-length-cut-to-snap-length", "format",
          "caplen, packet->wirelen);", "caplen, caplen);",
          "tests/system/cli/test_live_options.py::"
          "test_snap_length_cuts_the_data_and_keeps_the_wire_length"),
    Fault("buffer-loss-not-counted", "writer",
          "counter_add(&lane->lost, ", "counter_add(&lane->lost, 0 * ",
          MERGE + "test_a_full_pool_drops_and_counts"),
    Fault("merge-out-of-order", "writer",
          "comes_before(top->chunk->newest_ns,", "comes_before(top->chunk->oldest_ns,",
          MERGE + "test_random_disorder_comes_out_sorted"),
    Fault("late-packet-not-counted", "writer",
          "counter_add(&merge->late, 1);", "",
          MERGE + "test_a_late_packet_keeps_its_stamp_and_is_counted"),
    Fault("partial-block-lost-at-close", "writer",
          "result = disk_flush(&file->disk);", "result = 0;",
          WRITING + "test_file_that_ends_at_a_block_boundary[1]"),
    Fault("partial-block-not-carried-over", "writer",
          "memcpy(span->data - lead, disk->last_block, lead);", "",
          "tests/unit/writer/test_disk.c::test_any_mix_of_writes_gives_the_same_bytes"),
    Fault("direct-write-overtakes-the-page-cache", "writer",
          "result = keep_order(file, &span);", "result = 0;",
          "tests/system/files/test_power_cut.py::"
          "test_a_burst_does_not_overtake_the_slow_traffic_before_it"),
    Fault("frame-checksum-not-kept", "format",
          "xxh64_add(&compressor->hash, data, in.size);", "",
          "tests/unit/format/test_compress.c::test_frame_may_end_after_any_piece"),
    Fault("disk-loss-not-counted", "writer",
          "file->taken.packets - file->whole.packets);", "0);",
          "tests/system/faults/test_faults.py::test_file_size_limit[1500001-pcap]"),
]
