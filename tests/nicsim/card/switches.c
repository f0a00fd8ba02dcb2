#include "tests/nicsim/card/switches.h"

#include <stdbool.h>
#include <string.h>

#include "tests/nicsim/support.h"

enum { YEAR_S = 365 * 86400 };

static const struct known {
	const char *name;
	enum stage last_stage;
	int64_t least, most, usual;
} known[SWITCHES] = {
	[SW_INFINIBAND] = { "infiniband", STAGE_UNPLUGGED, 0, 1, 0 },
	[SW_VF] = { "vf", STAGE_START, 0, 1, 0 },
	[SW_NO_PHYSFN] = { "no-physfn", STAGE_START, 0, 1, 0 },
	[SW_SF] = { "sf", STAGE_START, 0, 1, 0 },
	[SW_CHANNELS] = { "channels", STAGE_RUNNING, 1, 64, 2 },
	[SW_NO_OUT_OF_BUFFER] = { "no-out-of-buffer", STAGE_UNPLUGGED, 0, 1, 0 },
	[SW_SLOT_GENERATION] = { "slot-generation", STAGE_START, 1, 5, 3 },
	[SW_SLOT_LANES] = { "slot-lanes", STAGE_START, 1, 16, 16 },
	[SW_TX_PAUSE] = { "tx-pause", STAGE_RUNNING, 0, 1, 1 },
	[SW_PFC] = { "pfc", STAGE_RUNNING, 0, UINT8_MAX, 0 },
	[SW_RX_PAUSED_US] = { "rx-paused-us", STAGE_RUNNING, 0, INT64_MAX, 0 },
	[SW_TX_PAUSED_US] = { "tx-paused-us", STAGE_RUNNING, 0, INT64_MAX, 0 },
	[SW_SECOND_PORT] = { "second-port", STAGE_START, 0, 1, 0 },
	[SW_LAG] = { "lag", STAGE_UNPLUGGED, 0, 1, 0 },
	[SW_SWITCHDEV] = { "switchdev", STAGE_UNPLUGGED, 0, 1, 0 },
	[SW_VFS] = { "vfs", STAGE_UNPLUGGED, 0, 1024, 8 },
	[SW_BLUEFIELD] = { "bluefield", STAGE_UNPLUGGED, 0, 1, 0 },
	[SW_NO_VPORT_QUERY] = { "no-vport-query", STAGE_RUNNING, 0, 1, 0 },
	[SW_STABLE_NAMES] = { "stable-names", STAGE_UNPLUGGED, 0, 1, 0 },
	[SW_ROCE_OFF] = { "roce-off", STAGE_UNPLUGGED, 0, 1, 0 },
	[SW_TABLE_ENTRIES] = { "table-entries", STAGE_RUNNING, 0, 65536, 65536 },
	[SW_FLOW_GROUPS] = { "flow-groups", STAGE_RUNNING, 0, 65536, 65536 },
	[SW_NO_PROTOCOL_MASKS] = { "no-protocol-masks", STAGE_RUNNING, 0, 1, 0 },
	[SW_TUNNEL_OFFLOADS] = { "tunnel-offloads", STAGE_RUNNING, 0, 7, 7 },
	[SW_HOST_VXLAN_PORT] = { "host-vxlan-port", STAGE_RUNNING, 0, UINT16_MAX, 0 },
	[SW_CLOCK_KHZ] = { "clock-khz", STAGE_START, 78125, 1000000, 156250 },
	[SW_CLOCK_OFFSET_MS] = { "clock-offset-ms", STAGE_RUNNING, YEAR_S * -1000LL,
				 YEAR_S * 1000LL, 0 },
	[SW_DRIFT_PPM] = { "drift-ppm", STAGE_RUNNING, -500000, 500000, 0 },
	[SW_STAMP_GAP_NS] = { "stamp-gap-ns", STAGE_RUNNING, 0, 500, 0 },
	[SW_PARSED_TAGS] = { "parsed-tags", STAGE_RUNNING, 0, 2, 2 },
	[SW_LOSES_EVERY] = { "loses-every", STAGE_RUNNING, 0, INT32_MAX, 0 },
	[SW_TRUSTED] = { "trusted", STAGE_RUNNING, 0, 1, 0 },
	[SW_NO_STRIDING] = { "no-striding", STAGE_RUNNING, 0, 1, 0 },
	[SW_LOG_STRIDE_MIN] = { "log-stride-min", STAGE_RUNNING, 6, 13, 6 },
	[SW_NO_END_PADDING] = { "no-end-padding", STAGE_RUNNING, 0, 1, 0 },
	[SW_NO_CQE_COMPRESSION] = { "no-cqe-compression", STAGE_RUNNING, 0, 1, 0 },
	[SW_NO_STRIDE_INDEX] = { "no-stride-index", STAGE_RUNNING, 0, 1, 0 },
	[SW_NO_RAW_QP] = { "no-raw-qp", STAGE_RUNNING, 0, 1, 0 },
	[SW_NO_DONT_TRAP] = { "no-dont-trap", STAGE_RUNNING, 0, 1, 0 },
	[SW_NO_SNIFFER] = { "no-sniffer", STAGE_RUNNING, 0, 1, 0 },
	[SW_NO_COUNTERS] = { "no-counters", STAGE_RUNNING, 0, 1, 0 },
	[SW_NO_COUNTED_COPIES] = { "no-counted-copies", STAGE_RUNNING, 0, 1, 0 },
	[SW_NO_FREE_RUNNING] = { "no-free-running", STAGE_RUNNING, 0, 1, 0 },
	[SW_NO_CLOCK_REGISTER] = { "no-clock-register", STAGE_RUNNING, 0, 1, 0 },
	[SW_NO_PHC] = { "no-phc", STAGE_RUNNING, 0, 1, 0 },
	[SW_NO_PTP_EXTENDED] = { "no-ptp-extended", STAGE_RUNNING, 0, 1, 0 },
	[SW_STAMPS_ONLY_PTP] = { "stamps-only-ptp", STAGE_RUNNING, 0, 1, 0 },
	[SW_TAI] = { "tai", STAGE_RUNNING, 0, 1, 0 },
	[SW_FRAGMENTS_MATCH_PORTS] = { "fragments-match-ports", STAGE_RUNNING, 0, 1, 0 },
	[SW_FRAGMENTS_MISS_PROTOCOL] = { "fragments-miss-protocol", STAGE_RUNNING, 0, 1, 0 },
	[SW_EXTENSIONS_HIDE_PORTS] = { "extensions-hide-ports", STAGE_RUNNING, 0, 1, 0 },
	[SW_DONT_TRAP_TRAPS] = { "dont-trap-traps", STAGE_RUNNING, 0, 1, 0 },
	[SW_OVERLAP_DUPLICATES] = { "overlap-duplicates", STAGE_RUNNING, 0, 1, 0 },
	[SW_LAST_GROUP_WINS] = { "last-group-wins", STAGE_RUNNING, 0, 1, 0 },
	[SW_RULES_SEE_SENT] = { "rules-see-sent", STAGE_RUNNING, 0, 1, 0 },
	[SW_RULES_SEE_ROCE] = { "rules-see-roce", STAGE_RUNNING, 0, 1, 0 },
	[SW_SNIFFER_MISSES_SENT] = { "sniffer-misses-sent", STAGE_RUNNING, 0, 1, 0 },
	[SW_SNIFFER_MISSES_ROCE] = { "sniffer-misses-roce", STAGE_RUNNING, 0, 1, 0 },
	[SW_SNIFFER_DUPLICATES] = { "sniffer-duplicates", STAGE_RUNNING, 0, 1, 0 },
	[SW_ASYMMETRIC_RSS] = { "asymmetric-rss", STAGE_RUNNING, 0, 1, 0 },
	[SW_RSS_IGNORES_PORTS] = { "rss-ignores-ports", STAGE_RUNNING, 0, 1, 0 },
	[SW_STRIPS_TAG] = { "strips-tag", STAGE_RUNNING, 0, 1, 0 },
	[SW_KEEPS_FCS] = { "keeps-fcs", STAGE_RUNNING, 0, 1, 0 },
	[SW_CORRUPTS_BYTES] = { "corrupts-bytes", STAGE_RUNNING, 0, 1, 0 },
	[SW_COUNTERS_STUCK] = { "counters-stuck", STAGE_RUNNING, 0, 1, 0 },
	[SW_OUT_OF_BUFFER_STUCK] = { "out-of-buffer-stuck", STAGE_RUNNING, 0, 1, 0 },
	[SW_DROP_COUNT_WRAPS] = { "drop-count-wraps", STAGE_RUNNING, 0, 1, 0 },
	[SW_NO_DROP_COUNT] = { "no-drop-count", STAGE_RUNNING, 0, 1, 0 },
	[SW_WRONG_WQE_COUNTER] = { "wrong-wqe-counter", STAGE_RUNNING, 0, 1, 0 },
	[SW_WRONG_WQE_ID] = { "wrong-wqe-id", STAGE_RUNNING, 0, 1, 0 },
	[SW_NO_FILLERS] = { "no-fillers", STAGE_RUNNING, 0, 1, 0 },
	[SW_PADS_LENGTH] = { "pads-length", STAGE_RUNNING, 0, 1, 0 },
	[SW_RELAXED_DATA_LAGS] = { "relaxed-data-lags", STAGE_RUNNING, 0, 1, 0 },
	[SW_SMALL_STRIDES_CORRUPT] = { "small-strides-corrupt", STAGE_RUNNING, 0, 1, 0 },
	[SW_WRONG_BLOCK_LENGTHS] = { "wrong-block-lengths", STAGE_RUNNING, 0, 1, 0 },
	[SW_REAL_TIME_STAMPS] = { "real-time-stamps", STAGE_RUNNING, 0, 1, 0 },
	[SW_UPLINK_RULES_MISS] = { "uplink-rules-miss", STAGE_RUNNING, 0, 1, 0 },
	[SW_PHC_OFFSET_MS] = { "phc-offset-ms", STAGE_RUNNING, -1000000, 1000000, 0 },
	[SW_ARMING_IGNORED] = { "arming-ignored", STAGE_RUNNING, 0, 1, 0 },
};

void switches_init(int64_t switches[SWITCHES])
{
	for (int i = 0; i < SWITCHES; i++)
		switches[i] = known[i].usual;
}

static bool value_parse(const char *text, const struct known *which, int64_t *value)
{
	bool is_negative = *text == '-';
	uint64_t size;

	if (!number_parse(text + is_negative, &size) || size > INT64_MAX)
		return false;
	*value = is_negative ? -(int64_t)size : (int64_t)size;
	return *value >= which->least && *value <= which->most;
}

const char *switches_set(int64_t switches[SWITCHES], const char *setting, enum stage stage)
{
	size_t length = strcspn(setting, "=");
	int64_t value = 1;

	for (const struct known *which = known; which < known + SWITCHES; which++) {
		if (strncmp(which->name, setting, length) != 0 || which->name[length])
			continue;
		if (!setting[length] && which->most != 1)
			return "this switch needs =NUMBER";
		if (setting[length] && !value_parse(setting + length + 1, which, &value))
			return "the value is not a whole number within this switch's range";
		if (stage > which->last_stage)
			return which->last_stage == STAGE_START
				       ? "this switch can be set only at the start"
				       : "this switch can be set only at the start or while "
					 "unplugged";
		switches[which - known] = value;
		return NULL;
	}
	return "no such switch";
}
