/* `rcap fleet`: hands over to rcap-fleet, so that rcap itself links no HTTP or TLS code. */
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/term/console.h"

#define PROGRAM "rcap-fleet"

/* The one beside this program is of the same release, so it comes before any on PATH. */
static void execute_sibling(char **argv)
{
	char path[PATH_MAX + sizeof(PROGRAM)] = "";
	char *slash = readlink("/proc/self/exe", path, PATH_MAX) > 0 ? strrchr(path, '/') : NULL;

	errno = ENOENT;
	if (!slash)
		return;
	memcpy(slash + 1, PROGRAM, sizeof(PROGRAM));
	execv(path, argv);
}

static int run(struct command_line *line)
{
	struct error err;

	line->argv[0] = PROGRAM;
	execute_sibling(line->argv);
	if (errno == ENOENT)
		execvp(PROGRAM, line->argv);
	if (errno == ENOENT)
		fail(&err, 0, "install the package " PROGRAM,
		     "rcap fleet needs the program " PROGRAM
		     ", which is not beside rcap or on PATH");
	else
		fail(&err, errno, NULL, "cannot run " PROGRAM);
	return console_error(&err);
}

const struct command command_fleet = { .run = run };
