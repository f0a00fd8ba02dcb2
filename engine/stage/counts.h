/* What the stages count. The summary, the JSON, the status and the metrics all read this table. */
#ifndef RCAP_ENGINE_STAGE_COUNTS_H
#define RCAP_ENGINE_STAGE_COUNTS_H

#include <stdbool.h>

enum stage_count {
	COUNT_DECAPSULATED,
	COUNT_REASSEMBLED,
	COUNT_UNASSEMBLED,
	COUNT_REASSEMBLY_FULL,
	COUNT_TUNNEL_MALFORMED,
	COUNT_TUNNEL_TOO_DEEP,
	COUNT_TUNNEL_UNFIT,
	COUNT_DUPLICATES,
	COUNT_DEDUP_FULL,
	STAGE_COUNTS,
};

struct stage_count_name {
	const char *key;  /* in the JSON and the status. The metric is rcap_KEY_packets_total */
	const char *text; /* follows "1 packet" or "2 packets" */
	bool is_warning;  /* even a replay, which has no summary, tells of it */
};

extern const struct stage_count_name stage_count_names[STAGE_COUNTS];

#endif
