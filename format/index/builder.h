/*
 * Writes the index of a capture while its packets go by, and can then be used for the next capture.
 * The caller owns the builder, and one thread at a time may use it.
 */
#ifndef RCAP_FORMAT_INDEX_BUILDER_H
#define RCAP_FORMAT_INDEX_BUILDER_H

#include "base/net/packet.h"
#include "format/index/index.h"

struct index_builder;

struct index_builder *index_builder_new(struct error *err);
/* Removes an index that was not finished. */
void index_builder_free(struct index_builder *builder);

/*
 * Replaces the capture's index with an empty one, which has the capture's permissions. After a
 * failure, now or later, the calls below do nothing until the next start.
 */
int index_builder_start(struct index_builder *builder, const char *capture, int capture_fd,
			struct error *err);

/* A section, an interface or the like precedes the next packet, so no search may skip that. */
void index_builder_note_structure(struct index_builder *builder);
/* Decompression can begin here. */
void index_builder_note_entry(struct index_builder *builder, struct entry_point entry);
/* A sample of the capture near the next packet. One must be given before the first packet. */
void index_builder_note_content_sample(struct index_builder *builder,
				       struct content_sample content_sample);
/* The packet's record ends at `end`, in decompressed bytes. */
void index_builder_add(struct index_builder *builder, const struct packet *packet,
		       uint32_t linktype, uint64_t end);

/* The most that the index can take, if it is finished after this many more packets and bytes. */
uint64_t index_builder_bytes_max(const struct index_builder *builder, uint64_t packets,
				 uint64_t bytes);

/* Seals it for the capture as `status` has it. Reports any failure since the start. */
int index_builder_finish(struct index_builder *builder, const struct stat *status, bool complete,
			 struct error *err);
/* Removes it. */
void index_builder_discard(struct index_builder *builder);

#endif
