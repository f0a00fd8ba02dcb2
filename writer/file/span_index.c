#include "writer/file/span_index.h"

/* Another core wrote the records, and each one's offset is known only from the one before. */
enum { PREFETCH_RECORDS = 8 };

void span_index(struct index_builder *builder, const struct span *span, uint64_t offset,
		enum encoding encoding, const struct link_table *links)
{
	if (!span->packets && encoding_is_pcapng(encoding))
		index_builder_note_structure(builder);
	for (size_t at = 0; span->packets && at < span->bytes;) {
		struct packet packet = record_packet(encoding, span->data + at);
		size_t size = record_size(encoding, span->data + at);
		size_t ahead = at + PREFETCH_RECORDS * size; /* right when sizes come in runs */

		if (ahead + CACHE_LINE < span->bytes) {
			__builtin_prefetch(span->data + ahead);
			__builtin_prefetch(span->data + ahead + CACHE_LINE);
		}
		at += size;
		if (at + CACHE_LINE < span->bytes) {
			__builtin_prefetch(span->data + at);
			__builtin_prefetch(span->data + at + CACHE_LINE);
		}
		index_builder_add(builder, &packet, links->links[packet.link].linktype,
				  offset + at);
	}
}
