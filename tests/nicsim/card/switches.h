/* The ways in which the modelled card can differ from the usual one. docs/nicsim.md has each. */
#ifndef NICSIM_CARD_SWITCHES_H
#define NICSIM_CARD_SWITCHES_H

#include <stdbool.h>
#include <stdint.h>

enum switch_id {
	/* Hosts and cards. */
	SW_INFINIBAND,
	SW_VF,
	SW_NO_PHYSFN,
	SW_SF,
	SW_TRUSTED,
	SW_SECOND_PORT,
	SW_LAG,
	SW_STABLE_NAMES,
	SW_ROCE_OFF,
	SW_NO_STRIDING,
	SW_NO_RAW_QP,
	SW_NO_DONT_TRAP,
	SW_NO_SNIFFER,
	SW_NO_COUNTERS,
	SW_NO_COUNTED_COPIES,
	SW_NO_FREE_RUNNING,
	SW_TABLE_ENTRIES,
	SW_FLOW_GROUPS,
	SW_NO_PROTOCOL_MASKS,
	SW_CHANNELS,
	SW_NO_OUT_OF_BUFFER,
	SW_SLOT_GENERATION,
	SW_SLOT_LANES,
	SW_TX_PAUSE,
	/* Time. */
	SW_NO_CLOCK_REGISTER,
	SW_CLOCK_KHZ,
	SW_CLOCK_OFFSET_MS,
	SW_TAI,
	SW_DRIFT_PPM,
	SW_STAMP_GAP_NS,
	/* Broken assumptions. */
	SW_PARSED_TAGS,
	SW_FRAGMENTS_MATCH_PORTS,
	SW_FRAGMENTS_MISS_PROTOCOL,
	SW_EXTENSIONS_HIDE_PORTS,
	SW_DONT_TRAP_TRAPS,
	SW_OVERLAP_DUPLICATES,
	SW_LAST_GROUP_WINS,
	SW_RULES_SEE_SENT,
	SW_RULES_SEE_ROCE,
	SW_SNIFFER_MISSES_SENT,
	SW_SNIFFER_MISSES_ROCE,
	SW_SNIFFER_DUPLICATES,
	SW_ASYMMETRIC_RSS,
	SW_STRIPS_TAG,
	SW_KEEPS_FCS,
	SW_CORRUPTS_BYTES,
	SW_LOSES_EVERY,
	SW_COUNTERS_STUCK,
	SW_OUT_OF_BUFFER_STUCK,
	SW_DROP_COUNT_WRAPS,
	SW_NO_DROP_COUNT,
	SW_WRONG_WQE_COUNTER,
	SW_WRONG_WQE_ID,
	SW_NO_FILLERS,
	SW_REAL_TIME_STAMPS,
	SW_ARMING_IGNORED,
	SWITCHES
};

/* A switch that may be set at one stage may be set at every earlier one. */
enum stage { STAGE_START, STAGE_UNPLUGGED, STAGE_RUNNING };

void switches_init(int64_t switches[SWITCHES]);

/* Whether the interface is a virtual function or a sub-function. */
static inline bool switches_say_virtual(const int64_t switches[SWITCHES])
{
	return switches[SW_VF] || switches[SW_SF];
}

/* Takes NAME, which means NAME=1, or NAME=NUMBER. Returns an error text or NULL. */
const char *switches_set(int64_t switches[SWITCHES], const char *setting, enum stage stage);

#endif
