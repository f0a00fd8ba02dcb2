#include "writer/retention/shelf.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/counter.h"
#include "writer/retention/removal_log.h"

/* An audit looks at a few files at a time, so that a long shelf never stalls a writer. */
#define AUDIT_EVERY_NS (10 * NS_PER_S)
#define TEND_EVERY_NS NS_PER_S
#define TELL_EVERY_NS (60 * NS_PER_S)
/* Hooks start in order, a few at a time, so only the first files that wait can have changed. */
enum { AUDIT_FILES = 100, OVERLAPPING_FILES = 64, HOOKED_FILES = 32 };

struct shelf {
	struct retention retention;
	const struct notifier *notifier;
	const struct hook_queue *hook;
	const char *title;
	pthread_mutex_t lock;
	atomic_bool in_charge;
	bool starting, said_stuck, owes_records;
	struct shelved_files files, awaiting_hook;
	struct shelved_files overtaken; /* removed while their hooks ran */
	LIST_HEAD(, claim) claims;
	struct shelved_file *next_to_audit; /* NULL: the first */
	struct removal_log start_log, floor_log;
	uint64_t audit_ns, tell_ns;
	_Atomic uint64_t tend_ns;

	/* Changed under the lock. */
	struct counter closed, recovered, removed, removed_early;
	struct counter file_count, bytes, freeable_bytes, oldest_ns;
	char prefix[];
};

struct shelf *shelf_new(const char *prefix, const char *title, const struct retention *retention,
			const struct notifier *notifier, struct error *err)
{
	size_t prefix_bytes = strlen(prefix) + 1, title_bytes = strlen(title) + 1;
	struct shelf *shelf = calloc(1, sizeof(*shelf) + prefix_bytes + title_bytes);

	if (!shelf) {
		fail(err, errno, NULL, "cannot allocate an output");
		return NULL;
	}
	shelf->retention = *retention;
	shelf->notifier = notifier;
	pthread_mutex_init(&shelf->lock, NULL);
	TAILQ_INIT(&shelf->files);
	TAILQ_INIT(&shelf->awaiting_hook);
	TAILQ_INIT(&shelf->overtaken);
	memcpy(shelf->prefix, prefix, prefix_bytes);
	shelf->title = memcpy(shelf->prefix + prefix_bytes, title, title_bytes);
	return shelf;
}

static void tell_of_floor(struct shelf *shelf, bool now)
{
	bool has_keep = retention_is_set(&shelf->retention);

	if (!shelf->floor_log.files || (!now && clock_steady_ns() < shelf->tell_ns))
		return;
	shelf->tell_ns = clock_steady_ns() + TELL_EVERY_NS;
	removal_log_tell(&shelf->floor_log, shelf->notifier, has_keep, shelf->title,
			 has_keep ? "before its keep, for the floor of free space"
				  : "for the floor of free space");
}

/*
 * A compressor that had its file open goes on without it, and its copy would be in no budget. The
 * file at `path`, or with `all` each one, is no longer watched.
 */
static void sweep_overtaken(struct shelf *shelf, const char *path, bool all)
{
	for (struct shelved_file *file = TAILQ_FIRST(&shelf->overtaken), *next; file; file = next) {
		bool ended = hook_mark_try_lock(file->mark_fd);

		next = TAILQ_NEXT(file, link);
		if (ended)
			shelved_file_remove_copies(file, NULL);
		if (!ended && !all && (!path || strcmp(path, file->path) != 0))
			continue;
		TAILQ_REMOVE(&shelf->overtaken, file, link);
		close(file->mark_fd);
		free(file);
	}
}

void shelf_free(struct shelf *shelf)
{
	if (!shelf)
		return;
	shelf_end_start(shelf); /* a start that failed may have removed files too */
	tell_of_floor(shelf, true);
	sweep_overtaken(shelf, NULL, true);
	shelved_files_free(&shelf->files);
	free(shelf);
}

const char *shelf_prefix(const struct shelf *shelf)
{
	return shelf->prefix;
}

const char *shelf_path(const struct shelf *shelf, const struct archive_name *name,
		       enum archive_role role, char path[PATH_MAX])
{
	return archive_name_format(path, shelf->prefix, name, role);
}

struct shelf_figures shelf_figures(const struct shelf *shelf)
{
	return (struct shelf_figures){
		.files_closed = counter_read(&shelf->closed),
		.files_recovered = counter_read(&shelf->recovered),
		.files_removed = counter_read(&shelf->removed),
		.files_removed_early = counter_read(&shelf->removed_early),
		.files_held = counter_read(&shelf->file_count),
		.bytes_held = counter_read(&shelf->bytes),
		.oldest_ns = counter_read(&shelf->oldest_ns),
	};
}

bool shelf_is_in_charge(const struct shelf *shelf)
{
	return shelf->in_charge;
}

bool shelf_has_hook(const struct shelf *shelf)
{
	return shelf->in_charge && shelf->hook;
}

static void add_file(struct shelf *shelf, struct shelved_file *file)
{
	shelved_files_insert(&shelf->files, file);
	file->awaits_hook = file->has_hook && !file->unfinished;
	if (file->awaits_hook)
		TAILQ_INSERT_TAIL(&shelf->awaiting_hook, file, hook_link);
	counter_add(&shelf->file_count, 1);
	counter_add(&shelf->bytes, file->bytes);
	counter_add(&shelf->freeable_bytes, file->disk_bytes);
}

static void stop_awaiting(struct shelf *shelf, struct shelved_file *file)
{
	if (file->awaits_hook)
		TAILQ_REMOVE(&shelf->awaiting_hook, file, hook_link);
	file->awaits_hook = false;
}

static void take_off(struct shelf *shelf, struct shelved_file *file)
{
	if (shelf->next_to_audit == file)
		shelf->next_to_audit = TAILQ_NEXT(file, link);
	TAILQ_REMOVE(&shelf->files, file, link);
	stop_awaiting(shelf, file);
	counter_add(&shelf->file_count, -1);
	counter_add(&shelf->bytes, -file->bytes);
	counter_add(&shelf->freeable_bytes, -file->disk_bytes);
}

static void forget_file(struct shelf *shelf, struct shelved_file *file)
{
	take_off(shelf, file);
	free(file);
}

static bool remove_from_disk(struct shelf *shelf, const struct shelved_file *file, bool by_limit)
{
	char text[ERROR_TEXT_MAX];
	struct error err;
	int result = shelved_file_remove(file, by_limit, &err);

	if (result && !shelf->said_stuck)
		notify(shelf->notifier, "cannot remove %s", error_text(&err, text));
	shelf->said_stuck = result;
	return !result;
}

/* False if somebody has removed or replaced the file, which is then forgotten. */
static bool measure_again(struct shelf *shelf, struct shelved_file *file)
{
	uint64_t bytes = file->bytes, disk_bytes = file->disk_bytes;
	int code = shelved_file_measure(file) ? 0 : errno;

	counter_add(&shelf->bytes, file->bytes - bytes);
	counter_add(&shelf->freeable_bytes, file->disk_bytes - disk_bytes);
	if (code != ENOENT && code != ESTALE)
		return true;
	/* A hook that has moved the capture may be about to move the files beside it. */
	if (code == ENOENT && !(file->has_hook && hook_mark_exists(file->path)))
		remove_from_disk(shelf, file, false);
	if (code == ESTALE)
		notify(shelf->notifier,
		       "leaving alone %s: it is no longer the file that rcap wrote", file->path);
	forget_file(shelf, file);
	return false;
}

/*
 * Returns the disk space that it freed. A file that cannot be removed leaves the budget, or it
 * would cost every newer one its place.
 */
static uint64_t expire_file(struct shelf *shelf, struct shelved_file *file, struct removal_log *log)
{
	uint64_t freed_bytes = 0, first_ns = 0, last_ns = 0;
	bool overtaken = false, running;

	if (!measure_again(shelf, file))
		return 0;
	file->mark_fd = file->awaits_hook ? hook_mark_open(file->path) : -1;
	running = file->mark_fd >= 0 && !hook_mark_try_lock(file->mark_fd);
	if (log)
		shelved_file_span(file, &first_ns, &last_ns);
	if (remove_from_disk(shelf, file, true)) {
		freed_bytes = file->disk_bytes;
		overtaken = running;
		counter_add(&shelf->removed, 1);
		counter_add(&shelf->removed_early, log == &shelf->floor_log);
		if (log)
			removal_log_add(log, file->bytes, first_ns, last_ns);
		if ((hook_mark_clear(file->path) || file->unfinished) && shelf->hook)
			shelf->hook->miss(shelf->hook->context, file->path);
	}
	take_off(shelf, file);
	if (overtaken) {
		sweep_overtaken(shelf, NULL, false); /* so it holds no more than are running */
		TAILQ_INSERT_TAIL(&shelf->overtaken, file, link);
		return freed_bytes;
	}
	if (file->mark_fd >= 0)
		close(file->mark_fd);
	free(file);
	return freed_bytes;
}

static void expire_by_keep(struct shelf *shelf, struct shelved_file *file)
{
	expire_file(shelf, file, shelf->starting ? &shelf->start_log : NULL);
}

static bool is_too_old(const struct shelf *shelf, const struct shelved_file *file)
{
	uint64_t now_ns = shelf->retention.age_ns ? clock_utc_ns() : 0;

	return now_ns - MIN(now_ns, file->written_ns) > shelf->retention.age_ns;
}

static bool is_over_budget(const struct shelf *shelf)
{
	const struct retention *limit = &shelf->retention;

	return (limit->bytes && counter_read(&shelf->bytes) > limit->bytes) ||
	       (limit->files && counter_read(&shelf->file_count) > limit->files);
}

/* A hook may have compressed its file, or moved it away. */
static void follow_hooks(struct shelf *shelf, size_t waiting_max)
{
	struct shelved_file *file = TAILQ_FIRST(&shelf->awaiting_hook), *next;

	sweep_overtaken(shelf, NULL, false);
	for (size_t waiting = 0; file && waiting < waiting_max; file = next) {
		next = TAILQ_NEXT(file, hook_link);
		if (hook_mark_exists(file->path)) {
			waiting++;
			continue;
		}
		stop_awaiting(shelf, file);
		measure_again(shelf, file);
	}
}

/* Notices files that others have removed, from where the last audit stopped. */
static void audit(struct shelf *shelf)
{
	struct shelved_file *file = shelf->next_to_audit ?: TAILQ_FIRST(&shelf->files);

	for (unsigned count = 0; file && count < AUDIT_FILES;
	     count++, file = shelf->next_to_audit) {
		/* A compressor at work has both copies for a moment. */
		bool in_flux = file->awaits_hook && hook_mark_exists(file->path);

		shelf->next_to_audit = TAILQ_NEXT(file, link);
		if ((in_flux || measure_again(shelf, file)) && is_too_old(shelf, file))
			expire_by_keep(shelf, file);
	}
}

static void mend_records(struct shelf *shelf)
{
	struct shelved_file *file = shelf->owes_records ? TAILQ_FIRST(&shelf->files) : NULL;

	while (file && shelved_file_mend(file))
		file = TAILQ_NEXT(file, link);
	shelf->owes_records = file;
}

static void find_oldest_packet(struct shelf *shelf)
{
	struct shelved_file *file = TAILQ_FIRST(&shelf->files);
	uint64_t oldest_ns = TIME_NEVER, first_ns, last_ns;

	for (struct claim *claim = LIST_FIRST(&shelf->claims); claim;
	     claim = LIST_NEXT(claim, link))
		oldest_ns = MIN(oldest_ns, claim->first_ns ?: TIME_NEVER);
	/* The files of several queues overlap in time. */
	for (unsigned i = 0; file && i < OVERLAPPING_FILES; i++, file = TAILQ_NEXT(file, link)) {
		if (file->name.start_s * NS_PER_S > oldest_ns)
			continue;
		shelved_file_span(file, &first_ns, &last_ns);
		oldest_ns = MIN(oldest_ns, first_ns ?: TIME_NEVER);
	}
	counter_set(&shelf->oldest_ns, oldest_ns == TIME_NEVER ? 0 : oldest_ns);
}

static void settle_and_unlock(struct shelf *shelf)
{
	struct shelved_file *file, *next;

	if (is_over_budget(shelf))
		follow_hooks(shelf, HOOKED_FILES);
	for (file = shelf->in_charge ? TAILQ_FIRST(&shelf->files) : NULL;
	     file && (is_over_budget(shelf) || is_too_old(shelf, file)); file = next) {
		next = TAILQ_NEXT(file, link);
		expire_by_keep(shelf, file);
	}
	find_oldest_packet(shelf);
	pthread_mutex_unlock(&shelf->lock);
}

void shelf_take_charge(struct shelf *shelf, struct shelved_files *files,
		       const struct hook_queue *hook)
{
	struct shelved_file *file;

	pthread_mutex_lock(&shelf->lock);
	shelf->hook = hook;
	while ((file = TAILQ_FIRST(files))) {
		TAILQ_REMOVE(files, file, link);
		add_file(shelf, file);
		if (file->awaits_hook && !hook_mark_exists(file->path))
			stop_awaiting(shelf, file);
		if (is_too_old(shelf, file))
			expire_by_keep(shelf, file);
	}
	shelf->in_charge = true;
	settle_and_unlock(shelf);
}

void shelf_begin_start(struct shelf *shelf)
{
	pthread_mutex_lock(&shelf->lock);
	shelf->starting = true;
	pthread_mutex_unlock(&shelf->lock);
}

void shelf_end_start(struct shelf *shelf)
{
	pthread_mutex_lock(&shelf->lock);
	shelf->starting = false;
	removal_log_tell(&shelf->start_log, shelf->notifier, false, shelf->title,
			 "to fit its keep");
	pthread_mutex_unlock(&shelf->lock);
}

void shelf_claim(struct shelf *shelf, struct claim *claim)
{
	*claim = (struct claim){ 0 };
	pthread_mutex_lock(&shelf->lock);
	LIST_INSERT_HEAD(&shelf->claims, claim, link);
	counter_add(&shelf->file_count, 1);
	settle_and_unlock(shelf);
}

/* A file with no packets is not worth closing. */
static uint64_t freeable_in(const struct claim *claim)
{
	return claim->first_ns ? claim->bytes : 0;
}

static void resize_claim(struct shelf *shelf, struct claim *claim, uint64_t bytes,
			 uint64_t first_ns)
{
	uint64_t freeable_before = freeable_in(claim);

	counter_add(&shelf->bytes, bytes - claim->bytes);
	claim->bytes = bytes;
	claim->first_ns = first_ns;
	counter_add(&shelf->freeable_bytes, freeable_in(claim) - freeable_before);
}

void shelf_grow(struct shelf *shelf, struct claim *claim, uint64_t bytes, uint64_t first_ns)
{
	pthread_mutex_lock(&shelf->lock);
	resize_claim(shelf, claim, bytes, first_ns);
	settle_and_unlock(shelf);
}

static void end_claim(struct shelf *shelf, struct claim *claim)
{
	resize_claim(shelf, claim, 0, 0);
	LIST_REMOVE(claim, link);
	counter_add(&shelf->file_count, -1);
}

void shelf_release(struct shelf *shelf, struct claim *claim)
{
	pthread_mutex_lock(&shelf->lock);
	end_claim(shelf, claim);
	settle_and_unlock(shelf);
}

static struct shelved_file *find_unfinished(const struct shelf *shelf, uint64_t sequence)
{
	struct shelved_file *file = TAILQ_FIRST(&shelf->files);

	while (file && (!file->unfinished || file->name.sequence < sequence))
		file = TAILQ_NEXT(file, link);
	return file;
}

/* Returns whether there was such a file; a budget may have removed it. */
static bool drop_unfinished(struct shelf *shelf, const struct archive_name *name, bool from_disk)
{
	struct shelved_file *file = find_unfinished(shelf, name->sequence);

	if (!file || file->name.sequence != name->sequence)
		return false;
	if (from_disk)
		remove_from_disk(shelf, file, false);
	forget_file(shelf, file);
	return true;
}

static void add_and_unlock(struct shelf *shelf, struct shelved_file *file)
{
	if (shelved_file_measure(file))
		add_file(shelf, file);
	else
		free(file);
	settle_and_unlock(shelf);
}

int shelf_finish(struct shelf *shelf, struct claim *claim, const struct archive_name *name, int fd,
		 const struct file_record *record)
{
	char path[PATH_MAX];
	struct shelved_file *file = shelved_file_new(shelf_path(shelf, name, ROLE_CAPTURE, path),
						     shelf_has_hook(shelf));
	int result;

	if (!file) {
		if (claim)
			shelf_release(shelf, claim);
		return -ENOMEM;
	}
	file->name = *name;
	file->unfinished = true;
	file->record_state = RECORD_KNOWN;
	file->record = *record;
	/* No budget can remove a claimed file, so other queues need not wait for its sync. */
	if (claim) {
		result = shelved_file_finish(file, fd);
		pthread_mutex_lock(&shelf->lock);
		end_claim(shelf, claim);
	} else {
		pthread_mutex_lock(&shelf->lock);
		result = drop_unfinished(shelf, name, false) ? shelved_file_finish(file, fd)
							     : -ENOENT;
	}
	mend_records(shelf);
	shelf->owes_records |= file->record_state == RECORD_UNWRITTEN;
	counter_add(claim ? &shelf->closed : &shelf->recovered, !result);
	add_and_unlock(shelf, file);
	return result;
}

bool shelf_mend(struct shelf *shelf)
{
	bool mended;

	pthread_mutex_lock(&shelf->lock);
	mend_records(shelf);
	mended = !shelf->owes_records;
	pthread_mutex_unlock(&shelf->lock);
	return mended;
}

bool shelf_add_loss(struct shelf *shelf, uint64_t sequence, uint64_t lost,
		    const struct loss_detail *detail)
{
	struct shelved_file *file;
	bool added;

	pthread_mutex_lock(&shelf->lock);
	for (file = TAILQ_LAST(&shelf->files, shelved_files);
	     file && file->name.sequence > sequence;)
		file = TAILQ_PREV(file, shelved_files, link);
	added = file && file->name.sequence == sequence && measure_again(shelf, file);
	if (added) {
		file->record.lost += lost;
		loss_detail_add(&file->record.detail, detail);
		file->record_state = RECORD_UNWRITTEN;
		added = shelved_file_mend(file);
		measure_again(shelf, file);
	}
	pthread_mutex_unlock(&shelf->lock);
	return added;
}

void shelf_add(struct shelf *shelf, struct claim *claim, struct shelved_file *file)
{
	pthread_mutex_lock(&shelf->lock);
	end_claim(shelf, claim);
	counter_add(&shelf->closed, 1);
	add_and_unlock(shelf, file);
}

void shelf_forget(struct shelf *shelf, const char *path)
{
	struct shelved_file *file;

	pthread_mutex_lock(&shelf->lock);
	sweep_overtaken(shelf, path, false);
	for (file = TAILQ_FIRST(&shelf->files); file && strcmp(file->path, path) != 0;)
		file = TAILQ_NEXT(file, link);
	if (file)
		forget_file(shelf, file);
	pthread_mutex_unlock(&shelf->lock);
}

void shelf_visit(struct shelf *shelf, void (*visit)(void *context, const struct shelved_file *file),
		 void *context)
{
	pthread_mutex_lock(&shelf->lock);
	for (struct shelved_file *file = TAILQ_FIRST(&shelf->files); file;
	     file = TAILQ_NEXT(file, link))
		visit(context, file);
	pthread_mutex_unlock(&shelf->lock);
}

bool shelf_next_unfinished(struct shelf *shelf, struct archive_name *name)
{
	const struct shelved_file *file;

	pthread_mutex_lock(&shelf->lock);
	file = find_unfinished(shelf, name->sequence);
	if (file)
		*name = file->name;
	pthread_mutex_unlock(&shelf->lock);
	return file;
}

void shelf_discard(struct shelf *shelf, const struct archive_name *name)
{
	pthread_mutex_lock(&shelf->lock);
	drop_unfinished(shelf, name, true);
	settle_and_unlock(shelf);
}

void shelf_tend(struct shelf *shelf)
{
	uint64_t now_ns = clock_steady_ns();

	if (now_ns < shelf->tend_ns || pthread_mutex_trylock(&shelf->lock))
		return;
	shelf->tend_ns = now_ns + TEND_EVERY_NS;
	mend_records(shelf);
	follow_hooks(shelf, HOOKED_FILES);
	if (shelf->in_charge && now_ns >= shelf->audit_ns) {
		shelf->audit_ns = now_ns + AUDIT_EVERY_NS;
		audit(shelf);
	}
	tell_of_floor(shelf, false);
	settle_and_unlock(shelf);
}

void shelf_conclude(struct shelf *shelf)
{
	pthread_mutex_lock(&shelf->lock);
	follow_hooks(shelf, SIZE_MAX);
	tell_of_floor(shelf, true);
	settle_and_unlock(shelf);
}

uint64_t shelf_freeable_bytes(const struct shelf *shelf)
{
	return shelf->in_charge ? counter_read(&shelf->freeable_bytes) : 0;
}

bool shelf_remove_oldest(struct shelf *shelf, uint64_t *freed_bytes)
{
	bool has_files;

	pthread_mutex_lock(&shelf->lock);
	has_files = !TAILQ_EMPTY(&shelf->files);
	if (has_files)
		*freed_bytes += expire_file(shelf, TAILQ_FIRST(&shelf->files), &shelf->floor_log);
	settle_and_unlock(shelf);
	return has_files;
}

uint64_t shelf_ask_to_close(struct shelf *shelf)
{
	uint64_t bytes = 0;

	pthread_mutex_lock(&shelf->lock);
	for (struct claim *claim = LIST_FIRST(&shelf->claims); claim;
	     claim = LIST_NEXT(claim, link)) {
		claim->must_close = freeable_in(claim) > 0;
		bytes += freeable_in(claim);
	}
	pthread_mutex_unlock(&shelf->lock);
	return bytes;
}

void shelf_tell_of_floor(struct shelf *shelf)
{
	pthread_mutex_lock(&shelf->lock);
	tell_of_floor(shelf, false);
	pthread_mutex_unlock(&shelf->lock);
}
