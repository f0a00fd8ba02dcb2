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

static int open_as(struct inventory *inventory, struct file *file, enum input_manner manner,
		   bool peeks, struct error *err)
{
	file->open = calloc(1, sizeof(*file->open));
	if (!file->open)
		return fail(err, errno, NULL, "%s", file->path);
	inventory->open_count++;
	file->open->reader = (struct reader){ .links = inventory->links,
					      .annotations = inventory->annotations,
					      .peeks = peeks };
	if (!reader_start(&file->open->reader, file->path,
			  manner | (file->growing ? INPUT_GROWING : 0), err))
		return 0;
	if (err->code == EMFILE)
		err->remedy = "raise the limit on open files (ulimit -n)";
	return -1;
}

int file_open(struct inventory *inventory, struct file *file, enum input_manner manner,
	      struct error *err)
{
	return open_as(inventory, file, manner, false, err);
}

void file_save_memory(const struct inventory *inventory, struct file *file)
{
	if (inventory->memory_bytes > OPEN_FILES_MEMORY_AMPLE)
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

/* At the latest. */
static uint64_t ended_ns(const struct file *file)
{
	return MAX(file->modified_ns + STAMP_LEAD_MAX_NS, file->time_ns);
}

/* Retention removes old files during a search for recent packets, and rotation empty ones. */
static bool would_be_missed(const struct inventory *inventory, const struct file *file)
{
	if (!file->time_ns && file->path[finished_name_length(file->path)])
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
 * Takes on the open file that follows the last, and learns when it begins if it is to be closed.
 * Returns the link of its first packet, or else of its first interface, or -1.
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
static bool is_parse_error(const struct file *file, const struct error *why)
{
	if (why->code || !file->open)
		return why->code != EACCES && why->code != EIO;
	return file->open->reader.holds_no_packets ||
	       file->open->reader.input.file_bytes < sizeof(struct pcap_head);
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
	if (!open_as(inventory, file, closes ? INPUT_FRUGAL : INPUT_FAST, closes, err)) {
		int first = admit(inventory, closes);

		*link = *link < 0 ? first : *link;
		input->is_capture = true;
		return 0;
	}
	if (!listed && is_parse_error(file, err))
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
		if (strcmp(path, "-") != 0 && stat(path, &status))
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

static int take_inputs(struct inventory *inventory, const char *const *paths, unsigned count,
		       const size_t *ends, struct error *err)
{
	size_t next = 0;

	for (unsigned i = 0; i < count; i++) {
		unsigned files_before = inventory->file_count;
		unsigned before = files_before + inventory->unread.count;
		bool listed = is_directory(paths[i]);
		int link = -1;

		while (next < ends[i])
			if (take_input(inventory, &inventory->inputs.files[next++], listed,
				       count == 1 && !listed, &link, err))
				return -1;
		inventory->paths[i] = (struct named_path){ (uint16_t)MAX(link, 0),
							   inventory->file_count > files_before };
		if (count > 1 && before == inventory->file_count + inventory->unread.count &&
		    !access(paths[i], R_OK))
			notify(inventory->unread.notifier, "%s holds no capture", paths[i]);
	}
	if (inventory->file_count)
		return 0;
	if (unread_conclude(&inventory->unread, err))
		return -1;
	return fail(err, 0, NULL, "%s holds no capture", count > 1 ? "what -r names" : paths[0]);
}

struct inventory_output_name {
	const char *text;
	size_t length;
	struct file *file;
};

/* From NAME-20260102T030405Z-00000001[-q2].pcap[ng], and whatever a hook has added to that. */
static struct inventory_output_name output_name_of(struct file *file)
{
#define D2 "[0-9][0-9]"
	static const char rest[] = "-" D2 D2 D2 D2 "T" D2 D2 D2 "Z-" D2 D2 D2 D2
				   "*([0-9])?(-q+([0-9])).pcap?(ng)?(.*)";
	const char *slash = strrchr(file->path, '/'), *name = slash ? slash + 1 : file->path;

	for (const char *dash = strchr(name, '-'); dash; dash = strchr(dash + 1, '-'))
		if (!fnmatch(rest, dash, FNM_EXTMATCH))
			return (struct inventory_output_name){ name, (size_t)(dash - name), file };
	return (struct inventory_output_name){ 0 };
}

static int compare_output_names(const void *left, const void *right)
{
	const struct inventory_output_name *a = left, *b = right;

	if (a->length != b->length)
		return a->length < b->length ? -1 : 1;
	return memcmp(a->text, b->text, a->length);
}

/* Not by directory: an output's stripes lie in several. */
static int number_outputs(struct inventory *inventory, struct error *err)
{
	struct inventory_output_name *names = calloc(inventory->file_count, sizeof(*names));
	size_t count = 0;

	if (!names)
		return fail(err, errno, NULL, "cannot allocate a source");
	for (unsigned i = 0; i < inventory->file_count; i++) {
		names[count] = output_name_of(&inventory->files[i]);
		count += names[count].length > 0;
	}
	qsort(names, count, sizeof(*names), compare_output_names);
	for (size_t i = 0; i < count; i++) {
		inventory->output_count += !i || compare_output_names(&names[i - 1], &names[i]);
		names[i].file->output = NO_OUTPUT + inventory->output_count;
	}
	free(names);
	return 0;
}

/* A hole may have taken the first packets, so the file's name is asked too. 0 if it does not say.
 */
static uint64_t began_ns(struct file *file)
{
	struct inventory_output_name name = output_name_of(file);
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

	if (!file->modified_ns || /* standard input */
	    !window_meets(inventory->window, began_ns(file), ended_ns(file)))
		return;
	holes = holes_of(file->path);
	if (holes.count)
		notify(inventory->unread.notifier,
		       "%s had %" PRIu64 " hole%s of %" PRIu64
		       " bytes when it was recovered, so packets are missing%s",
		       file->path, holes.count, plural(holes.count), holes.bytes,
		       holes.kept ? "; the bytes are in its " DAMAGED_SUFFIX " file" : "");
}

int inventory_take(struct inventory *inventory, const char *const *paths, unsigned count,
		   struct error *err)
{
	/* For files that describe no interface. */
	static const struct link ethernet = { .linktype = LINK_ETHERNET, .snaplen = SNAPLEN_MAX };
	size_t *ends = calloc(count, sizeof(*ends));
	int result;

	inventory->paths = calloc(count, sizeof(*inventory->paths));
	if (!ends || !inventory->paths)
		result = fail(err, ENOMEM, NULL, "cannot allocate a source");
	else
		result = list_inputs(inventory, paths, count, ends, err) ||
			 take_inputs(inventory, paths, count, ends, err);
	free(ends);
	if (result || number_outputs(inventory, err) ||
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
