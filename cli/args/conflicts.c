#include "cli/args/conflicts.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/args/arg_hints.h"
#include "cli/args/pipe_hint.h"
#include "cli/term/console.h"

/* Every file of a ring is checked before the capture starts, which takes time. */
enum { RING_FILES_MAX = 1000000 };

bool output_is_stream(const char *path)
{
	struct stat status;

	return is_dash(path) || (!stat(path, &status) && !S_ISREG(status.st_mode));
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
	    (is_dash(options->capture.files.stats) || options->count_only || options->announce))
		return fail(err, 0, NULL, "the capture already takes standard output");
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
static int check_destinations(const struct options *options, struct error *err)
{
	const struct output_config *output = &options->capture.output;
	struct options one = *options;
	char path[PATH_MAX];

	if (!output->stripes.count)
		return check_output(options, err);
	if (!output->path || !*output->path || is_dash(output->path) || *output->path == '/' ||
	    strstr(output->path, "../"))
		return fail(err, 0, "for example: -w out.pcap --stripe /mnt/a --stripe /mnt/b",
			    "--stripe needs -w with a name to use inside each directory");
	one.capture.output.path = path;
	for (unsigned i = 0; i < output->stripes.count; i++)
		if (check_stripe_directory(output, i, err) ||
		    output_stripe_path(output, i, path, err) || check_output(&one, err))
			return -1;
	return 0;
}

static void warn_of_ignored(const struct options *options)
{
	const struct output_config *output = &options->capture.output;

	if (output->path)
		warn_if_filter(output->path);
	if (options->ignored_filter)
		console_warn("the filter comes from %s; the one on the command line is ignored",
			     options->filter_path);
	if (options->files.count && options->interfaces.count)
		console_warn("-i has no effect with -r");
	if (options->files.count && options->capture.interface.direction)
		console_warn("-Q has no effect with -r");
	if (options->files.count && options->capture.interface.bus.cqe_compression)
		console_warn("--cqe-compression has no effect with -r");
	if (output->rotation.files && !rotation_is_on(&output->rotation))
		console_warn("-W has no effect without -C or -G");
	if (output->path && output->hook && output_is_stream(output->path))
		console_warn("-z has no effect on a pipe or a device");
	if (!output->path && (rotation_is_on(&output->rotation) || output->hook))
		console_warn("-C, -G and -z have no effect without -w");
}

int check_options(const struct options *options, struct error *err)
{
	const char *flag = options->dissection_flag;

	if (check_destinations(options, err))
		return -1;
	/* Beside -w, tcpdump ignores most of these, and so scripts have them. */
	if (*flag && (!options->capture.output.path || !strcmp(flag, "--print")))
		return refuse_with_pipe(flag, options->argc, options->argv, err);
	if (*flag)
		console_warn("%s has no effect with -w", flag);
	warn_of_ignored(options);
	return 0;
}
