#include "base/net/link.h"

#include <string.h>

#include "base/bytes.h"
#include "base/macros.h"

/* The struct is copied as 64-bit words, each of them atomic, so that no lock is needed. */
void link_set_losses(struct link *link, const struct link_losses *losses)
{
	for (size_t i = 0; i < ARRAY_SIZE(link->losses); i++)
		counter_set(&link->losses[i], load64((const char *)losses + i * sizeof(uint64_t)));
}

struct link_losses link_get_losses(const struct link *link)
{
	uint64_t words[ARRAY_SIZE(link->losses)];
	struct link_losses losses;

	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		words[i] = counter_read(&link->losses[i]);
	memcpy(&losses, words, sizeof(losses));
	return losses;
}

bool link_is_like(const struct link *a, const struct link *b)
{
	return a->linktype == b->linktype && a->pcap_flags == b->pcap_flags &&
	       a->snaplen == b->snaplen && a->swapped == b->swapped && !strcmp(a->name, b->name);
}

int link_table_add(struct link_table *table, const struct link *link, struct error *err)
{
	unsigned count = table->count;

	for (unsigned i = 0; i < count; i++)
		if (link_is_like(&table->links[i], link) && table->links[i].twin == link->twin &&
		    table->links[i].recording == link->recording)
			return (int)i;
	if (count == LINKS_MAX)
		return fail(err, 0, NULL, "more than %d different interfaces", LINKS_MAX);
	table->links[count] = *link;
	table->count = count + 1; /* atomic, and last: it publishes the entry */
	return (int)count;
}

unsigned link_table_first_alike(const struct link_table *table, unsigned index)
{
	const struct link *link = &table->links[index], *first = table->links;

	while (first->linktype != link->linktype || first->swapped != link->swapped)
		first++;
	return (unsigned)(first - table->links);
}
