#include "format/index/pieces.h"

#include "format/index/keys.h"

static uint64_t hash_of(const struct headers *fragment)
{
	bool is_ipv4 = fragment->ip_version == 4;
	uint64_t hash = (uint64_t)(is_ipv4 ? fragment->protocol : 0) << 32 | fragment->fragment_id;

	/* The destination follows the source. */
	for (unsigned at = 0; at < (is_ipv4 ? 8 : 32); at += sizeof(hash))
		hash = key_hash(KEY_IPV4, hash) ^ load64(fragment->source + at);
	for (unsigned i = 0; i < fragment->tag_count; i++)
		hash = key_hash(KEY_VLAN, hash) ^ fragment->vlans[i];
	return hash;
}

bool pieces_add(struct pieces *pieces, const struct headers *fragment, bool is_tunnel)
{
	struct pieces_datagram *it = pieces->datagrams, *end = it + pieces->count;
	uint64_t hash = hash_of(fragment);
	bool is_first = !fragment->fragment_offset;

	while (it < end && it->hash != hash)
		it++;
	if (it == end) {
		if (!is_first || pieces->count == PIECES_DATAGRAMS_MAX)
			return is_first;
		pieces->datagrams[pieces->count++] = (struct pieces_datagram){ .hash = hash };
	}
	pieces->open -= it->is_open;
	it->is_open = fragment->more_fragments && (is_first ? is_tunnel : it->is_open);
	pieces->open += it->is_open;
	return true;
}
