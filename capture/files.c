#include "capture/files.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "format/reader.h"

struct open_file {
	struct reader reader;
	struct batch batch; /* read and not yet merged */
	unsigned next;
	uint64_t bytes_reported;
};

struct file {
	const char *path;
	uint16_t link;
	uint64_t time_ns; /* of its next packet; 0 if that has to be read first */
	struct open_file *open;
};

struct file_source {
	struct source source;
	struct queue queue;
	struct link_table *links;
	atomic_bool stopping;
	bool nano, damaged;
	struct error damage; /* the first */
	struct counter read_bytes;
	uint64_t total_bytes;
	struct file **heap; /* the unfinished files, by time and then by their place in the list */
	unsigned heap_count, file_count;
	struct file files[];
};

static struct file_source *files_of(struct source *source)
{
	return CONTAINER_OF(source, struct file_source, source);
}

static bool file_before(const struct file *a, const struct file *b)
{
	return a->time_ns < b->time_ns || (a->time_ns == b->time_ns && a < b);
}

static void sift_down(struct file_source *files, unsigned at)
{
	struct file **heap = files->heap, *file = heap[at];

	for (unsigned child = 2 * at + 1; child < files->heap_count; child = 2 * at + 1) {
		child += child + 1 < files->heap_count && file_before(heap[child + 1], heap[child]);
		if (!file_before(heap[child], file))
			break;
		heap[at] = heap[child];
		at = child;
	}
	heap[at] = file;
}

static void file_close(struct file *file)
{
	if (file->open)
		reader_close(&file->open->reader);
	free(file->open);
	file->open = NULL;
}

static int file_open(struct file *file, struct link_table *links, struct error *err)
{
	file->open = calloc(1, sizeof(*file->open));
	if (!file->open)
		return fail(err, errno, NULL, "%s", file->path);
	if (!reader_open(&file->open->reader, file->path, links, err))
		return 0;
	if (err->code == EMFILE)
		err->remedy = "too many files overlap in time: raise the limit (ulimit -n)";
	return -1;
}

/* Reads from the first file, and retires it if that was its end. */
static enum read_result read_first(struct file_source *files, struct batch *batch)
{
	struct file *file = files->heap[0];
	enum read_result result = READ_FAILED;
	struct error err;

	if (file->open || !file_open(file, files->links, &err)) {
		struct open_file *open = file->open;

		result = reader_read(&open->reader, batch ? batch : &open->batch, &err);
		open->next = 0;
		counter_add(&files->read_bytes,
			    open->reader.input.file_bytes - open->bytes_reported);
		open->bytes_reported = open->reader.input.file_bytes;
	}
	if (result == READ_FAILED && !files->damaged) {
		files->damaged = true;
		files->damage = err;
	}
	if (result <= READ_ENDED) {
		file_close(file);
		files->heap[0] = files->heap[--files->heap_count];
		sift_down(files, 0);
	}
	return result;
}

static bool has_packet(const struct file *file)
{
	return file->open && file->open->next < file->open->batch.count;
}

/* Stops at a file that has to be read again, since that would end the loan of its packets. */
static void merge_packets(struct file_source *files, struct batch *batch)
{
	batch->linktype = files->heap[0]->open->batch.linktype;
	while (batch->count < BATCH_MAX && has_packet(files->heap[0])) {
		struct file *file = files->heap[0];
		struct open_file *open = file->open;

		if (open->batch.linktype != batch->linktype)
			break;
		batch->packets[batch->count++] = open->batch.packets[open->next++];
		if (!has_packet(file))
			break;
		file->time_ns = open->batch.packets[open->next].time_ns;
		sift_down(files, 0);
	}
}

static enum receive_result files_receive(struct queue *queue, struct batch *batch,
					 struct error *err)
{
	struct file_source *files = CONTAINER_OF(queue, struct file_source, queue);
	bool alone = files->heap_count == 1;
	enum read_result result;

	batch->count = 0;
	batch->horizon_ns = 0;
	if (!files->heap_count && files->damaged) {
		*err = files->damage;
		return RECEIVE_FAILED;
	}
	if (!files->heap_count || atomic_load(&files->stopping))
		return RECEIVE_ENDED;
	if (has_packet(files->heap[0])) {
		merge_packets(files, batch);
		return RECEIVE_MORE;
	}
	result = read_first(files, alone ? batch : NULL);
	if (result == READ_MORE && !alone) {
		files->heap[0]->time_ns = files->heap[0]->open->batch.packets[0].time_ns;
		sift_down(files, 0);
	}
	return result == READ_WAIT ? RECEIVE_IDLE : RECEIVE_MORE;
}

static void files_release(struct queue *queue)
{
	(void)queue;
}

static int files_arm(struct queue *queue)
{
	return CONTAINER_OF(queue, struct file_source, queue)->heap[0]->open->reader.input.fd;
}

static const struct queue_ops file_queue_ops = { files_receive, files_release, files_arm };

static int files_steer(struct source *source, const struct steering *steering, struct error *err)
{
	(void)source, (void)steering, (void)err;
	return 0;
}

static int files_service(struct source *source, struct error *err)
{
	(void)source, (void)err;
	return 0;
}

static void files_stop(struct source *source)
{
	atomic_store(&files_of(source)->stopping, true);
}

static void files_losses(struct source *source, struct losses *losses)
{
	(void)source;
	*losses = (struct losses){ 0 };
}

static void files_close(struct source *source)
{
	struct file_source *files = files_of(source);

	for (unsigned i = 0; i < files->file_count; i++)
		file_close(&files->files[i]);
	free(files->heap);
	free(files);
}

static const struct source_ops file_source_ops = {
	.steer = files_steer,
	.service = files_service,
	.stop = files_stop,
	.losses = files_losses,
	.close = files_close,
};

/* Learns what the file holds and when it begins. One that can be opened again is then closed. */
static int survey(struct file_source *files, struct file *file, bool *size_known, struct error *err)
{
	struct open_file *open;
	struct stat status;
	struct error later;

	if (file_open(file, files->links, err))
		return -1;
	open = file->open;
	file->link = open->reader.file_links[0].link;
	files->nano |= open->reader.nano;
	if (!open->reader.input.regular || fstat(open->reader.input.fd, &status)) {
		*size_known = false;
		return 0;
	}
	files->total_bytes += (uint64_t)status.st_size;
	if (files->file_count == 1 || !strcmp(file->path, "-"))
		return 0;
	if (reader_read(&open->reader, &open->batch, &later) == READ_MORE)
		file->time_ns = open->batch.packets[0].time_ns;
	file_close(file);
	return 0;
}

struct source *file_source_open(const char *const *paths, unsigned count, struct link_table *links,
				struct error *err)
{
	struct file_source *files = calloc(1, sizeof(*files) + count * sizeof(struct file));
	bool size_known = true;

	if (!files || !(files->heap = calloc(count, sizeof(struct file *)))) {
		fail(err, errno, NULL, "cannot allocate a source");
		free(files);
		return NULL;
	}
	files->source.ops = &file_source_ops;
	files->source.backend = "file";
	files->source.queues[0][0] = &files->queue;
	files->queue.ops = &file_queue_ops;
	files->links = links;
	files->heap_count = files->file_count = count;
	for (unsigned i = 0; i < count; i++) {
		files->files[i].path = paths[i];
		files->heap[i] = &files->files[i];
		if (survey(files, &files->files[i], &size_known, err)) {
			files_close(&files->source);
			return NULL;
		}
	}
	for (unsigned i = count / 2; i--;)
		sift_down(files, i);
	if (!size_known)
		files->total_bytes = 0;
	return &files->source;
}

uint16_t file_source_link(struct source *source, unsigned file)
{
	return files_of(source)->files[file].link;
}

bool file_source_is_nano(struct source *source)
{
	return files_of(source)->nano;
}

void file_source_progress(struct source *source, uint64_t *read_bytes, uint64_t *total_bytes)
{
	*read_bytes = counter_read(&files_of(source)->read_bytes);
	*total_bytes = files_of(source)->total_bytes;
}
