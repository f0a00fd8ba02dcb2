/* How the table flow_ends spells an address and a Community ID. Any thread may call. */
#ifndef RCAP_FLEET_CLICKHOUSE_FLOW_END_H
#define RCAP_FLEET_CLICKHOUSE_FLOW_END_H

#include "base/flow/community_id.h"

enum { STORED_ADDRESS_BYTES = 16 };

/* IPv4 is mapped into IPv6, as ClickHouse's functions expect. ip_version tells it from the real
 * thing. */
static inline void address_to_stored(uint8_t *stored, const uint8_t *address, unsigned ip_version)
{
	static const uint8_t mapped[12] = { [10] = 0xff, 0xff };

	if (ip_version == 4)
		memcpy(mempcpy(stored, mapped, sizeof(mapped)), address, 4);
	else
		memcpy(stored, address, STORED_ADDRESS_BYTES);
}

/* Into zeroes. */
static inline void address_from_stored(uint8_t *address, const uint8_t *stored, unsigned ip_version)
{
	if (ip_version == 4)
		memcpy(address, stored + 12, 4);
	else
		memcpy(address, stored, STORED_ADDRESS_BYTES);
}

/* Eight characters of the hash find a flow as well as all, in a column a quarter of the size. */
static inline uint64_t community_id_start(const char text[COMMUNITY_ID_LENGTH + 1])
{
	return le64toh(load64(text + strlen("1:")));
}

#endif
