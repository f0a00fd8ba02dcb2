#include "engine/flows/scan.h"

#include <inttypes.h>
#include <stdatomic.h>

#include "engine/process/thread.h"

#define PART_BYTES (16 * MIB)

enum { SCANNERS_MAX = 32 };

/* What the threads share, under its lock. */
struct scan_state {
	const struct flow_scan *scan;
	pthread_mutex_t lock;
	size_t files_left;
	uint64_t next_offset; /* in the last of those */
	const struct stored_file *last_failed;
	atomic_bool is_stopped;
};

struct flow_scanner {
	struct scan_state *state;
	const struct stored_file *file;
	struct flow_record records[BATCH_MAX];
	unsigned count;
};

static bool take_part(struct flow_scanner *scanner, struct flow_file_part *part)
{
	struct scan_state *state = scanner->state;
	const struct stored_file *files = state->scan->catalog->files;

	while (state->files_left && !files[state->files_left - 1].is_wanted)
		state->files_left--;
	if (!state->files_left || state->is_stopped)
		return false;
	scanner->file = &files[state->files_left - 1];
	part->path = scanner->file->path;
	part->start = state->next_offset;
	part->end = state->next_offset += PART_BYTES;
	if (part->end >= scanner->file->bytes) {
		part->end = UINT64_MAX;
		state->next_offset = 0;
		state->files_left--;
	}
	return true;
}

static void hand_over(struct flow_scanner *scanner)
{
	struct scan_state *state = scanner->state;
	const struct flow_scan *scan = state->scan;
	unsigned count = record_filter_apply(scan->filter, scanner->records, scanner->count);

	scanner->count = 0;
	if (!count)
		return;
	pthread_mutex_lock(&state->lock);
	for (unsigned i = 0; i < count && !state->is_stopped; i++)
		if (!scan->take(scan->context, scanner->file, &scanner->records[i]))
			state->is_stopped = true;
	pthread_mutex_unlock(&state->lock);
}

static bool collect(void *context, const struct flow_record *record)
{
	struct flow_scanner *scanner = context;

	scanner->records[scanner->count++] = *record;
	if (scanner->count == BATCH_MAX)
		hand_over(scanner);
	return !scanner->state->is_stopped;
}

/* A file that was cut between two lines would look whole. */
static int check_size(const struct stored_file *file, struct error *err)
{
	if (!file->has_sidecar || file->bytes >= file->sidecar.bytes)
		return 0;
	return fail(err, 0, NULL, "%s is cut short: it has %" PRIu64 " of its %" PRIu64 " bytes",
		    file->path, file->bytes, file->sidecar.bytes);
}

static void scan_parts(void *argument)
{
	struct flow_scanner scanner = { .state = argument };
	struct flow_reading reading = { .visit = collect, .context = &scanner };
	struct scan_state *state = argument;
	struct flow_file_part part;
	struct error err;

	record_filter_needles(state->scan->filter, &reading);
	pthread_mutex_lock(&state->lock);
	while (take_part(&scanner, &part)) {
		bool failed;

		pthread_mutex_unlock(&state->lock);
		part.growing = is_being_written(part.path);
		failed = flow_file_read(&part, &reading, &err) ||
			 (part.end == UINT64_MAX && check_size(scanner.file, &err));
		hand_over(&scanner);
		pthread_mutex_lock(&state->lock);
		if (failed && state->last_failed != scanner.file) {
			state->last_failed = scanner.file;
			unread_add(state->scan->unread, &err);
		}
	}
	pthread_mutex_unlock(&state->lock);
}

/* A thread that cannot start only makes it slower. */
void flow_scan_run(const struct flow_scan *scan)
{
	struct scan_state state = { .scan = scan,
				    .lock = PTHREAD_MUTEX_INITIALIZER,
				    .files_left = scan->catalog->flow_count };
	struct thread_config config = {
		.role = "scanner", .keep_capabilities = true, .body = scan_parts, .argument = &state
	};
	struct thread threads[SCANNERS_MAX] = { 0 };
	struct error ignored;
	cpu_set_t cpus;
	int count = sched_getaffinity(0, sizeof(cpus), &cpus) ? SCANNERS_MAX : CPU_COUNT(&cpus);

	while ((int)++config.number < MIN(count, SCANNERS_MAX) &&
	       !thread_start(&threads[config.number], &config, &ignored))
		;
	scan_parts(&state);
	for (unsigned i = 0; i < SCANNERS_MAX; i++)
		thread_join(&threads[i]);
}
