/*
 * The files that are not finished are in a min-heap, ordered by the time of their next packet. A
 * file is opened when it first comes to the top, and its index is searched then. The merge takes
 * packets from the top file's batch without copying them. When only one file is left, its batches
 * go straight to the worker.
 *
 * If the files are of several outputs, merged packets pass through the queue in copies.c.
 */
#include "capture/file/files.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "capture/file/copies.h"
#include "capture/file/extracts.h"
#include "capture/file/refusals.h"

/* Past this many files open at once, the others are read frugally. */
enum { FAST_FILES_MAX = 64 };

/* Past this many, files whose index is of no use are scanned without a word. */
enum { INDEX_NOTICES_MAX = 10 };

/* A search that ends early decompresses this much more to reach checksums, and no more. */
#define VERIFY_FILE_BYTES (16 * MIB)
#define VERIFY_ALL_BYTES (256 * MIB)

/* Merged, and on their way into the queue of copies. */
struct merged {
	struct batch batch;
	unsigned outputs[BATCH_MAX];
	unsigned next;
};

struct file_source {
	struct source source;
	struct queue queue;
	struct inventory inventory;
	struct index_query query;
	atomic_bool stopping;
	atomic_bool cuts_unasked; /* stamps go out in microseconds because of the first files */
	struct counter read_bytes;
	struct file **heap; /* the unfinished files, by time and then by their order in the list */
	unsigned heap_count, fast_count_max;
	unsigned index_notices;
	bool told_of_missing_index, told_of_outdated_index, told_of_copies;
	bool started, concluded;
	struct extracts extracts;
	struct refusals refusals;
	struct copies *copies; /* NULL unless the files are of several outputs */
	struct merged merged;
	struct drops *drops; /* by file, or NULL */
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

static void tell_of_scan(struct file_source *files, const struct file *file, enum index_state state)
{
	if (state == INDEX_MISSING && file->listed && file->time_ns)
		NOTIFY_ONCE(
			&files->inventory, files->told_of_missing_index,
			"scanning %s and any other file that has no index; rcap index makes them",
			file->path);
	else if (state != INDEX_MISSING && files->index_notices++ < INDEX_NOTICES_MAX)
		notify(files->inventory.unread.notifier,
		       "scanning %s: its index %s; rcap index makes a new one%s", file->path,
		       index_state_text(state),
		       files->index_notices < INDEX_NOTICES_MAX ? "" : " (no more will be named)");
}

static void search_index(struct file_source *files, struct file *file)
{
	struct open_file *open = file->open;
	enum index_state state;

	open->searched = true;
	if (!open->reader.input.regular || !strcmp(file->path, "-") ||
	    !index_query_narrows(&files->query))
		return;
	files->query.wants_tail = open->reader.is_pcapng && files->inventory.annotations;
	state = excerpt_narrow(&open->excerpt, &open->reader.input, &files->query);
	if (state)
		tell_of_scan(files, file, state);
	if (open->excerpt.outdated)
		NOTIFY_ONCE(&files->inventory, files->told_of_outdated_index,
			    "%s and perhaps others have an index from before rcap %s reads more; "
			    "rcap index makes new ones",
			    file->path,
			    files->query.opens_tunnels ? "looked into tunnels, so this search"
						       : "followed fragments, so a search by port");
}

static void tell_of_finer_stamps(struct file_source *files, const struct file *file)
{
	if (!file->open->reader.nano || !atomic_load(&files->cuts_unasked))
		return;
	atomic_store(&files->cuts_unasked, false);
	notify(files->inventory.unread.notifier,
	       "warning: %s: a later interface has finer stamps, which are cut to microseconds; "
	       "--nano keeps them",
	       file->path);
}

/* Notes what kind of link the file had within the window, for refusals_report(). */
static void note_link_kind(struct file_source *files, struct file *file, const struct batch *batch)
{
	for (unsigned i = 0; i < batch->count; i++) {
		const struct packet *packet = &batch->packets[i];

		if (window_meets(files->query.window, packet->time_ns, packet->time_ns)) {
			file->link_kinds |= refusals_kind(&files->refusals, files->inventory.links,
							  packet->link);
			file->has_undirected = file->open->reader.has_undirected;
			break;
		}
	}
}

/* Reads the file's next packets into `batch`, or with NULL into the file's own batch. */
static enum read_result read_file(struct file_source *files, struct file *file, struct batch *batch,
				  struct error *err)
{
	bool fast = files->inventory.open_count < files->fast_count_max;
	enum read_result result;
	struct remote_files *remote = files->inventory.choice.remote;
	struct open_file *open;

	if (!file->open && remote)
		remote->will_open(remote, &files->query);
	if (!file->open &&
	    file_open(&files->inventory, file, fast ? INPUT_FAST : INPUT_FRUGAL, false, err))
		return READ_FAILED;
	open = file->open;
	file_save_memory(&files->inventory, file);
	if (!open->searched)
		search_index(files, file);
	open->next = open->batch.count = 0;
	batch = batch ?: &open->batch;
	result = excerpt_read(&open->excerpt, &open->reader, batch, err);
	if ((result == READ_ENDED && input_verify(&open->reader.input, UINT64_MAX, err)) ||
	    (result == READ_MORE && file_count_memory(&files->inventory, file, err))) {
		batch->count = 0;
		result = READ_FAILED;
	}
	note_link_kind(files, file, batch);
	extracts_follow(&files->extracts, &files->inventory, &open->reader);
	tell_of_finer_stamps(files, file);
	if (result == READ_ENDED && open->excerpt.narrowed) /* what was skipped is progress too */
		open->reader.input.file_bytes = open->reader.input.size_bytes;
	counter_add(&files->read_bytes, open->reader.input.file_bytes - open->bytes_reported);
	open->bytes_reported = open->reader.input.file_bytes;
	return result;
}

/* Reads from the first file, and retires it if that was its end. */
static enum read_result read_first(struct file_source *files, struct batch *batch)
{
	struct file *file = files->heap[0];
	struct error err;
	enum read_result result = read_file(files, file, batch, &err);

	if (result == READ_FAILED)
		file_failed(&files->inventory, file, &err);
	if (result <= READ_ENDED) {
		file_close(&files->inventory, file);
		files->heap[0] = files->heap[--files->heap_count];
		sift_down(files, 0);
	}
	return result;
}

/*
 * Moves the top file to where its next packet belongs. Its key is the latest stamp so far, so a
 * packet that is older than one before it in its file follows that one at once. Counting the
 * packets that the index skipped keeps the order the same with an index as without.
 */
static void reorder_first(struct file_source *files)
{
	struct file *file = files->heap[0];
	const struct open_file *open = file->open;

	file->time_ns = MAX(MAX(file->time_ns, open->excerpt.newest_skipped_ns),
			    open->batch.packets[open->next].time_ns);
	sift_down(files, 0);
}

static void keep_window(struct batch *batch, unsigned *outputs, struct time_window window)
{
	unsigned kept = 0;

	for (unsigned i = 0; i < batch->count; i++) {
		if (!window_meets(window, batch->packets[i].time_ns, batch->packets[i].time_ns))
			continue;
		outputs[kept] = outputs[i];
		batch->packets[kept++] = batch->packets[i];
	}
	batch->count = kept;
}

static bool has_packet(const struct file *file)
{
	return file->open && file->open->next < file->open->batch.count;
}

static const struct link *next_link(const struct file_source *files, const struct open_file *open)
{
	return &files->inventory.links->links[open->batch.packets[open->next].link];
}

/* Stops when a file's batch is used up: reading it again would invalidate the packets taken. */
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
		files->merged.outputs[batch->count] = file->output;
		batch->packets[batch->count++] = open->batch.packets[open->next++];
		if (!has_packet(file))
			break;
		reorder_first(files);
	}
}

static enum receive_result merge_next(struct file_source *files, struct batch *batch)
{
	bool alone = files->heap_count == 1 && !files->copies;
	enum read_result result = READ_MORE;

	batch->count = 0;
	if (!files->heap_count)
		return RECEIVE_ENDED;
	if (has_packet(files->heap[0])) {
		merge_packets(files, batch);
	} else {
		result = read_first(files, alone ? batch : NULL);
		if (result == READ_MORE && !alone)
			reorder_first(files);
	}
	if (window_is_set(files->query.window))
		keep_window(batch, files->merged.outputs, files->query.window);
	return result == READ_WAIT ? RECEIVE_IDLE : RECEIVE_MORE;
}

/* Packets leave the queue of copies only when it is full, or nothing more is at hand. */
static enum receive_result merge_without_copies(struct file_source *files, struct batch *batch)
{
	struct merged *merged = &files->merged;
	enum receive_result result = RECEIVE_MORE;

	if (merged->next == merged->batch.count) {
		merged->next = 0;
		result = merge_next(files, &merged->batch);
	}
	while (merged->next < merged->batch.count &&
	       copies_add(files->copies, &merged->batch.packets[merged->next],
			  merged->outputs[merged->next]))
		merged->next++;
	if (merged->next < merged->batch.count || result != RECEIVE_MORE)
		copies_take(files->copies, batch);
	if (copies_may_have_missed(files->copies))
		NOTIFY_ONCE(
			&files->inventory, files->told_of_copies,
			"warning: some packets are over %zu MiB out of time order, and may come "
			"once for each output that holds them",
			COPIES_QUEUE_BYTES / MIB);
	return batch->count ? RECEIVE_MORE : result;
}

static enum receive_result files_receive(struct queue *queue, struct batch *batch,
					 struct error *err)
{
	struct file_source *files = CONTAINER_OF(queue, struct file_source, queue);
	enum receive_result result;

	batch->count = 0;
	batch->watermark_ns = 0;
	if (UNLIKELY(!files->started))
		extracts_settle(&files->extracts, &files->inventory);
	files->started = true;
	if (atomic_load(&files->stopping))
		return RECEIVE_ENDED;
	result = files->copies ? merge_without_copies(files, batch) : merge_next(files, batch);
	return result == RECEIVE_ENDED && file_source_conclude(&files->source, err) ? RECEIVE_FAILED
										    : result;
}

static void files_release(struct queue *queue)
{
	(void)queue;
}

static int files_arm(struct queue *queue)
{
	const struct file *waiting = CONTAINER_OF(queue, struct file_source, queue)->heap[0];

	return waiting->open->reader.input.handle.fd;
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

	if (files->started && !files->concluded) {
		refusals_report(&files->refusals, &files->inventory);
		unread_tell_first(&files->inventory.unread);
	}
	for (unsigned i = 0; files->drops && i < files->inventory.file_count; i++)
		drops_destroy(&files->drops[i]);
	free(files->drops);
	inventory_destroy(&files->inventory);
	extracts_destroy(&files->extracts);
	copies_free(files->copies);
	index_query_destroy(&files->query);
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

/* Most descriptors are left for the outputs. */
static unsigned choose_fast_count(void)
{
	struct rlimit limit;

	return getrlimit(RLIMIT_NOFILE, &limit) ? 1
						: (unsigned)MIN(limit.rlim_cur / 4, FAST_FILES_MAX);
}

static int build_heap(struct file_source *files, struct error *err)
{
	files->heap_count = files->inventory.file_count;
	files->heap = calloc(files->heap_count + 1, sizeof(struct file *));
	if (!files->heap)
		return fail(err, errno, NULL, "cannot allocate a source");
	for (unsigned i = 0; i < files->heap_count; i++)
		files->heap[i] = &files->inventory.files[i];
	for (unsigned i = files->heap_count / 2; i--;)
		sift_down(files, i);
	return 0;
}

static int start_annotations(struct file_source *files, struct error *err)
{
	struct annotations *annotations = calloc(1, sizeof(*annotations));

	if (!annotations)
		return fail(err, errno, NULL, "cannot allocate a source");
	annotations->window = files->query.window;
	annotations->wants_blocks = true; /* some come before it is known who wants them */
	files->extracts.annotations = files->inventory.annotations = annotations;
	return 0;
}

static int start_copies(struct file_source *files, struct error *err)
{
	if (files->inventory.output_count < 2)
		return 0;
	files->copies = copies_new(COPIES_QUEUE_BYTES, files->inventory.output_count,
				   files->inventory.links);
	if (!files->copies)
		return fail(err, ENOMEM, NULL, "cannot allocate a source");
	if (files->inventory.choice.remote)
		copies_keep_recordings_apart(files->copies);
	return 0;
}

struct source *file_source_open(const char *const *paths, unsigned count, struct time_window window,
				struct file_choice choice, struct link_table *links,
				const struct notifier *notifier, struct error *err)
{
	struct file_source *files = calloc(1, sizeof(*files));

	if (!files) {
		fail(err, errno, NULL, "cannot allocate a source");
		return NULL;
	}
	files->source.ops = &file_source_ops;
	files->source.queues[0][0] = &files->queue;
	files->queue.ops = &file_queue_ops;
	files->inventory.links = links;
	files->inventory.unread.notifier = notifier;
	files->query.window = files->inventory.window = window;
	files->inventory.choice = choice;
	files->fast_count_max = choose_fast_count();
	if (!start_annotations(files, err) &&
	    !inventory_take(&files->inventory, paths, count, err) && !build_heap(files, err) &&
	    !start_copies(files, err))
		return &files->source;
	files_close(&files->source);
	return NULL;
}

static void verify_open_files(struct file_source *files)
{
	uint64_t left_bytes = VERIFY_ALL_BYTES;

	for (unsigned i = 0; i < files->heap_count && left_bytes; i++) {
		struct file *file = files->heap[i];
		struct input *input;
		struct error err;
		uint64_t from;

		if (!file->open || !file->open->searched)
			continue;
		input = &file->open->reader.input;
		from = input->decompressed_offset;
		if (input_verify(input, VERIFY_FILE_BYTES, &err) && !input->torn)
			file_failed(&files->inventory, file, &err);
		left_bytes -= MIN(left_bytes, input->decompressed_offset - from);
	}
}

int file_source_conclude(struct source *source, struct error *err)
{
	struct file_source *files = files_of(source);

	if (!files->concluded) {
		verify_open_files(files);
		refusals_report(&files->refusals, &files->inventory);
	}
	files->concluded = true;
	return unread_conclude(&files->inventory.unread, err);
}

void file_source_refuse_link(struct source *source, unsigned link, const char *reason)
{
	struct file_source *files = files_of(source);

	refusals_add(&files->refusals, files->inventory.links, link, false, reason);
}

void file_source_refuse_undirected(struct source *source, unsigned link, const char *reason)
{
	struct file_source *files = files_of(source);

	refusals_add(&files->refusals, files->inventory.links, link, true, reason);
}

void file_source_expect_longer(struct source *source)
{
	atomic_store(&files_of(source)->extracts.snaplen, SNAPLEN_MAX);
}

bool file_source_may_have_direction(struct source *source)
{
	const struct inventory *inventory = &files_of(source)->inventory;

	return inventory->has_pcapng || !inventory->file_count;
}

bool file_source_is_remote(struct source *source)
{
	return files_of(source)->inventory.choice.remote;
}

struct extract *file_source_extract(struct source *source, const struct extract_request *request,
				    struct error *err)
{
	struct file_source *files = files_of(source);

	return extracts_add(&files->extracts, &files->inventory, request, err);
}

const struct listed_file *file_source_input(struct source *source, size_t number)
{
	const struct file_list *inputs = &files_of(source)->inventory.inputs;

	return number < inputs->count ? &inputs->files[number] : NULL;
}

int file_source_keep_drops(struct source *source, struct error *err)
{
	struct file_source *files = files_of(source);

	files->drops = calloc(files->inventory.file_count, sizeof(*files->drops));
	if (!files->drops)
		return fail(err, errno, NULL, "cannot allocate a source");
	for (unsigned i = 0; i < files->inventory.file_count; i++) {
		struct file *file = &files->inventory.files[i];

		file->drops = &files->drops[i];
		if (file->open)
			file->open->reader.drops = file->drops;
	}
	return 0;
}

size_t file_source_capture_count(struct source *source)
{
	return files_of(source)->inventory.file_count;
}

struct file_facts file_source_capture(struct source *source, size_t number)
{
	const struct file *file = &files_of(source)->inventory.files[number];

	return (struct file_facts){ file->path, file->recording, file->drops };
}

const struct recordings *file_source_recordings(struct source *source)
{
	return &files_of(source)->inventory.recordings;
}

struct index_query *file_source_query(struct source *source)
{
	return &files_of(source)->query;
}

uint16_t file_source_link(struct source *source, unsigned path)
{
	return files_of(source)->inventory.paths[path].first_link;
}

bool file_source_reads(struct source *source, unsigned path)
{
	return files_of(source)->inventory.paths[path].has_capture;
}

bool file_source_may_turn_nano(struct source *source)
{
	return files_of(source)->inventory.has_pcapng;
}

bool file_source_choose_nano(struct source *source)
{
	struct file_source *files = files_of(source);

	atomic_store(&files->cuts_unasked, !files->inventory.nano);
	return files->inventory.nano;
}

void file_source_progress(struct source *source, uint64_t *read_bytes, uint64_t *total_bytes)
{
	*read_bytes = counter_read(&files_of(source)->read_bytes);
	*total_bytes = files_of(source)->inventory.total_bytes;
}
