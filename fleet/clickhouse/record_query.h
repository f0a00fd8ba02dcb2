/* A search of flow records, and what it finds. Plain data. */
#ifndef RCAP_FLEET_CLICKHOUSE_RECORD_QUERY_H
#define RCAP_FLEET_CLICKHOUSE_RECORD_QUERY_H

#include "base/flow/ids.h"
#include "fleet/clickhouse/rows.h"

enum { FLOW_BOXES_MAX = 256 };

/* Both ends of a range are included. Addresses are as in a flow_tuple. */
struct flow_box_end {
	bool has_addresses, has_ports;
	uint8_t first_address[16], last_address[16];
	uint16_t first_port, last_port;
};

/*
 * A record is in a box if, one way round or the other, its ends are in these. Zeroes hold every
 * record. The search is quick if each box has addresses at ends[0], and they need an ip_version.
 */
struct flow_box {
	uint8_t ip_version; /* 0 for any */
	bool only_not_ip, only_lacks_ports;
	bool has_ethertypes;
	uint16_t first_ethertype, last_ethertype;
	bool has_protocols;
	uint8_t first_protocol, last_protocol;
	struct flow_box_end ends[2];
};

/*
 * What the server adds up. A sum is a record with the least first_ns, the greatest last_ns, all
 * the flags, and directions as they were stored. Its tuple has only what is named here. One key
 * may come in several sums. Sums never mix recorders, and all but the last mix files.
 */
enum record_sum {
	SUM_NOTHING,
	SUM_BY_TUPLE,
	SUM_BY_PAIR, /* ip_version and both addresses */
	SUM_BY_PORT, /* ip_version, protocol, and the port of FLOW_DST */
	/* ip_version and the address of FLOW_SRC. Each IP record counts again, with is_reversed. */
	SUM_BY_HOST,
	SUM_BY_FILE_MINUTE, /* no tuple: it tells when a file has records that match */
};

struct found_record {
	const struct shipped_file *file; /* for a sum that mixes files, one of its recorder's */
	struct flow_record record;
	bool is_reversed;
};

struct record_query {
	/* Flow files from clickhouse_files(). Only their records are found. */
	const struct shipped_file *const *files;
	size_t file_count;
	/* A record's first_ns lies in one of these, which are in order; or with none, anywhere. */
	const struct time_span *spans;
	size_t span_count;
	/* It is in one of these, if there are any. */
	const struct flow_box *boxes;
	size_t box_count;
	/* If there are any, it has one of these, or very rarely another: flow_ids_find() tells. */
	const struct flow_ids *ids;
	enum record_sum sum;

	/*
	 * Gets each once, in no order. It must not use `db`. Returns 0, 1 to end the search, or -1.
	 */
	int (*visit)(void *context, const struct found_record *found, struct error *err);
	void *context;
};

#endif
