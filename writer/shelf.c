#include "writer/shelf.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/counter.h"
#include "base/units.h"
#include "writer/shelved_file.h"

/* An audit looks at a few files at a time, so that a long shelf never stalls a writer. */
#define AUDIT_EVERY_NS (10 * NS_PER_S)
#define TEND_EVERY_NS NS_PER_S
enum { AUDIT_FILES = 100, OVERLAPPING_FILES = 64 };

struct shelf {
	struct retention retention;
	const struct notifier *notifier;
	pthread_mutex_t lock;
	bool in_charge, said_stuck, owes_records;
	struct shelved_files files;
	LIST_HEAD(, claim) claims;
	struct shelved_file *next_to_audit; /* NULL: the first */
	uint64_t audit_ns;
	_Atomic uint64_t tend_ns;

	/* Changed under the lock. */
	struct counter closed, recovered, removed, file_count, bytes, oldest_ns;
	char prefix[];
};

struct shelf *shelf_new(const char *directory, const char *name, const struct retention *retention,
			const struct notifier *notifier, struct error *err)
{
	size_t bytes = (size_t)snprintf(NULL, 0, "%s/%s", directory, name) + 1;
	struct shelf *shelf = calloc(1, sizeof(*shelf) + bytes);

	if (!shelf) {
		fail(err, errno, NULL, "cannot allocate an output");
		return NULL;
	}
	shelf->retention = *retention;
	shelf->notifier = notifier;
	pthread_mutex_init(&shelf->lock, NULL);
	TAILQ_INIT(&shelf->files);
	snprintf(shelf->prefix, bytes, "%s/%s", directory, name);
	return shelf;
}

void shelf_free(struct shelf *shelf)
{
	if (!shelf)
		return;
	for (struct shelved_file *file = TAILQ_FIRST(&shelf->files), *next; file; file = next) {
		next = TAILQ_NEXT(file, link);
		free(file);
	}
	free(shelf);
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
		.files_held = counter_read(&shelf->file_count),
		.bytes_held = counter_read(&shelf->bytes),
		.oldest_ns = counter_read(&shelf->oldest_ns),
	};
}

static void add_file(struct shelf *shelf, struct shelved_file *file)
{
	shelved_files_insert(&shelf->files, file);
	counter_add(&shelf->file_count, 1);
	counter_add(&shelf->bytes, file->bytes);
}

static void forget_file(struct shelf *shelf, struct shelved_file *file)
{
	if (shelf->next_to_audit == file)
		shelf->next_to_audit = TAILQ_NEXT(file, link);
	TAILQ_REMOVE(&shelf->files, file, link);
	counter_add(&shelf->file_count, -1);
	counter_add(&shelf->bytes, -file->bytes);
	free(file);
}

/* A file that cannot be removed leaves the budget, or it would cost every newer one its place. */
static bool remove_file(struct shelf *shelf, struct shelved_file *file)
{
	int result = shelved_file_remove(file, shelf->prefix);
	char path[PATH_MAX], text[ERROR_TEXT_MAX];
	struct error err;

	if (result && !shelf->said_stuck) {
		fail(&err, -result, NULL, "cannot remove %s",
		     shelf_path(shelf, &file->name, ROLE_CAPTURE, path));
		notify(shelf->notifier, "%s", error_text(&err, text));
	}
	shelf->said_stuck = result;
	forget_file(shelf, file);
	return !result;
}

static bool expire_file(struct shelf *shelf, struct shelved_file *file)
{
	bool removed = remove_file(shelf, file);

	counter_add(&shelf->removed, removed);
	return removed;
}

static bool is_too_old(const struct shelf *shelf, const struct shelved_file *file)
{
	return shelf->retention.age_ns &&
	       file->written_ns + shelf->retention.age_ns < clock_utc_ns();
}

static bool is_over_budget(const struct shelf *shelf)
{
	const struct retention *limit = &shelf->retention;

	return (limit->bytes && counter_read(&shelf->bytes) > limit->bytes) ||
	       (limit->files && counter_read(&shelf->file_count) > limit->files);
}

/* Notices files that others have removed, from where the last audit stopped. */
static void audit(struct shelf *shelf)
{
	struct shelved_file *file = shelf->next_to_audit ?: TAILQ_FIRST(&shelf->files);

	for (unsigned count = 0; file && count < AUDIT_FILES;
	     count++, file = shelf->next_to_audit) {
		uint64_t bytes_before = file->bytes;

		shelf->next_to_audit = TAILQ_NEXT(file, link);
		if (!shelved_file_measure(file, shelf->prefix)) {
			if (errno == ENOENT)
				remove_file(shelf, file);
			continue;
		}
		counter_add(&shelf->bytes, file->bytes - bytes_before);
		if (is_too_old(shelf, file))
			expire_file(shelf, file);
	}
}

static void mend_records(struct shelf *shelf)
{
	struct shelved_file *file = shelf->owes_records ? TAILQ_FIRST(&shelf->files) : NULL;

	while (file && shelved_file_mend(file, shelf->prefix))
		file = TAILQ_NEXT(file, link);
	shelf->owes_records = file;
}

static void find_oldest_packet(struct shelf *shelf)
{
	struct shelved_file *file = TAILQ_FIRST(&shelf->files);
	uint64_t oldest_ns = TIME_NEVER;

	for (struct claim *claim = LIST_FIRST(&shelf->claims); claim;
	     claim = LIST_NEXT(claim, link))
		oldest_ns = MIN(oldest_ns, claim->first_ns ?: TIME_NEVER);
	/* The files of several queues overlap in time. */
	for (unsigned i = 0; file && i < OVERLAPPING_FILES; i++, file = TAILQ_NEXT(file, link))
		if (file->name.start_s * NS_PER_S <= oldest_ns)
			oldest_ns = MIN(oldest_ns,
					shelved_file_first_ns(file, shelf->prefix) ?: TIME_NEVER);
	counter_set(&shelf->oldest_ns, oldest_ns == TIME_NEVER ? 0 : oldest_ns);
}

static void settle_and_unlock(struct shelf *shelf)
{
	struct shelved_file *file = shelf->in_charge ? TAILQ_FIRST(&shelf->files) : NULL, *next;

	for (; file && (is_over_budget(shelf) || is_too_old(shelf, file)); file = next) {
		next = TAILQ_NEXT(file, link);
		expire_file(shelf, file);
	}
	find_oldest_packet(shelf);
	pthread_mutex_unlock(&shelf->lock);
}

int shelf_scan(struct shelf *shelf, bool in_charge, struct archive_name *newest, struct error *err)
{
	struct listing listing;
	int result = shelved_files_list(shelf->prefix, in_charge, &listing);
	struct shelved_file *file;

	pthread_mutex_lock(&shelf->lock);
	while ((file = TAILQ_FIRST(&listing.files))) {
		TAILQ_REMOVE(&listing.files, file, link);
		add_file(shelf, file);
	}
	shelf->in_charge = in_charge && !result;
	settle_and_unlock(shelf);
	*newest = listing.newest;
	if (listing.strangers)
		notify(shelf->notifier,
		       "%s-*: leaving alone %u file%s that rcap has no record of writing",
		       shelf->prefix, listing.strangers, plural(listing.strangers));
	return result ? fail(err, -result, NULL, "cannot list %s-*", shelf->prefix) : 0;
}

void shelf_claim(struct shelf *shelf, struct claim *claim)
{
	*claim = (struct claim){ 0 };
	pthread_mutex_lock(&shelf->lock);
	LIST_INSERT_HEAD(&shelf->claims, claim, link);
	counter_add(&shelf->file_count, 1);
	settle_and_unlock(shelf);
}

void shelf_grow(struct shelf *shelf, struct claim *claim, uint64_t bytes, uint64_t first_ns)
{
	pthread_mutex_lock(&shelf->lock);
	counter_add(&shelf->bytes, bytes - claim->bytes);
	claim->bytes = bytes;
	claim->first_ns = first_ns;
	settle_and_unlock(shelf);
}

static void end_claim(struct shelf *shelf, struct claim *claim)
{
	LIST_REMOVE(claim, link);
	counter_add(&shelf->file_count, -1);
	counter_add(&shelf->bytes, -claim->bytes);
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
		remove_file(shelf, file);
	else
		forget_file(shelf, file);
	return true;
}

int shelf_finish(struct shelf *shelf, struct claim *claim, const struct archive_name *name, int fd,
		 const struct file_record *record)
{
	struct shelved_file *file = malloc(sizeof(*file));
	int result;

	if (!file) {
		if (claim)
			shelf_release(shelf, claim);
		return -ENOMEM;
	}
	*file = (struct shelved_file){
		.name = *name, .unfinished = true, .record_state = RECORD_KNOWN, .record = *record
	};
	/* No budget can remove a claimed file, so other queues need not wait for its sync. */
	if (claim) {
		result = shelved_file_finish(file, shelf->prefix, fd);
		pthread_mutex_lock(&shelf->lock);
		end_claim(shelf, claim);
	} else {
		pthread_mutex_lock(&shelf->lock);
		result = drop_unfinished(shelf, name, false)
				 ? shelved_file_finish(file, shelf->prefix, fd)
				 : -ENOENT;
	}
	mend_records(shelf);
	shelf->owes_records |= file->record_state == RECORD_UNWRITTEN;
	counter_add(claim ? &shelf->closed : &shelf->recovered, !result);
	if (shelved_file_measure(file, shelf->prefix))
		add_file(shelf, file);
	else
		free(file);
	settle_and_unlock(shelf);
	return result;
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
	if (shelf->in_charge && now_ns >= shelf->audit_ns) {
		shelf->audit_ns = now_ns + AUDIT_EVERY_NS;
		audit(shelf);
	}
	settle_and_unlock(shelf);
}

uint64_t shelf_oldest_written_ns(struct shelf *shelf)
{
	uint64_t time_ns = TIME_NEVER;

	pthread_mutex_lock(&shelf->lock);
	if (shelf->in_charge && !TAILQ_EMPTY(&shelf->files))
		time_ns = TAILQ_FIRST(&shelf->files)->written_ns;
	pthread_mutex_unlock(&shelf->lock);
	return time_ns;
}

uint64_t shelf_remove_oldest(struct shelf *shelf)
{
	struct shelved_file *file;
	uint64_t bytes = 0;

	pthread_mutex_lock(&shelf->lock);
	file = TAILQ_FIRST(&shelf->files);
	if (file) {
		bytes = file->disk_bytes;
		if (!expire_file(shelf, file))
			bytes = 0;
	}
	settle_and_unlock(shelf);
	return bytes;
}
