#include "base/link.h"

#include <string.h>

static bool link_equal(const struct link *a, const struct link *b)
{
	return a->linktype == b->linktype && a->pcap_flags == b->pcap_flags &&
	       a->snaplen == b->snaplen && a->swapped == b->swapped && !strcmp(a->name, b->name);
}

int link_table_add(struct link_table *table, const struct link *link, struct error *err)
{
	unsigned count = table->count;

	for (unsigned i = 0; i < count; i++)
		if (link_equal(&table->links[i], link))
			return (int)i;
	if (count == LINKS_MAX)
		return fail(err, 0, NULL, "more than %d different interfaces", LINKS_MAX);
	table->links[count] = *link;
	table->count = count + 1;
	return (int)count;
}
