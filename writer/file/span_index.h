/*
 * Adds the records that are on their way to a file to that file's index. For the writer's thread.
 */
#ifndef RCAP_WRITER_FILE_SPAN_INDEX_H
#define RCAP_WRITER_FILE_SPAN_INDEX_H

#include "base/net/link.h"
#include "format/index/builder.h"
#include "writer/span.h"

/* The span begins at `offset`, in decompressed bytes. */
void span_index(struct index_builder *builder, const struct span *span, uint64_t offset,
		enum encoding encoding, const struct link_table *links);

#endif
