#include "format/index/indexer.h"

#include <errno.h>
#include <unistd.h>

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

/* Notes the last bytes read, short of the frame end that a growing zstd file replaces. */
static int note_content_sample(struct index_builder *builder, const struct input *input, int fd,
			       struct error *err)
{
	uint64_t end = input->file_bytes - (input->decompressor ? FRAME_END_BYTES : 0);
	uint64_t bytes = MIN(end, CONTENT_SAMPLE_BYTES_MAX);
	struct content_sample content_sample;

	errno = 0;
	content_sample = content_sample_read(fd, end - bytes, bytes);
	/* An empty witness would vouch for any file. */
	if (!content_sample.bytes && errno)
		return fail(err, errno, NULL, "%s", input->name);
	index_builder_note_content_sample(builder, content_sample);
	return 0;
}

static enum read_result add_packets(struct index_builder *builder, struct reader *reader, int fd,
				    const atomic_bool *stop, struct error *err)
{
	const struct input *input = &reader->input;
	uint64_t sampled = 0, described = 0;
	enum read_result result;
	struct batch batch;

	if (note_content_sample(builder, input, fd, err))
		return READ_FAILED;
	while ((result = reader_read_one(reader, &batch, err)) == READ_MORE) {
		if (stop && atomic_load(stop))
			return fail(err, ECANCELED, NULL, "%s", input->name);
		if (reader->descriptions != described)
			index_builder_note_structure(builder);
		described = reader->descriptions;
		index_builder_note_entry(builder, input->entry);
		index_builder_add(builder, batch.packets, batch.linktype, reader_offset(reader));
		if (input->file_bytes != sampled && note_content_sample(builder, input, fd, err))
			return READ_FAILED;
		sampled = input->file_bytes;
	}
	return result;
}

static int build(struct index_builder *builder, struct reader *reader, int fd,
		 const atomic_bool *stop, struct error *err)
{
	enum read_result result;
	struct stat status;

	if (fstat(fd, &status))
		return fail(err, errno, NULL, "%s", reader->input.name);
	if (index_builder_start(builder, reader->input.name, fd, err))
		return -1;
	result = add_packets(builder, reader, fd, stop, err);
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
	int fd = input_reopen(&reader->input), result;
	struct index_builder *builder;

	if (fd < 0)
		return fail(err, errno, NULL, "%s", reader->input.name);
	builder = index_builder_new(err);
	result = builder ? build(builder, reader, fd, stop, err) : -1;
	close(fd);
	index_builder_free(builder);
	return result;
}
