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
BALANCE = "tests/system/stages/test_balance.py::"
CUTOFF = "tests/system/stages/test_cutoff.py::"
DECAP = "tests/system/stages/test_decap.py::"
DEDUP = "tests/system/stages/test_dedup.py::"
HEADERS = "tests/system/stages/test_snaplen_headers.py::"
REASSEMBLY = "tests/system/stages/test_reassembly.py::"
TRIGGERS = "tests/system/stages/test_triggers.py::"
FRAGMENTS = "tests/system/filter/test_fragments.py::"
RECORDS = "tests/system/flows/test_records.py::"
IPFIX = "tests/system/flows/test_ipfix.py::"
MIRRORS = "tests/system/rdma/test_rdma_mirrors.py::"
POINTS = "tests/system/rdma/test_rdma_points.py::"
SEQUENCES = "tests/system/rdma/test_rdma_sequences.py::"
SHIP = "tests/fleet/test_ship.py::"
FETCH = "tests/fleet/test_fetch.py::"
FLEET_FLOWS = "tests/fleet/test_fleet_flows.py::"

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

    Fault("malformed-tunnel-not-counted", "engine/stage",
          "passage_count(passage, COUNT_TUNNEL_MALFORMED, packets);", ";",
          DECAP + "test_malformed_tunnels_pass_unchanged_and_are_counted"),
    Fault("joined-packet-has-first-stamp", "engine/stage",
          "packet->time_ns = time_ns;", "",
          REASSEMBLY + "test_fragments_of_each_kind_are_joined_in_any_order"),
    Fault("lone-fragment-dropped", "engine/stage",
          "count = reassembly_end(datagram, HELD_READY);",
          "count = reassembly_end(datagram, HELD_SPENT);",
          REASSEMBLY + "test_with_no_room_fragments_are_kept_and_counted"),
    Fault("tenants-fragments-joined", "engine/stage",
          "stripped->id_count ? stripped->ids[stripped->id_count - 1] : 0", "0",
          REASSEMBLY + "test_two_tenants_with_one_address_and_id_are_joined_apart"),

    Fault("dedup-window-too-short", "engine/stage",
          "+ search->window_ns <=", "+ search->window_ns - 1 <=",
          DEDUP + "test_the_time_runs_from_the_packet_that_was_kept"),
    Fault("full-dedup-drops", "engine/stage",
          "& ~verdicts.copies,", "& ~verdicts.copies & ~verdicts.no_room,",
          "tests/system/faults/test_limits.py::"
          "test_full_tables_of_dedup_and_the_cutoff_lose_no_packet"),

    Fault("first-fragment-never-forgotten", "steer/classify",
          "<= DATAGRAM_SECONDS * NS_PER_S", "<= UINT64_MAX",
          FRAGMENTS + "test_early_late_and_foreign_fragments_are_judged_alone"),
    Fault("evicted-datagram-not-recorded", "steer/classify",
          "bucket->evicted_wanted |= victim->wanted;", "",
          "tests/unit/steer/test_fragments.c::test_full_table_errs_towards_recording"),

    Fault("cutoff-one-packet-late", "engine/output",
          "(bytes < limit.bytes)", "(bytes <= limit.bytes)",
          CUTOFF + "test_a_minute_of_silence_starts_afresh_and_packets_cut_off_break_it"),
    Fault("reset-cut-off", "engine/output",
          "(TH_FIN | TH_RST)", "TH_FIN",
          CUTOFF + "test_each_direction_keeps_its_start_and_its_flags"),
    Fault("datagram-cut-off-in-part", "engine/output",
          "return *cut != mark;", "return keeps_flow;",
          CUTOFF + "test_a_datagram_is_kept_or_cut_off_whole"),

    Fault("later-fragment-keeps-payload", "decode",
          "?: headers->fragment_offset ? headers->rest.data : NULL;", ";",
          HEADERS + "test_a_packet_ends_where_its_payload_would_start"),
    Fault("comment-outlasts-its-payload", "engine/output",
          "packet->option_words = 0;", "",
          HEADERS + "test_a_comment_that_another_output_keeps_goes_with_the_payload"),

    Fault("directions-balanced-apart", "engine/output",
          "hash_ipv6(headers->source) + ", "hash_ipv6(headers->source) - ",
          BALANCE + "test_a_pair_of_addresses_has_one_target"),
    Fault("target-known-by-its-place", "engine/output",
          "balance->keys[i]) * ", "scramble(i)) * ",
          BALANCE + "test_a_new_target_takes_its_share_and_nothing_else_moves"),

    Fault("reverse-bytes-swapped", "base/flow",
          "flow->bytes[src], flow->bytes[!src]", "flow->bytes[0], flow->bytes[1]",
          RECORDS + "test_a_record_has_both_directions_from_the_end_that_began"),
    Fault("earlier-tcp-flags-forgotten", "base/flow",
          "[sender] |= tally->tcp_flags;", "[sender] = tally->tcp_flags;",
          RECORDS + "test_a_record_has_both_directions_from_the_end_that_began"),
    Fault("waiting-fragment-has-no-bytes", "base/flow",
          "waiting->bytes += tally->bytes;", "",
          "tests/unit/flow/test_meter.c::test_fragments_count_to_their_datagram_in_any_order"),

    Fault("ipfix-reply-has-request-bytes", "format/flow",
          "record->bytes[sender]", "record->bytes[0]",
          IPFIX + "test_nfdump_has_what_each_end_sent"),
    Fault("ipfix-sequence-counts-messages", "writer/flow",
          "sequence += message->records;", "sequence++;",
          IPFIX + "test_templates_are_repeated_and_the_sequence_counts_records"),

    Fault("window-ends-after-first-firing", "writer",
          "fired->last_ns + trigger->config.after_ns", "fired->first_ns + trigger->config.after_ns",
          TRIGGERS + "test_a_replay_writes_what_the_definition_says"),
    Fault("expired-chunk-not-counted", "writer",
          "counter_add(&trigger->expired, chunk->packets);", "",
          TRIGGERS + "test_a_replay_that_never_fires_writes_nothing"),

    Fault("qps-in-step-paired", "decode/rdma",
          "if (!unpaired || !is_singled_out(inquiry, unpaired))", "if (!unpaired)",
          "tests/system/rdma/test_rdma.py::test_equal_psns_are_paired_by_port_or_not_at_all"),
    Fault("port-does-not-pair-qps", "decode/rdma",
          "label ^= label >> 20;", "",
          SEQUENCES + "test_the_port_pairs_qps_of_any_number_beside_a_rival"),
    Fault("resend-taken-for-a-copy", "decode/rdma",
          "back->prompts[PROMPT_NAK]++;", "",
          MIRRORS + "test_a_resend_after_a_nak_is_no_copy_though_other_hosts_copies_come_as_late"),
    Fault("mark-on-a-copy-lost", "decode/rdma",
          "return DUPLICATE_NEWLY_MARKED;", "return DUPLICATE;",
          MIRRORS + "test_a_mark_on_the_second_copy_counts"),
    Fault("capture-miss-blamed-on-fabric", "decode/rdma",
          "? UNCONFIRMED : CAPTURE_MISSED;", "? UNCONFIRMED : CERTAINLY_LOST;",
          POINTS + "test_what_a_capture_missed_is_not_the_fabrics"),
    Fault("loss-placed-past-the-next-point", "decode/rdma",
          "track->depth < packet->to->depth", "track->depth > packet->to->depth",
          POINTS + "test_losses_are_placed_along_a_path_of_several_points"),

    Fault("unshipped-file-not-counted", "fleet/ship",
          "file->sequence - known - adoption.files);", "1);",
          SHIP + "test_files_removed_while_it_was_down_are_counted_once"),
    Fault("grown-capture-not-shipped", "fleet/ship",
          "&& file->bytes > old->bytes;", "&& false;",
          SHIP + "test_captures_of_plain_names_are_shipped_and_may_grow"),
    Fault("kept-object-pruned", "fleet/ship",
          "if (key.last_ns >= pruner->before_ns)", "if (key.first_ns >= pruner->before_ns)",
          SHIP + "test_a_capture_is_kept_while_its_last_packet_is"),
    Fault("lossy-records-rule-out-captures", "fleet/fetch",
          "&& !file->sidecar.lost ", "",
          FETCH + "test_the_index_decides_where_records_are_lacking[lossy]"),
    Fault("capture-past-records-ruled-out", "fleet/fetch",
          "span.last_ns <= run->span.last_ns &&", "span.first_ns <= run->span.last_ns &&",
          FETCH + "test_the_index_decides_where_records_are_lacking[longer]"),
    Fault("network-narrowed-to-one-host", "fleet/flows",
          "| (uint8_t)~cube->mask.bytes[at + i]", "",
          "tests/unit/fleet/test_narrow.c::test_no_record_that_passes_lies_outside_the_boxes"),
    Fault("overlapping-outputs-added-up", "fleet/flows",
          "if (!minutes_add(&round->shared, shared->spans[i]))", "if (false)",
          FLEET_FLOWS + "test_outputs_that_overlap_count_each_packet_once"),
]
