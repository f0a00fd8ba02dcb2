#include "engine/stage/counts.h"

const struct stage_count_name stage_count_names[STAGE_COUNTS] = {
	[COUNT_DECAPSULATED] = { "decapsulated", "taken out of a tunnel", false },
	[COUNT_REASSEMBLED] = { "reassembled", "joined to the first fragment of a tunnel's packet",
				false },
	[COUNT_UNASSEMBLED] = { "unassembled",
				"passed on unchanged: a fragment was missing or overlapped", true },
	[COUNT_REASSEMBLY_FULL] = { "reassembly_full",
				    "passed on unchanged: no room to wait for more fragments",
				    true },
	[COUNT_TUNNEL_MALFORMED] = { "tunnel_malformed",
				     "left in a tunnel that is malformed or cut short", true },
	[COUNT_TUNNEL_TOO_DEEP] = { "tunnel_too_deep", "left in more than four tunnels", true },
	[COUNT_TUNNEL_UNFIT] = { "tunnel_unfit",
				 "left in a tunnel: the link type cannot hold what is inside",
				 true },
	[COUNT_DUPLICATES] = { "duplicates", "removed by dedup", false },
	[COUNT_DEDUP_FULL] = { "dedup_full",
			       "kept though dedup's table was full, so copies may remain", true },
};
