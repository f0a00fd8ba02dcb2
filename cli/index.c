/* `rcap index`: indexes captures, or lists what they hold. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "base/units.h"
#include "capture/file/unread.h"
#include "cli/commands.h"
#include "cli/term/archive_list.h"
#include "cli/term/console.h"
#include "format/foreign.h"
#include "format/index/index.h"
#include "format/index/indexer.h"

struct indexing {
	bool list, force, failed;
	unsigned made, current;
	struct archive_list archive_list;
	struct link_table links;
};

static int index_file(struct indexing *indexing, struct reader *reader, bool listed,
		      struct error *err)
{
	const char *path = reader->input.name;
	char text[ERROR_TEXT_MAX];

	if (indexing->force ? index_is_live(path) : index_is_current(reader)) {
		indexing->current++;
		return 0;
	}
	if (index_capture(reader, NULL, err)) {
		if (!reader->input.torn || shortfall_of(reader, err) == SHORTFALL_LASTING ||
		    (!listed && !is_being_written(path)))
			return -1;
		console_say("%s; it is indexed up to there", error_text(err, text));
	}
	indexing->made++;
	return 0;
}

/*
 * `listed`: the file was found in a directory, and not named. A recorder may be at work there, so
 * such a file may vanish or be incomplete without that being an error.
 */
static int visit(struct indexing *indexing, const char *path, bool listed, struct error *err)
{
	struct reader reader;
	int result;

	if (indexing->list && is_named_like_flow_file(path)) {
		result = archive_list_add_flows(&indexing->archive_list, path, err);
		return result && !(listed && err->code == ENOENT) ? -1 : 0;
	}
	indexing->links.count = 0;
	result = reader_open(&reader, path, INPUT_FAST | INPUT_GROWING, &indexing->links, err);
	if (result && listed && shortfall_of(&reader, err) != SHORTFALL_LASTING)
		result = 0;
	else if (!result && indexing->list)
		result = archive_list_add(&indexing->archive_list, &reader, err);
	else if (!result)
		result = index_file(indexing, &reader, listed, err);
	reader_close(&reader);
	return result && !(listed && err->code == ENOENT) ? -1 : 0;
}

static void complain(struct indexing *indexing, const struct error *err)
{
	console_error(err);
	indexing->failed = true;
}

static int visit_path(struct indexing *indexing, const char *path, struct error *err)
{
	struct file_list list = { 0 };
	struct stat status;
	int result;

	if (!strcmp(path, "-") ||
	    (!stat(path, &status) && !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode)))
		return fail(err, 0, NULL, "%s is not a file or a directory", path);
	if (!is_directory(path))
		return visit(indexing, path, false, err);
	result = (indexing->list ? directory_list_with_flows : directory_list)(&list, path, err);
	for (size_t i = 0; !result && i < list.count; i++)
		if (listed_file_check(&list.files[i], err) ||
		    visit(indexing, list.files[i].path, true, err))
			complain(indexing, err);
	file_list_free(&list);
	return result;
}

static int visit_all(struct indexing *indexing, char **paths, int count)
{
	struct error err;

	tzset();
	signal(SIGXFSZ, SIG_IGN);
	for (int i = 0; i < count; i++)
		if (visit_path(indexing, paths[i], &err))
			complain(indexing, &err);
	if (!indexing->failed && !indexing->made && !indexing->current &&
	    !indexing->archive_list.count) {
		fail(&err, 0, NULL, "found no capture");
		complain(indexing, &err);
	}
	if (indexing->archive_list.count)
		archive_list_print(&indexing->archive_list);
	else if (indexing->made || indexing->current)
		printf("indexed %u file%s; %u already had an index\n", indexing->made,
		       plural(indexing->made), indexing->current);
	return indexing->failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int run(struct command_line *line)
{
	static struct indexing indexing; /* its link table is large */
	int status;

	indexing.force = line->flags['f'].times;
	indexing.list = line->flags['l'].times;
	if (indexing.force && indexing.list)
		return command_refuse(line, "--list writes nothing, so --force does not apply");
	if (!line->word_count)
		return command_refuse(line, "index needs a file or a directory");
	status = visit_all(&indexing, line->words, line->word_count);
	archive_list_free(&indexing.archive_list);
	return status;
}

static const struct option flags[] = {
	{ "force", no_argument, NULL, 'f' },
	{ "help", no_argument, NULL, 'h' },
	{ "list", no_argument, NULL, 'l' },
	{ 0 },
};

const struct command command_index = {
	.usage = "Usage: rcap index [--force | --list] FILE|DIR...",
	.about = "Writes an index beside each capture, so that rcap -r finds a flow at once.\n"
		 "  --force  even where the index is up to date\n"
		 "  --list   only show time span, size, packets, gaps and losses\n",
	.flags = flags,
	.run = run,
};
