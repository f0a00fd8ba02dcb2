#include "capture/files.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "format/reader.h"

/* Past this many files open at once, the others are read frugally. */
enum { FAST_FILES_MAX = 64 };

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
	bool nano;
	unsigned damaged_count;
	struct error damage; /* the first */
	struct counter read_bytes;
	uint64_t total_bytes;
	struct file **heap; /* the unfinished files, by time and then by their place in the list */
	unsigned heap_count, file_count;
	unsigned open_count, fast_count_max;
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

static void file_close(struct file_source *files, struct file *file)
{
	if (!file->open)
		return;
	reader_close(&file->open->reader);
	free(file->open);
	file->open = NULL;
	files->open_count--;
}

static int file_open(struct file_source *files, struct file *file, enum input_manner manner,
		     struct error *err)
{
	file->open = calloc(1, sizeof(*file->open));
	if (!file->open)
		return fail(err, errno, NULL, "%s", file->path);
	files->open_count++;
	if (!reader_open(&file->open->reader, file->path, manner, files->links, err))
		return 0;
	if (err->code == EMFILE)
		err->remedy = "raise the limit on open files (ulimit -n)";
	return -1;
}

/* Reads from the first file, and retires it if that was its end. */
static enum read_result read_first(struct file_source *files, struct batch *batch)
{
	struct file *file = files->heap[0];
	enum read_result result = READ_FAILED;
	enum input_manner manner =
		files->open_count < files->fast_count_max ? INPUT_FAST : INPUT_FRUGAL;
	struct error err;

	if (file->open || !file_open(files, file, manner, &err)) {
		struct open_file *open = file->open;

		result = reader_read(&open->reader, batch ? batch : &open->batch, &err);
		open->next = 0;
		counter_add(&files->read_bytes,
			    open->reader.input.file_bytes - open->bytes_reported);
		open->bytes_reported = open->reader.input.file_bytes;
	}
	if (result == READ_FAILED && !files->damaged_count++)
		files->damage = err;
	if (result <= READ_ENDED) {
		file_close(files, file);
		files->heap[0] = files->heap[--files->heap_count];
		sift_down(files, 0);
	}
	return result;
}

static bool has_packet(const struct file *file)
{
	return file->open && file->open->next < file->open->batch.count;
}

static const struct link *next_link(const struct file_source *files, const struct open_file *open)
{
	return &files->links->links[open->batch.packets[open->next].link];
}

/* Stops at a file that has to be read again, since that would end the loan of its packets. */
static void merge_packets(struct file_source *files, struct batch *batch)
{
	const struct link *first = next_link(files, files->heap[0]->open);

	batch->linktype = first->linktype;
	while (batch->count < BATCH_MAX && has_packet(files->heap[0])) {
		struct file *file = files->heap[0];
		struct open_file *open = file->open;

		/* One filter program judges the batch, and the byte order can be part of it. */
		if (open->batch.linktype != first->linktype ||
		    next_link(files, open)->swapped != first->swapped)
			break;
		batch->packets[batch->count++] = open->batch.packets[open->next++];
		if (!has_packet(file))
			break;
		file->time_ns = open->batch.packets[open->next].time_ns;
		sift_down(files, 0);
	}
}

static enum receive_result report_damage(const struct file_source *files, struct error *err)
{
	const struct error *first = &files->damage;

	*err = *first;
	if (files->damaged_count > 1)
		fail(err, first->code, first->remedy,
		     "%u files could not be read to their end; the first was %s",
		     files->damaged_count, first->what);
	return RECEIVE_FAILED;
}

static enum receive_result files_receive(struct queue *queue, struct batch *batch,
					 struct error *err)
{
	struct file_source *files = CONTAINER_OF(queue, struct file_source, queue);
	bool alone = files->heap_count == 1;
	enum read_result result;

	batch->count = 0;
	batch->horizon_ns = 0;
	if (!files->heap_count && files->damaged_count)
		return report_damage(files, err);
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
		file_close(files, &files->files[i]);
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

static bool can_reopen(const char *path)
{
	struct stat status;

	return strcmp(path, "-") != 0 && !stat(path, &status) && S_ISREG(status.st_mode);
}

/* Learns what the file holds and when it begins. One that can be opened again is then closed. */
static int survey(struct file_source *files, struct file *file, bool *size_known, struct error *err)
{
	bool reopens = files->file_count > 1 && can_reopen(file->path);
	struct open_file *open;
	struct error later;

	if (file_open(files, file, reopens ? INPUT_FRUGAL : INPUT_FAST, err))
		return -1;
	open = file->open;
	file->link = open->reader.file_links[0].link;
	files->nano |= open->reader.nano;
	*size_known &= open->reader.input.regular;
	files->total_bytes += open->reader.input.size_bytes;
	if (!reopens)
		return 0;
	if (reader_read(&open->reader, &open->batch, &later) == READ_MORE)
		file->time_ns = open->batch.packets[0].time_ns;
	file_close(files, file);
	return 0;
}

/* Most descriptors are left for the outputs. */
static unsigned choose_fast_count(void)
{
	struct rlimit limit;

	return getrlimit(RLIMIT_NOFILE, &limit) ? 1
						: (unsigned)MIN(limit.rlim_cur / 4, FAST_FILES_MAX);
}

static int check_standard_input_once(const char *const *paths, unsigned count, struct error *err)
{
	unsigned uses = 0;

	for (unsigned i = 0; i < count; i++)
		uses += !strcmp(paths[i], "-");
	return uses > 1 ? fail(err, 0, "name - once", "standard input cannot be read twice") : 0;
}

struct source *file_source_open(const char *const *paths, unsigned count, struct link_table *links,
				struct error *err)
{
	struct file_source *files;
	bool size_known = true;

	if (check_standard_input_once(paths, count, err))
		return NULL;
	files = calloc(1, sizeof(*files) + count * sizeof(struct file));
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
	files->fast_count_max = choose_fast_count();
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
