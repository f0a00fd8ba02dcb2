#include "capture/file/inventory.h"

#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <malloc.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "base/units.h"
#include "capture/file/copies.h"
#include "format/holes.h"
#include "format/pcap/pcap.h"

#define OPEN_FILES_MEMORY_AMPLE (128 * MIB)
#define OPEN_FILES_MEMORY_MAX (1024 * MIB)
/* Saving memory reads frames again, which from a store means downloading them again. */
#define REMOTE_FILES_MEMORY_AMPLE (896 * MIB)
/* An adapter that keeps TAI stamps packets later than the clock that dates their file. */
#define STAMP_LEAD_MAX_NS (60 * NS_PER_S)

void file_close(struct inventory *inventory, struct file *file)
{
	if (!file->open)
		return;
	inventory->memory_bytes -= file->open->memory_bytes;
	excerpt_destroy(&file->open->excerpt);
	reader_close(&file->open->reader);
	free(file->open);
	file->open = NULL;
	inventory->open_count--;
}

int file_open(struct inventory *inventory, struct file *file, enum input_manner manner, bool peeks,
	      struct error *err)
{
	file->open = calloc(1, sizeof(*file->open));
	if (!file->open)
		return fail(err, errno, NULL, "%s", file->path);
	inventory->open_count++;
	file->open->reader = (struct reader){ .links = inventory->links,
					      .recording = file->recording,
					      .recorder = file->recorder,
					      .annotations = inventory->annotations,
					      .drops = file->drops,
					      .peeks = peeks };
	if (!reader_start(&file->open->reader, file->path,
			  manner | (file->growing ? INPUT_GROWING : 0), err))
		return 0;
	if (err->code == EMFILE)
		err->remedy = "raise the limit on open files (ulimit -n)";
	return -1;
}

void file_save_memory(const struct inventory *inventory, struct file *file)
{
	if (inventory->memory_bytes >
	    (inventory->choice.remote ? REMOTE_FILES_MEMORY_AMPLE : OPEN_FILES_MEMORY_AMPLE))
		input_save_memory(&file->open->reader.input);
}

int file_count_memory(struct inventory *inventory, struct file *file, struct error *err)
{
	struct open_file *open = file->open;
	size_t bytes = sizeof(*open) + input_memory_bytes(&open->reader.input);

	inventory->memory_bytes += bytes - open->memory_bytes;
	open->memory_bytes = bytes;
	if (inventory->memory_bytes <= OPEN_FILES_MEMORY_MAX)
		return 0;
	malloc_trim(0); /* or the files given up before would still take theirs */
	return fail(err, 0, "read fewer of them at once, or decompress them first",
		    "%s is not read to its end: the files that overlap in time need more than "
		    "the limit of %zu MiB of memory",
		    file->path, OPEN_FILES_MEMORY_MAX / MIB);
}

/* The latest that the file's last packet can be stamped. */
static uint64_t ended_ns(const struct file *file)
{
	return MAX(file->modified_ns + STAMP_LEAD_MAX_NS, file->time_ns);
}

/*
 * Whether a file that vanished may have held wanted packets. Retention removes old files during a
 * search for recent ones, and rotation removes files that stayed empty.
 */
static bool would_be_missed(const struct inventory *inventory, const struct file *file)
{
	if (!file->time_ns && has_unfinished_name(file->path))
		return false;
	return window_meets(inventory->window, file->time_ns, ended_ns(file));
}

void file_failed(struct inventory *inventory, const struct file *file, const struct error *err)
{
	enum shortfall shortfall = SHORTFALL_LASTING;
	struct error removed;

	if (file->listed && (err->code == ENOENT || err->code == ESTALE)) {
		fail(&removed, 0, NULL, "%s was removed before all of it was read", file->path);
		if (would_be_missed(inventory, file))
			unread_add(&inventory->unread, &removed);
		return;
	}
	if (file->growing && file->open)
		shortfall = shortfall_of(&file->open->reader, err);
	if (shortfall == SHORTFALL_PASSING)
		notify(inventory->unread.notifier,
		       "%s ends inside a record; it may still be growing", file->path);
	else if (shortfall == SHORTFALL_LASTING)
		unread_add(&inventory->unread, err);
}

/*
 * Counts the file that has just been opened among the captures. With `closes`, notes its first
 * stamp and closes it until the merge gets there. Returns the link of its first packet if that was
 * read, or else of its first interface, or -1.
 */
static int admit(struct inventory *inventory, bool closes)
{
	struct file *file = &inventory->files[inventory->file_count++];
	struct open_file *open = file->open;
	int link = open->reader.file_link_count ? open->reader.file_links[0].link : -1;
	struct error later;

	inventory->nano |= open->reader.nano;
	inventory->has_pcapng |= open->reader.is_pcapng;
	inventory->total_bytes += open->reader.input.size_bytes;
	if (!closes)
		return link;
	if (reader_read_one(&open->reader, &open->batch, &later) == READ_MORE) {
		file->time_ns = open->batch.packets[0].time_ns;
		link = open->batch.packets[0].link;
		inventory->has_packets[link] = true;
	}
	file_close(inventory, file);
	return link;
}

/* A name that is wrong, or leads to no capture, is better refused before any output is opened. */
static bool is_bad_argument(const struct file *file, const struct error *why)
{
	if (why->code || !file->open)
		return why->code != EACCES && why->code != EIO;
	return file->open->reader.holds_no_packets ||
	       file->open->reader.input.file_bytes < sizeof(struct pcap_head);
}

struct name_stem {
	const char *text;
	size_t length;
	struct file *file;
};

/* From NAME-20260102T030405Z-00000001[-q2].pcap[ng], and whatever a hook has added to that. */
size_t output_name_length(const char *name)
{
#define D2 "[0-9][0-9]"
	static const char rest[] = "-" D2 D2 D2 D2 "T" D2 D2 D2 "Z-" D2 D2 D2 D2
				   "*([0-9])?(-q+([0-9])).pcap?(ng)?(.*)";

	for (const char *dash = strchr(name, '-'); dash; dash = strchr(dash + 1, '-'))
		if (!fnmatch(rest, dash, FNM_EXTMATCH))
			return (size_t)(dash - name);
	return 0;
}

static struct name_stem stem_of(struct file *file)
{
	const char *slash = strrchr(file->path, '/'), *name = slash ? slash + 1 : file->path;

	return (struct name_stem){ name, output_name_length(name), file };
}

static int take_input(struct inventory *inventory, struct listed_file *input, bool listed,
		      bool alone, int *link, struct error *err)
{
	struct file *file = &inventory->files[inventory->file_count];
	bool regular = S_ISREG(input->mode), closes = regular && !alone;
	int result = 0;

	*file = (struct file){ .path = input->path,
			       .modified_ns = input->modified_ns,
			       .listed = listed,
			       .growing = listed || (regular && is_being_written(input->path)) };
	if (listed_file_check(input, err)) {
		unread_add(&inventory->unread, err);
		return 0;
	}
	if (inventory->choice.keeps_recordings_apart)
		file->recording =
			recordings_add(&inventory->recordings, file->path, stem_of(file).length);
	if (!file_open(inventory, file, closes ? INPUT_FRUGAL : INPUT_FAST, closes, err)) {
		int first = admit(inventory, closes);

		*link = *link < 0 ? first : *link;
		input->is_capture = true;
		return 0;
	}
	if (!listed && is_bad_argument(file, err))
		result = -1;
	else
		file_failed(inventory, file, err);
	file_close(inventory, file);
	return result;
}

static int add_path(struct file_list *inputs, const char *path, struct error *err)
{
	struct file_list found = { 0 };
	struct stat status = { 0 };
	char *copy;
	int result;

	if (!is_directory(path)) {
		if (strcmp(path, "-") != 0 && input_stat(path, &status))
			status = (struct stat){ 0 };
		if (!(copy = strdup(path)))
			return fail(err, errno, NULL, "%s", path);
		return file_list_add(inputs, listed_file_of(copy, &status), err);
	}
	result = directory_list(&found, path, err);
	for (size_t i = 0; !result && i < found.count; i++) {
		result = file_list_add(inputs, found.files[i], err);
		found.files[i].path = NULL;
	}
	file_list_free(&found);
	return result;
}

/* Sets where each path's inputs end. */
static int list_inputs(struct inventory *inventory, const char *const *paths, unsigned count,
		       size_t *ends, struct error *err)
{
	unsigned standard_inputs = 0;

	for (unsigned i = 0; i < count; i++) {
		if (add_path(&inventory->inputs, paths[i], err)) {
			if (count == 1 || err->code != EACCES)
				return -1;
			unread_add(&inventory->unread, err);
		}
		ends[i] = inventory->inputs.count;
		standard_inputs += !strcmp(paths[i], "-");
	}
	if (standard_inputs > 1)
		return fail(err, 0, "name - once", "standard input cannot be read twice");
	inventory->file_count = 0;
	inventory->files = calloc(inventory->inputs.count + 1, sizeof(*inventory->files));
	return inventory->files ? 0 : fail(err, errno, NULL, "cannot allocate a source");
}

static bool is_left_out(const struct inventory *inventory, const char *path)
{
	const struct file_choice *choice = &inventory->choice;

	return choice->leaves_out && choice->leaves_out(choice->context, path);
}

static int take_inputs(struct inventory *inventory, const char *const *paths, unsigned count,
		       const size_t *ends, struct error *err)
{
	size_t next = 0;

	for (unsigned i = 0; i < count; i++) {
		unsigned files_before = inventory->file_count;
		unsigned before = files_before + inventory->unread.count;
		bool listed = is_directory(paths[i]);
		int link = -1;

		for (; next < ends[i]; next++) {
			struct listed_file *input = &inventory->inputs.files[next];

			if (!is_left_out(inventory, input->path) &&
			    take_input(inventory, input, listed, count == 1 && !listed, &link, err))
				return -1;
		}
		inventory->paths[i] = (struct named_path){ (uint16_t)MAX(link, 0),
							   inventory->file_count > files_before };
		if (count > 1 && before == inventory->file_count + inventory->unread.count &&
		    !inventory->choice.leaves_out && !access(paths[i], R_OK))
			notify(inventory->unread.notifier, "%s holds no capture", paths[i]);
	}
	if (inventory->file_count)
		return 0;
	if (unread_conclude(&inventory->unread, err))
		return -1;
	return fail(err, 0, NULL, "%s holds no capture", count > 1 ? "what -r names" : paths[0]);
}

static int take_paths(struct inventory *inventory, const char *const *paths, unsigned count,
		      struct error *err)
{
	size_t *ends = calloc(count, sizeof(*ends));
	int result;

	if (!ends)
		return fail(err, ENOMEM, NULL, "cannot allocate a source");
	result = list_inputs(inventory, paths, count, ends, err) ||
		 take_inputs(inventory, paths, count, ends, err);
	free(ends);
	return result;
}

static int take_remote(struct inventory *inventory, const struct remote_files *remote,
		       struct error *err)
{
	inventory->unread.count = remote->unread.count;
	inventory->unread.first = remote->unread.first;
	inventory->file_count = 0;
	if (!(inventory->files = calloc(remote->count + 1, sizeof(*inventory->files))))
		return fail(err, errno, NULL, "cannot allocate a source");
	for (size_t i = 0; i < remote->count; i++) {
		const struct remote_file *file = &remote->files[i];

		for (unsigned j = 0; j < file->link_count; j++)
			if (link_table_add(inventory->links, &file->links[j], err) < 0)
				return fail(err, 0, "narrow the filter or the time window",
					    "more than %d recorders may hold such packets",
					    LINKS_MAX);
		inventory->files[inventory->file_count++] =
			(struct file){ .path = file->path,
				       .recorder = file->recorder,
				       .recording = file->recording,
				       .time_ns = file->first_ns };
		inventory->nano |= file->nano;
		inventory->has_pcapng |= file->is_pcapng;
		inventory->total_bytes += file->bytes;
	}
	return 0;
}

static int compare_recorders(const struct name_stem *a, const struct name_stem *b)
{
	return a->file->recorder ? COMPARE(a->file->recording, b->file->recording) : 0;
}

static int compare_stems(const void *left, const void *right)
{
	const struct name_stem *a = left, *b = right;
	int order = compare_recorders(a, b) ?: COMPARE(a->length, b->length);

	return order ?: memcmp(a->text, b->text, a->length);
}

/*
 * Numbers the outputs by the stems of their files' names. Directories would not do, since an
 * output's stripes lie in several. A recorder's only output needs no number.
 */
static int number_outputs(struct inventory *inventory, struct error *err)
{
	struct name_stem *names = calloc(inventory->file_count + 1, sizeof(*names));
	size_t count = 0;

	if (!names)
		return fail(err, errno, NULL, "cannot allocate a source");
	for (unsigned i = 0; i < inventory->file_count; i++) {
		names[count] = stem_of(&inventory->files[i]);
		count += names[count].length > 0;
	}
	qsort(names, count, sizeof(*names), compare_stems);
	for (size_t i = 0, end = 0; i < count; i++) {
		if (i == end) {
			while (end < count && !compare_recorders(&names[i], &names[end]))
				end++;
			if (!compare_stems(&names[i], &names[end - 1])) {
				i = end - 1;
				continue;
			}
		}
		inventory->output_count += !i || compare_stems(&names[i - 1], &names[i]);
		names[i].file->output = NO_OUTPUT + inventory->output_count;
	}
	free(names);
	return 0;
}

/*
 * When a file of `rcap run` began, by its name or its first packet, since a hole may have taken the
 * first packets. 0 for a file of any other name.
 */
static uint64_t began_ns(struct file *file)
{
	struct name_stem name = stem_of(file);
	struct tm time = { 0 };
	uint64_t named_ns;

	if (!name.length || !strptime(name.text + name.length, "-%Y%m%dT%H%M%S", &time))
		return 0;
	named_ns = (uint64_t)timegm(&time) * NS_PER_S;
	return MIN(named_ns, file->time_ns ?: named_ns);
}

static void tell_of_holes(const struct inventory *inventory, struct file *file)
{
	struct holes holes;
	struct stat status;

	if (!file->modified_ns || /* standard input, or remote */
	    !window_meets(inventory->window, began_ns(file), ended_ns(file)))
		return;
	holes = holes_of(file->path);
	if (holes.count)
		notify(inventory->unread.notifier,
		       "%s had %" PRIu64 " hole%s of %" PRIu64
		       " bytes when it was recovered, so packets are missing%s",
		       file->path, holes.count, plural(holes.count), holes.bytes,
		       holes.kept ? "; the bytes are in its " DAMAGED_SUFFIX " file" : "");
	/* One that was cut between two packets reads like a whole one. */
	if (holes.written_bytes && !input_stat(file->path, &status) &&
	    (uint64_t)status.st_size < holes.written_bytes)
		notify(inventory->unread.notifier,
		       "%s has %" PRIu64 " of the %" PRIu64
		       " bytes that were written, so packets are missing",
		       file->path, (uint64_t)status.st_size, holes.written_bytes);
}

int inventory_take(struct inventory *inventory, const char *const *paths, unsigned count,
		   struct error *err)
{
	/* For files that describe no interface. */
	static const struct link ethernet = { .linktype = LINK_ETHERNET, .snaplen = SNAPLEN_MAX };
	const struct remote_files *remote = inventory->choice.remote;

	if (!(inventory->paths = calloc(count, sizeof(*inventory->paths))))
		return fail(err, ENOMEM, NULL, "cannot allocate a source");
	if ((remote ? take_remote(inventory, remote, err)
		    : take_paths(inventory, paths, count, err)) ||
	    number_outputs(inventory, err) ||
	    (!inventory->links->count && link_table_add(inventory->links, &ethernet, err)))
		return -1;
	for (unsigned i = 0; i < inventory->file_count; i++) {
		if (inventory->files[i].open && !inventory->files[i].open->reader.input.regular)
			inventory->total_bytes = 0;
		tell_of_holes(inventory, &inventory->files[i]);
	}
	return 0;
}

void inventory_destroy(struct inventory *inventory)
{
	for (unsigned i = 0; i < inventory->file_count; i++)
		file_close(inventory, &inventory->files[i]);
	file_list_free(&inventory->inputs);
	free(inventory->paths);
	free(inventory->files);
}
