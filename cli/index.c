/* `rcap index`: indexes captures, or lists what they hold. */
#include <errno.h>
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/units.h"
#include "capture/file/unread.h"
#include "cli/commands.h"
#include "cli/term/archive_list.h"
#include "cli/term/console.h"
#include "format/index/indexer.h"

#define USAGE "Usage: rcap index [--force | --list] FILE|DIR..."

struct indexing {
	bool list, force, failed;
	unsigned made, current;
	struct archive_list archive_list;
	struct link_table links;
};

static int index_file(struct indexing *run, struct reader *reader, bool listed, struct error *err)
{
	const char *path = reader->input.name;
	char text[ERROR_TEXT_MAX];

	if (run->force ? index_is_live(path) : index_is_current(reader)) {
		run->current++;
		return 0;
	}
	if (index_capture(reader, NULL, err)) {
		if (!reader->input.torn || shortfall_of(reader, err) == SHORTFALL_LASTING ||
		    (!listed && !is_being_written(path)))
			return -1;
		console_say("%s; it is indexed up to there", error_text(err, text));
	}
	run->made++;
	return 0;
}

static int visit(struct indexing *run, const char *path, bool listed, struct error *err)
{
	struct reader reader;
	int result;

	run->links.count = 0;
	result = reader_open(&reader, path, INPUT_FAST | INPUT_GROWING, &run->links, err);
	if (result && listed && shortfall_of(&reader, err) != SHORTFALL_LASTING)
		result = 0;
	else if (!result && run->list)
		result = archive_list_add(&run->archive_list, &reader, err);
	else if (!result)
		result = index_file(run, &reader, listed, err);
	reader_close(&reader);
	return result && !(listed && err->code == ENOENT) ? -1 : 0;
}

static void complain(struct indexing *run, const struct error *err)
{
	console_error(err);
	run->failed = true;
}

static int visit_path(struct indexing *run, const char *path, struct error *err)
{
	struct file_list list = { 0 };
	struct stat status;
	int result;

	if (!strcmp(path, "-") ||
	    (!stat(path, &status) && !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode)))
		return fail(err, 0, NULL, "%s is not a file or a directory", path);
	if (!is_directory(path))
		return visit(run, path, false, err);
	result = directory_list(&list, path, err);
	for (size_t i = 0; !result && i < list.count; i++)
		if (listed_file_check(&list.files[i], err) ||
		    visit(run, list.files[i].path, true, err))
			complain(run, err);
	file_list_free(&list);
	return result;
}

static int visit_all(struct indexing *run, char **paths, int count)
{
	struct error err;

	tzset();
	signal(SIGXFSZ, SIG_IGN);
	for (int i = 0; i < count; i++)
		if (visit_path(run, paths[i], &err))
			complain(run, &err);
	if (!run->failed && !run->made && !run->current && !run->archive_list.count) {
		fail(&err, 0, NULL, "found no capture");
		complain(run, &err);
	}
	if (run->archive_list.count)
		archive_list_print(&run->archive_list);
	else if (run->made || run->current)
		printf("indexed %u file%s; %u already had an index\n", run->made, plural(run->made),
		       run->current);
	return run->failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int parse_and_run(struct indexing *run, int argc, char **argv)
{
	static const struct option flags[] = {
		{ "force", no_argument, NULL, 'f' },
		{ "help", no_argument, NULL, 'h' },
		{ "list", no_argument, NULL, 'l' },
		{ 0 },
	};
	struct error err;
	int flag;

	opterr = 0;
	while ((flag = getopt_long(argc, argv, "h", flags, NULL)) == 'f' || flag == 'l')
		*(flag == 'f' ? &run->force : &run->list) = true;
	if (flag == 'h') {
		puts(USAGE "\nWrites an index beside each capture, so that rcap -r finds a flow at "
			   "once.\n"
			   "  --force  even where the index is up to date\n"
			   "  --list   only show time span, size, packets, gaps and losses");
		return EXIT_SUCCESS;
	}
	if (flag != -1)
		fail(&err, 0, USAGE, "unknown option %s", argv[optind - 1]);
	else if (run->force && run->list)
		fail(&err, 0, USAGE, "--list writes nothing, so --force does not apply");
	else if (optind == argc)
		fail(&err, 0, USAGE, "index needs a file or a directory");
	else
		return visit_all(run, argv + optind, argc - optind);
	return console_error(&err);
}

int command_index(int argc, char **argv)
{
	struct indexing *run = calloc(1, sizeof(*run));
	struct error err;
	int status;

	if (!run) {
		fail(&err, errno, NULL, "cannot start");
		return console_error(&err);
	}
	status = parse_and_run(run, argc, argv);
	archive_list_free(&run->archive_list);
	free(run);
	return status;
}
