#include "capture/file/refusals.h"

#include <stdio.h>

uint64_t refusals_kind(struct refusals *refusals, const struct link_table *links, unsigned link)
{
	for (; refusals->link_count <= link; refusals->link_count++) {
		unsigned next = refusals->link_count, alike = link_table_first_alike(links, next);

		refusals->kinds[next] =
			alike < next ? refusals->kinds[alike]
				     : (uint8_t)MIN(refusals->kind_count, LINK_KINDS - 1);
		refusals->kind_count += alike == next;
	}
	return UINT64_C(1) << refusals->kinds[link];
}

void refusals_add(struct refusals *refusals, const struct link_table *links, unsigned link,
		  bool only_undirected, const char *reason)
{
	uint64_t kind = refusals_kind(refusals, links, link);

	if (!(kind & (refusals->refused | refusals->refused_if_undirected)))
		snprintf(refusals->reasons[refusals->kinds[link]], REASON_MAX, "%s", reason);
	*(only_undirected ? &refusals->refused_if_undirected : &refusals->refused) |= kind;
}

void refusals_report(const struct refusals *refusals, struct inventory *inventory)
{
	for (unsigned i = 0; i < inventory->file_count; i++) {
		const struct file *file = &inventory->files[i];
		uint64_t kinds = refusals->refused;
		struct error why;

		if (file->has_undirected)
			kinds |= refusals->refused_if_undirected;
		if (!(kinds &= file->link_kinds))
			continue;
		fail(&why, 0, NULL, "%s has packets that the filter cannot judge: %s", file->path,
		     refusals->reasons[__builtin_ctzll(kinds)]);
		unread_add(&inventory->unread, &why);
	}
}
