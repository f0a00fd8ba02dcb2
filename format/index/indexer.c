#include "format/index/indexer.h"

#include <errno.h>

#include "format/compress/compress.h"
#include "format/index/builder.h"
#include "format/index/reader.h"

bool index_is_current(const struct reader *reader)
{
	struct index_reader index;

	index_reader_open(&index, &reader->input);
	while (!index.live && index_reader_next(&index))
		index_reader_body(&index, 0, index.layout.pages * INDEX_PAGE);
	index_reader_close(&index);
	return index.live || (!index.state && index.complete && index.version == INDEX_VERSION);
}

/* Samples the last bytes read, but not the frame end, which a growing zstd file overwrites. */
static int note_sample(struct index_builder *builder, const struct input *input,
		       const struct input_handle *file, struct error *err)
{
	uint64_t end = input->file_bytes - (input->decompressor ? FRAME_END_BYTES : 0);
	uint64_t bytes = MIN(end, CONTENT_SAMPLE_BYTES_MAX);
	struct content_sample sample;

	errno = 0;
	sample = content_sample_read(file, end - bytes, bytes);
	/* An empty sample would match any file. */
	if (!sample.bytes && errno)
		return fail(err, errno, NULL, "%s", input->name);
	index_builder_note_content_sample(builder, sample);
	return 0;
}

static enum read_result add_packets(struct index_builder *builder, struct reader *reader,
				    const struct input_handle *file, const atomic_bool *stop,
				    struct error *err)
{
	const struct input *input = &reader->input;
	uint64_t sampled = 0, described = 0;
	enum read_result result;
	struct batch batch;

	if (note_sample(builder, input, file, err))
		return READ_FAILED;
	while ((result = reader_read_one(reader, &batch, err)) == READ_MORE) {
		if (stop && atomic_load(stop))
			return fail(err, ECANCELED, NULL, "%s", input->name);
		if (reader->descriptions != described)
			index_builder_note_structure(builder);
		described = reader->descriptions;
		index_builder_note_entry(builder, input->entry);
		index_builder_add(builder, batch.packets, batch.linktype, reader_offset(reader));
		if (input->file_bytes != sampled && note_sample(builder, input, file, err))
			return READ_FAILED;
		sampled = input->file_bytes;
	}
	return result;
}

static int build(struct index_builder *builder, struct reader *reader,
		 const struct input_handle *file, const atomic_bool *stop, struct error *err)
{
	enum read_result result;
	struct stat status;

	if (file->ops->stat(file, NULL, &status))
		return fail(err, errno, NULL, "%s", reader->input.name);
	if (index_builder_start(builder, reader->input.name, file->fd, err))
		return -1;
	result = add_packets(builder, reader, file, stop, err);
	if (result == READ_FAILED && err->code)
		return -1;
	if (index_builder_finish(builder, &status,
				 result == READ_ENDED &&
					 reader->input.file_bytes == (uint64_t)status.st_size,
				 err)) {
		reader->input.torn = false; /* that is not what the error says now */
		return -1;
	}
	return result == READ_FAILED ? -1 : 0;
}

int index_capture(struct reader *reader, const atomic_bool *stop, struct error *err)
{
	struct index_builder *builder;
	struct input_handle file;
	int result;

	if (input_reopen(&reader->input, &file))
		return fail(err, errno, NULL, "%s", reader->input.name);
	builder = index_builder_new(err);
	result = builder ? build(builder, reader, &file, stop, err) : -1;
	input_handle_close(&file);
	index_builder_free(builder);
	return result;
}
