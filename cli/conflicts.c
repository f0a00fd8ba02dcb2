#include "cli/conflicts.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "capture/directory.h"
#include "cli/console.h"
#include "cli/misplaced.h"
#include "cli/pipe_hint.h"

/* Each is looked at before the capture starts. */
enum { RING_FILES_MAX = 1000000 };

static bool is_dash(const char *path)
{
	return path && !strcmp(path, "-");
}

/* "-" stands for the descriptor. */
static bool find_file(const char *path, int fd, struct stat *status)
{
	return path && !(is_dash(path) ? fstat(fd, status) : stat(path, status));
}

static bool is_same_regular_file(const struct stat *a, const struct stat *b)
{
	return S_ISREG(a->st_mode) && a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static int compare_identities(const void *left, const void *right)
{
	const struct listed_file *a = left, *b = right;

	if (a->device != b->device)
		return a->device < b->device ? -1 : 1;
	return (a->inode > b->inode) - (a->inode < b->inode);
}

/* Sorted, since each file of a ring is looked for among them. It borrows the names. */
static int identify_inputs(struct file_list *inputs, const struct options *options,
			   struct error *err)
{
	struct stat status;

	*inputs = (struct file_list){ 0 };
	inputs->files = calloc(options->files.count + 1, sizeof(*inputs->files));
	if (!inputs->files)
		return fail(err, ENOMEM, NULL, "cannot hold the names of the inputs");
	for (unsigned i = 0; i < options->files.count; i++)
		if (find_file(options->files.items[i], STDIN_FILENO, &status))
			inputs->files[inputs->count++] =
				(struct listed_file){ options->files.items[i], status.st_dev,
						      status.st_ino };
	qsort(inputs->files, inputs->count, sizeof(*inputs->files), compare_identities);
	return 0;
}

/* The name under which it is an input, or NULL. */
static const char *find_input(const struct file_list *inputs, const struct stat *status)
{
	const struct listed_file key = { NULL, status->st_dev, status->st_ino };
	const struct listed_file *found =
		bsearch(&key, inputs->files, inputs->count, sizeof(key), compare_identities);

	return found ? found->path : NULL;
}

static int check_not_an_input(const struct file_list *inputs, const char *path, struct error *err)
{
	struct stat output;
	const char *input;

	if (find_file(path, STDOUT_FILENO, &output) && S_ISREG(output.st_mode) &&
	    (input = find_input(inputs, &output)))
		return fail(err, 0, "write to another name",
			    "the input %s and the output %s are the same file", input, path);
	return 0;
}

static const char *find_input_above(const struct file_list *inputs, const char *path)
{
	const char *input = NULL;
	char real[PATH_MAX], *slash;
	struct stat status;

	if (!realpath(path, real))
		return NULL;
	while (!input && (slash = strrchr(real, '/'))) {
		*slash = '\0';
		if (!stat(*real ? real : "/", &status))
			input = find_input(inputs, &status);
	}
	return input;
}

/* A new or empty file is no input, since directories are listed before it is written. */
static int check_capture_survives(const struct file_list *inputs, const char *path,
				  struct error *err)
{
	const char *directory;
	struct stat output;

	if (!find_file(path, STDOUT_FILENO, &output))
		return 0;
	if (S_ISREG(output.st_mode) && output.st_size &&
	    (directory = find_input_above(inputs, is_dash(path) ? "/proc/self/fd/1" : path)))
		return fail(err, 0, "remove it first, or write outside that directory",
			    "the output %s is one of the files to be read under %s", path,
			    directory);
	return check_not_an_input(inputs, path, err);
}

/* Returns the last part of the path, or NULL if its directory does not exist. */
static const char *find_directory(const char *path, struct stat *status)
{
	const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
	char directory[PATH_MAX];

	snprintf(directory, sizeof(directory), "%.*s.", (int)(name - path), path);
	return stat(directory, status) ? NULL : name;
}

/* Whether they lead to one regular file, or will once it has been created. */
static bool name_same_file(const char *first, const char *second)
{
	const char *first_name, *second_name;
	struct stat a, b;

	if (find_file(first, STDOUT_FILENO, &a))
		return find_file(second, STDOUT_FILENO, &b) && is_same_regular_file(&a, &b);
	first_name = find_directory(first, &a);
	second_name = find_directory(second, &b);
	return first_name && second_name && !strcmp(first_name, second_name) &&
	       a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

bool output_is_stream(const char *path)
{
	struct stat status;

	return is_dash(path) || (!stat(path, &status) && !S_ISREG(status.st_mode));
}

/* Every name that will be overwritten: other series only ever create. */
static int check_inputs_survive(const struct options *options, const struct file_list *inputs,
				struct error *err)
{
	const struct output_config *output = &options->capture.output;
	char path[PATH_MAX], slot[PATH_MAX];

	if (!options->files.count)
		return 0;
	if (check_not_an_input(inputs, options->stats_path, err) ||
	    check_not_an_input(inputs, options->html_path, err))
		return -1;
	if (!output->path)
		return 0;
	snprintf(path, sizeof(path), "%s", output->path);
	if (output->per_queue && name_for_queue(path, output->path, 0, err))
		return -1;
	if (!output_config_is_series(output))
		return check_capture_survives(inputs, path, err);
	for (unsigned i = 0; output->rotation.bytes && i < output->rotation.files; i++)
		if (name_in_series(slot, path, i, output->rotation.files) &&
		    check_capture_survives(inputs, slot, err))
			return -1;
	return 0;
}

static int check_rotation(const struct output_config *output, struct error *err)
{
	const struct rotation *rotation = &output->rotation;

	if (rotation->bytes && rotation->period_ns && rotation->files)
		return fail(err, 0,
			    "use -C with -W for a ring, or -G with -W to stop after some files",
			    "-C, -G and -W together would limit neither the files nor what is "
			    "overwritten");
	if (rotation->bytes && rotation->files && output_config_keeps(output))
		return fail(err, 0, "leave out one of them",
			    "a ring of -W files and --keep would each decide what is removed");
	if (rotation->bytes && rotation->files > RING_FILES_MAX)
		return fail(err, 0, "use larger files, or leave out -W",
			    "a ring can have at most %d files", RING_FILES_MAX);
	if (rotation->bytes && rotation->files == 1 && output->hook)
		return fail(err, 0, "use -W 2 or more",
			    "a ring of one file would be overwritten before -z could read it");
	if (rotation->alignment && !rotation->period_ns)
		return fail(err, 0, "give the period with -G", "--align needs rotation by time");
	return 0;
}

static int check_output(const struct options *options, struct error *err)
{
	const struct output_config *output = &options->capture.output;
	bool several = output_config_is_series(output) || output->per_queue;

	if (!output->path && (output->per_queue || output->bytes_max || options->announce))
		return fail(err, 0, "name the output with -w",
			    "--per-queue, --max-size and --announce are about files");
	if (!output->path && output_config_keeps(output))
		return fail(err, 0, "name the output with -w", "--keep is about files");
	if (output->format.index && (!output->path || output_is_stream(output->path)))
		return fail(err, 0, "give -w the name of a file, or use rcap index",
			    "--index puts an index beside each file that is written");
	if (!output->path)
		return 0;
	if (strlen(output->path) >= PATH_MAX || !*output->path)
		return fail(err, 0, NULL, "the name after -w is empty or too long");
	if (several && output_is_stream(output->path))
		return fail(err, 0, "give -w the name of a file",
			    "-C, -G, --keep and --per-queue make several files, which %s cannot be",
			    is_dash(output->path) ? "standard output" : output->path);
	if (check_rotation(output, err))
		return -1;
	if (is_dash(output->path) && isatty(STDOUT_FILENO))
		return fail(err, 0, "pipe it to a program, or leave out -w to list the packets",
			    "will not write a binary capture to a terminal");
	if (is_dash(output->path) &&
	    (is_dash(options->stats_path) || options->count_only || options->announce))
		return fail(err, 0, NULL, "the capture already takes standard output");
	if (options->stats_path && name_same_file(output->path, options->stats_path))
		return fail(err, 0, NULL, "-w and --stats name the same file");
	return 0;
}

static int check_stripe_directory(const struct output_config *output, unsigned stripe,
				  struct error *err)
{
	const char *const *directories = output->stripes.directories;
	struct stat ours, other;

	if (stat(directories[stripe], &ours) || !S_ISDIR(ours.st_mode))
		return fail(err, 0, "make it first", "the stripe '%s' is not a directory",
			    directories[stripe]);
	if (output->rotation.period_ns && strchr(directories[stripe], '%'))
		return fail(err, 0, "put the time in the name after -w",
			    "with -G, the stripe %s cannot have a %% in its name",
			    directories[stripe]);
	for (unsigned i = 0; i < stripe; i++)
		if (!stat(directories[i], &other) && ours.st_dev == other.st_dev &&
		    ours.st_ino == other.st_ino)
			return fail(err, 0, "name each directory once",
				    "the stripes %s and %s are the same directory", directories[i],
				    directories[stripe]);
	return 0;
}

/* Each stripe is checked as if -w had named its file. */
static int check_destinations(const struct options *options, const struct file_list *inputs,
			      struct error *err)
{
	const struct output_config *output = &options->capture.output;
	struct options one = *options;
	char path[PATH_MAX];

	if (!output->stripes.count)
		return check_output(options, err) || check_inputs_survive(options, inputs, err);
	if (!output->path || !*output->path || is_dash(output->path) || *output->path == '/' ||
	    strstr(output->path, "../"))
		return fail(err, 0, "for example: -w out.pcap --stripe /mnt/a --stripe /mnt/b",
			    "--stripe needs -w with a name to use inside each directory");
	one.capture.output.path = path;
	for (unsigned i = 0; i < output->stripes.count; i++)
		if (check_stripe_directory(output, i, err) ||
		    output_stripe_path(output, i, path, err) || check_output(&one, err) ||
		    check_inputs_survive(&one, inputs, err))
			return -1;
	return 0;
}

static void warn_of_ignored(const struct options *options)
{
	const struct output_config *output = &options->capture.output;

	if (output->path)
		warn_if_filter(output->path);
	if (options->ignored_filter)
		console_say(
			"warning: the filter comes from %s; the one on the command line is ignored",
			options->filter_path);
	if (options->files.count && options->interfaces.count)
		console_say("warning: -i has no effect with -r");
	if (options->files.count && options->interface.direction)
		console_say("warning: -Q has no effect with -r");
	if (output->rotation.files && !rotation_is_on(&output->rotation))
		console_say("warning: -W has no effect without -C or -G");
	if (output->path && output->hook && output_is_stream(output->path))
		console_say("warning: -z has no effect on a pipe or a device");
	if (!output->path && (rotation_is_on(&output->rotation) || output->hook))
		console_say("warning: -C, -G and -z have no effect without -w");
}

int check_options(const struct options *options, struct error *err)
{
	const char *flag = options->dissection_flag;
	struct file_list inputs;
	int result;

	if (identify_inputs(&inputs, options, err))
		return -1;
	result = check_destinations(options, &inputs, err);
	free(inputs.files);
	if (result)
		return -1;
	/* Beside -w, tcpdump ignores most of these, and so scripts have them. */
	if (*flag && (!options->capture.output.path || !strcmp(flag, "--print")))
		return refuse_with_pipe(flag, options->argc, options->argv, err);
	if (*flag)
		console_say("warning: %s has no effect with -w", flag);
	warn_of_ignored(options);
	return 0;
}
