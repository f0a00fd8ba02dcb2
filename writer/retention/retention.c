/*
 * Closed files are in a list by sequence, and open ones are claims. Both count towards the limits.
 * Nearly every change ends in settle_and_unlock(), which removes the oldest closed files until the
 * limits hold.
 *
 * Others change the directory too: a hook compresses or moves its file, and people delete them. So
 * a file is measured again before it is removed, when its hook has ended, and in a slow audit.
 *
 * One mutex guards the lists. The totals are counters, so that they can be read while a writer
 * holds the mutex and waits for the disk.
 */
#include "writer/retention/retention.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/counter.h"
#include "writer/retention/removal_log.h"
#include "writer/sink.h"

/* An audit looks at a few files at a time, so that a long list never stalls a writer. */
#define AUDIT_EVERY_NS (10 * NS_PER_S)
#define TEND_EVERY_NS NS_PER_S
#define TELL_EVERY_NS (60 * NS_PER_S)
/* Hooks start in order, a few at a time, so only the first files that wait can have changed. */
enum { AUDIT_FILES = 100, OVERLAPPING_FILES = 64, HOOKED_FILES = 32 };

struct retention {
	struct retention_policy policy;
	const struct notifier *notifier;
	const struct hook_queue *hook;
	const char *title;
	pthread_mutex_t lock;
	atomic_bool adopted;
	bool starting, said_stuck, owes_sidecars;
	struct archived_files files, awaiting_hook;
	struct archived_files overtaken; /* removed while their hooks ran */
	LIST_HEAD(, claim) claims;
	struct archived_file *next_to_audit;	 /* NULL: the first */
	struct removal_log start_log, floor_log; /* routine removals are not logged */
	uint64_t audit_ns, tell_ns;
	_Atomic uint64_t tend_ns;

	/* Changed under the lock. */
	struct counter closed, recovered, removed, removed_early;
	struct counter file_count, bytes, freeable_bytes, oldest_ns;
	char prefix[];
};

struct retention *retention_new(const char *prefix, const char *title,
				const struct retention_policy *policy,
				const struct notifier *notifier, struct error *err)
{
	size_t prefix_bytes = strlen(prefix) + 1, title_bytes = strlen(title) + 1;
	struct retention *retention =
		output_calloc(sizeof(*retention) + prefix_bytes + title_bytes, err);

	if (!retention)
		return NULL;
	retention->policy = *policy;
	retention->notifier = notifier;
	pthread_mutex_init(&retention->lock, NULL);
	TAILQ_INIT(&retention->files);
	TAILQ_INIT(&retention->awaiting_hook);
	TAILQ_INIT(&retention->overtaken);
	memcpy(retention->prefix, prefix, prefix_bytes);
	retention->title = memcpy(retention->prefix + prefix_bytes, title, title_bytes);
	return retention;
}

static void tell_of_floor(struct retention *retention, bool now)
{
	bool has_keep = retention_policy_is_set(&retention->policy);

	if (!retention->floor_log.files || (!now && clock_steady_ns() < retention->tell_ns))
		return;
	retention->tell_ns = clock_steady_ns() + TELL_EVERY_NS;
	removal_log_tell(&retention->floor_log, retention->notifier, has_keep, retention->title,
			 has_keep ? "before its keep, for the floor of free space"
				  : "for the floor of free space");
}

/*
 * A compressor whose file was removed under it still writes its copy, which no budget would count.
 * This removes such copies once their hooks have ended. It also stops following the file at `path`,
 * or with `all` every one, even if its hook still runs.
 */
static void sweep_overtaken(struct retention *retention, const char *path, bool all)
{
	for (struct archived_file *file = TAILQ_FIRST(&retention->overtaken), *next; file;
	     file = next) {
		bool ended = hook_mark_try_lock(file->mark_fd);

		next = TAILQ_NEXT(file, link);
		if (ended)
			archived_file_remove_copies(file, NULL);
		if (!ended && !all && (!path || strcmp(path, file->path) != 0))
			continue;
		TAILQ_REMOVE(&retention->overtaken, file, link);
		close(file->mark_fd);
		free(file);
	}
}

void retention_free(struct retention *retention)
{
	if (!retention)
		return;
	retention_end_start(retention); /* a start that failed may have removed files too */
	tell_of_floor(retention, true);
	sweep_overtaken(retention, NULL, true);
	archived_files_free(&retention->files);
	free(retention);
}

const char *retention_prefix(const struct retention *retention)
{
	return retention->prefix;
}

const char *retention_path(const struct retention *retention, const struct archive_name *name,
			   enum archive_role role, char path[PATH_MAX])
{
	return archive_name_format(path, retention->prefix, name, role);
}

struct retention_figures retention_figures(const struct retention *retention)
{
	return (struct retention_figures){
		.files_closed = counter_read(&retention->closed),
		.files_recovered = counter_read(&retention->recovered),
		.files_removed = counter_read(&retention->removed),
		.files_removed_early = counter_read(&retention->removed_early),
		.files_held = counter_read(&retention->file_count),
		.bytes_held = counter_read(&retention->bytes),
		.oldest_ns = counter_read(&retention->oldest_ns),
	};
}

bool retention_has_adopted(const struct retention *retention)
{
	return retention->adopted;
}

bool retention_has_hook(const struct retention *retention)
{
	return retention->adopted && retention->hook;
}

static void add_file(struct retention *retention, struct archived_file *file)
{
	archived_files_insert(&retention->files, file);
	file->awaits_hook = file->has_hook && !file->unfinished;
	if (file->awaits_hook)
		TAILQ_INSERT_TAIL(&retention->awaiting_hook, file, hook_link);
	counter_add(&retention->file_count, 1);
	counter_add(&retention->bytes, file->bytes);
	counter_add(&retention->freeable_bytes, file->disk_bytes);
}

static void stop_awaiting(struct retention *retention, struct archived_file *file)
{
	if (file->awaits_hook)
		TAILQ_REMOVE(&retention->awaiting_hook, file, hook_link);
	file->awaits_hook = false;
}

static void unlist_file(struct retention *retention, struct archived_file *file)
{
	if (retention->next_to_audit == file)
		retention->next_to_audit = TAILQ_NEXT(file, link);
	TAILQ_REMOVE(&retention->files, file, link);
	stop_awaiting(retention, file);
	counter_add(&retention->file_count, -1);
	counter_add(&retention->bytes, -file->bytes);
	counter_add(&retention->freeable_bytes, -file->disk_bytes);
}

static void forget_file(struct retention *retention, struct archived_file *file)
{
	unlist_file(retention, file);
	free(file);
}

static bool remove_from_disk(struct retention *retention, const struct archived_file *file,
			     bool by_limit)
{
	char text[ERROR_TEXT_MAX];
	struct error err;
	int result = archived_file_remove(file, by_limit, &err);

	if (result && !retention->said_stuck)
		notify(retention->notifier, "cannot remove %s", error_text(&err, text));
	retention->said_stuck = result;
	return !result;
}

/* False if somebody has removed or replaced the file, which is then forgotten. */
static bool measure_again(struct retention *retention, struct archived_file *file)
{
	uint64_t bytes = file->bytes, disk_bytes = file->disk_bytes;
	int code = archived_file_measure(file) ? 0 : errno;

	counter_add(&retention->bytes, file->bytes - bytes);
	counter_add(&retention->freeable_bytes, file->disk_bytes - disk_bytes);
	if (code != ENOENT && code != ESTALE)
		return true;
	/* A hook that has moved the capture may be about to move the files beside it. */
	if (code == ENOENT && !(file->has_hook && hook_mark_exists(file->path)))
		remove_from_disk(retention, file, false);
	if (code == ESTALE)
		notify(retention->notifier,
		       "leaving alone %s: it is no longer the file that rcap wrote", file->path);
	forget_file(retention, file);
	return false;
}

/*
 * Removes a file for a limit, and returns the disk space that this freed. A file that cannot be
 * removed is dropped from the budget, or else newer files would be removed in its stead.
 */
static uint64_t expire_file(struct retention *retention, struct archived_file *file,
			    struct removal_log *log)
{
	uint64_t freed_bytes = 0, first_ns = 0, last_ns = 0;
	bool overtaken = false, running;

	if (!measure_again(retention, file))
		return 0;
	file->mark_fd = file->awaits_hook ? hook_mark_open(file->path) : -1;
	running = file->mark_fd >= 0 && !hook_mark_try_lock(file->mark_fd);
	if (log)
		archived_file_span(file, &first_ns, &last_ns);
	if (remove_from_disk(retention, file, true)) {
		freed_bytes = file->disk_bytes;
		overtaken = running;
		counter_add(&retention->removed, 1);
		counter_add(&retention->removed_early, log == &retention->floor_log);
		if (log)
			removal_log_add(log, file->bytes, first_ns, last_ns);
		if ((hook_mark_clear(file->path) || file->unfinished) && retention->hook)
			retention->hook->miss(retention->hook->context, file->path);
	}
	unlist_file(retention, file);
	if (overtaken) {
		sweep_overtaken(retention, NULL, false); /* so it holds no more than are running */
		TAILQ_INSERT_TAIL(&retention->overtaken, file, link);
		return freed_bytes;
	}
	if (file->mark_fd >= 0)
		close(file->mark_fd);
	free(file);
	return freed_bytes;
}

static void expire_by_keep(struct retention *retention, struct archived_file *file)
{
	expire_file(retention, file, retention->starting ? &retention->start_log : NULL);
}

static bool is_too_old(const struct retention *retention, const struct archived_file *file)
{
	uint64_t now_ns = retention->policy.age_ns ? clock_utc_ns() : 0;

	return now_ns - MIN(now_ns, file->written_ns) > retention->policy.age_ns;
}

static bool is_over_budget(const struct retention *retention)
{
	const struct retention_policy *limit = &retention->policy;

	return (limit->bytes && counter_read(&retention->bytes) > limit->bytes) ||
	       (limit->files && counter_read(&retention->file_count) > limit->files);
}

/*
 * Measures again the files whose hooks have ended, since they may be compressed or gone. It stops
 * after `waiting_max` whose hooks have not.
 */
static void follow_hooks(struct retention *retention, size_t waiting_max)
{
	struct archived_file *file = TAILQ_FIRST(&retention->awaiting_hook), *next;

	sweep_overtaken(retention, NULL, false);
	for (size_t waiting = 0; file && waiting < waiting_max; file = next) {
		next = TAILQ_NEXT(file, hook_link);
		if (hook_mark_exists(file->path)) {
			waiting++;
			continue;
		}
		stop_awaiting(retention, file);
		measure_again(retention, file);
	}
}

/* Notices files that others have removed, from where the last audit stopped. */
static void audit(struct retention *retention)
{
	struct archived_file *file = retention->next_to_audit ?: TAILQ_FIRST(&retention->files);

	for (unsigned count = 0; file && count < AUDIT_FILES;
	     count++, file = retention->next_to_audit) {
		/* A compressor at work has both copies for a while. */
		bool in_flux = file->awaits_hook && hook_mark_exists(file->path);

		retention->next_to_audit = TAILQ_NEXT(file, link);
		if ((in_flux || measure_again(retention, file)) && is_too_old(retention, file))
			expire_by_keep(retention, file);
	}
}

/* Stops at the first sidecar for which the disk still has no room. */
static void retry_sidecars(struct retention *retention)
{
	struct archived_file *file =
		retention->owes_sidecars ? TAILQ_FIRST(&retention->files) : NULL;

	while (file && archived_file_retry_sidecar(file))
		file = TAILQ_NEXT(file, link);
	retention->owes_sidecars = file;
}

static void find_oldest_packet(struct retention *retention)
{
	struct archived_file *file = TAILQ_FIRST(&retention->files);
	uint64_t oldest_ns = TIME_NEVER, first_ns, last_ns;
	const struct claim *claim;

	LIST_FOREACH(claim, &retention->claims, link)
		oldest_ns = MIN(oldest_ns, claim->first_ns ?: TIME_NEVER);
	/* The files of several queues overlap in time. */
	for (unsigned i = 0; file && i < OVERLAPPING_FILES; i++, file = TAILQ_NEXT(file, link)) {
		if (file->name.start_s * NS_PER_S > oldest_ns)
			continue;
		archived_file_span(file, &first_ns, &last_ns);
		oldest_ns = MIN(oldest_ns, first_ns ?: TIME_NEVER);
	}
	counter_set(&retention->oldest_ns, oldest_ns == TIME_NEVER ? 0 : oldest_ns);
}

/* Removes the oldest files until the limits hold. */
static void settle_and_unlock(struct retention *retention)
{
	struct archived_file *file, *next;

	if (is_over_budget(retention))
		follow_hooks(retention, HOOKED_FILES);
	for (file = retention->adopted ? TAILQ_FIRST(&retention->files) : NULL;
	     file && (is_over_budget(retention) || is_too_old(retention, file)); file = next) {
		next = TAILQ_NEXT(file, link);
		expire_by_keep(retention, file);
	}
	find_oldest_packet(retention);
	pthread_mutex_unlock(&retention->lock);
}

void retention_adopt(struct retention *retention, struct archived_files *files,
		     const struct hook_queue *hook)
{
	struct archived_file *file;

	pthread_mutex_lock(&retention->lock);
	retention->hook = hook;
	while ((file = TAILQ_FIRST(files))) {
		TAILQ_REMOVE(files, file, link);
		add_file(retention, file);
		if (file->awaits_hook && !hook_mark_exists(file->path))
			stop_awaiting(retention, file);
		if (is_too_old(retention, file))
			expire_by_keep(retention, file);
	}
	retention->adopted = true;
	settle_and_unlock(retention);
}

void retention_begin_start(struct retention *retention)
{
	pthread_mutex_lock(&retention->lock);
	retention->starting = true;
	pthread_mutex_unlock(&retention->lock);
}

void retention_end_start(struct retention *retention)
{
	pthread_mutex_lock(&retention->lock);
	retention->starting = false;
	removal_log_tell(&retention->start_log, retention->notifier, false, retention->title,
			 "to fit its keep");
	pthread_mutex_unlock(&retention->lock);
}

void retention_claim(struct retention *retention, struct claim *claim)
{
	*claim = (struct claim){ 0 };
	pthread_mutex_lock(&retention->lock);
	LIST_INSERT_HEAD(&retention->claims, claim, link);
	counter_add(&retention->file_count, 1);
	settle_and_unlock(retention);
}

/* A file with no packets is not worth closing. */
static uint64_t freeable_in(const struct claim *claim)
{
	return claim->first_ns ? claim->bytes : 0;
}

static void resize_claim(struct retention *retention, struct claim *claim, uint64_t bytes,
			 uint64_t first_ns)
{
	uint64_t freeable_before = freeable_in(claim);

	counter_add(&retention->bytes, bytes - claim->bytes);
	claim->bytes = bytes;
	claim->first_ns = first_ns;
	counter_add(&retention->freeable_bytes, freeable_in(claim) - freeable_before);
}

void retention_grow(struct retention *retention, struct claim *claim, uint64_t bytes,
		    uint64_t first_ns)
{
	pthread_mutex_lock(&retention->lock);
	resize_claim(retention, claim, bytes, first_ns);
	settle_and_unlock(retention);
}

static void end_claim(struct retention *retention, struct claim *claim)
{
	resize_claim(retention, claim, 0, 0);
	LIST_REMOVE(claim, link);
	counter_add(&retention->file_count, -1);
}

void retention_release(struct retention *retention, struct claim *claim)
{
	pthread_mutex_lock(&retention->lock);
	end_claim(retention, claim);
	settle_and_unlock(retention);
}

static struct archived_file *find_unfinished(const struct retention *retention, uint64_t sequence)
{
	struct archived_file *file = TAILQ_FIRST(&retention->files);

	while (file && (!file->unfinished || file->name.sequence < sequence))
		file = TAILQ_NEXT(file, link);
	return file;
}

/* Returns whether there was such a file; a budget may have removed it. */
static bool drop_unfinished(struct retention *retention, const struct archive_name *name,
			    bool from_disk)
{
	struct archived_file *file = find_unfinished(retention, name->sequence);

	if (!file || file->name.sequence != name->sequence)
		return false;
	if (from_disk)
		remove_from_disk(retention, file, false);
	forget_file(retention, file);
	return true;
}

static void add_and_unlock(struct retention *retention, struct archived_file *file)
{
	if (archived_file_measure(file))
		add_file(retention, file);
	else
		free(file);
	settle_and_unlock(retention);
}

int retention_finish(struct retention *retention, struct claim *claim,
		     const struct archive_name *name, int fd, const struct sidecar *sidecar)
{
	char path[PATH_MAX];
	struct archived_file *file =
		archived_file_with_sidecar(retention_path(retention, name, ROLE_CAPTURE, path),
					   retention_has_hook(retention), sidecar);
	int result;

	if (!file) {
		if (claim)
			retention_release(retention, claim);
		return -ENOMEM;
	}
	file->name = *name;
	file->unfinished = true;
	/* No budget can remove a claimed file, so other queues need not wait for its sync. */
	if (claim) {
		result = archived_file_finish(file, fd);
		pthread_mutex_lock(&retention->lock);
		end_claim(retention, claim);
	} else {
		pthread_mutex_lock(&retention->lock);
		result = drop_unfinished(retention, name, false) ? archived_file_finish(file, fd)
								 : -ENOENT;
	}
	retry_sidecars(retention);
	retention->owes_sidecars |= file->sidecar_state == SIDECAR_UNWRITTEN;
	counter_add(claim ? &retention->closed : &retention->recovered, !result);
	add_and_unlock(retention, file);
	return result;
}

bool retention_retry_sidecars(struct retention *retention)
{
	bool mended;

	pthread_mutex_lock(&retention->lock);
	retry_sidecars(retention);
	mended = !retention->owes_sidecars;
	pthread_mutex_unlock(&retention->lock);
	return mended;
}

bool retention_add_loss(struct retention *retention, uint64_t sequence, uint64_t lost,
			const struct loss_detail *detail)
{
	struct archived_file *file;
	bool added;

	pthread_mutex_lock(&retention->lock);
	for (file = TAILQ_LAST(&retention->files, archived_files);
	     file && file->name.sequence > sequence;)
		file = TAILQ_PREV(file, archived_files, link);
	added = file && file->name.sequence == sequence && measure_again(retention, file);
	if (added) {
		file->sidecar.lost += lost;
		loss_detail_add(&file->sidecar.detail, detail);
		file->sidecar_state = SIDECAR_UNWRITTEN;
		added = archived_file_retry_sidecar(file);
		measure_again(retention, file);
	}
	pthread_mutex_unlock(&retention->lock);
	return added;
}

void retention_add(struct retention *retention, struct claim *claim, struct archived_file *file)
{
	pthread_mutex_lock(&retention->lock);
	end_claim(retention, claim);
	counter_add(&retention->closed, 1);
	add_and_unlock(retention, file);
}

void retention_forget(struct retention *retention, const char *path)
{
	struct archived_file *file;

	pthread_mutex_lock(&retention->lock);
	sweep_overtaken(retention, path, false);
	for (file = TAILQ_FIRST(&retention->files); file && strcmp(file->path, path) != 0;)
		file = TAILQ_NEXT(file, link);
	if (file)
		forget_file(retention, file);
	pthread_mutex_unlock(&retention->lock);
}

void retention_visit(struct retention *retention,
		     void (*visit)(void *context, const struct archived_file *file), void *context)
{
	pthread_mutex_lock(&retention->lock);
	for (struct archived_file *file = TAILQ_FIRST(&retention->files); file;
	     file = TAILQ_NEXT(file, link))
		visit(context, file);
	pthread_mutex_unlock(&retention->lock);
}

bool retention_next_unfinished(struct retention *retention, struct archive_name *name)
{
	const struct archived_file *file;

	pthread_mutex_lock(&retention->lock);
	file = find_unfinished(retention, name->sequence);
	if (file)
		*name = file->name;
	pthread_mutex_unlock(&retention->lock);
	return file;
}

void retention_discard(struct retention *retention, const struct archive_name *name)
{
	pthread_mutex_lock(&retention->lock);
	drop_unfinished(retention, name, true);
	settle_and_unlock(retention);
}

void retention_tend(struct retention *retention)
{
	uint64_t now_ns = clock_steady_ns();

	if (now_ns < retention->tend_ns || pthread_mutex_trylock(&retention->lock))
		return;
	retention->tend_ns = now_ns + TEND_EVERY_NS;
	retry_sidecars(retention);
	follow_hooks(retention, HOOKED_FILES);
	if (retention->adopted && now_ns >= retention->audit_ns) {
		retention->audit_ns = now_ns + AUDIT_EVERY_NS;
		audit(retention);
	}
	tell_of_floor(retention, false);
	settle_and_unlock(retention);
}

void retention_conclude(struct retention *retention)
{
	pthread_mutex_lock(&retention->lock);
	follow_hooks(retention, SIZE_MAX);
	tell_of_floor(retention, true);
	settle_and_unlock(retention);
}

uint64_t retention_freeable_bytes(const struct retention *retention)
{
	return retention->adopted ? counter_read(&retention->freeable_bytes) : 0;
}

bool retention_remove_oldest(struct retention *retention, uint64_t *freed_bytes)
{
	bool has_files;

	pthread_mutex_lock(&retention->lock);
	has_files = !TAILQ_EMPTY(&retention->files);
	if (has_files)
		*freed_bytes += expire_file(retention, TAILQ_FIRST(&retention->files),
					    &retention->floor_log);
	settle_and_unlock(retention);
	return has_files;
}

uint64_t retention_ask_to_close(struct retention *retention)
{
	struct claim *claim;
	uint64_t bytes = 0;

	pthread_mutex_lock(&retention->lock);
	LIST_FOREACH(claim, &retention->claims, link) {
		claim->must_close = freeable_in(claim) > 0;
		bytes += freeable_in(claim);
	}
	pthread_mutex_unlock(&retention->lock);
	return bytes;
}

void retention_tell_of_floor(struct retention *retention)
{
	pthread_mutex_lock(&retention->lock);
	tell_of_floor(retention, false);
	pthread_mutex_unlock(&retention->lock);
}
