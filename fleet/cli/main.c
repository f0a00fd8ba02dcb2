/* rcap-fleet: picks the command by the first argument. `rcap fleet` runs this program. */
#include <pcap/pcap.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>

#include "base/spelling.h"
#include "cli/term/console.h"
#include "fleet/cli/commands.h"
#include "fleet/http/http.h"
#include "fleet/http/url.h"

#define SEE_HELP "rcap fleet --help lists the commands"

static const char help[] =
	"Usage: rcap fleet ship DIR --clickhouse URL [--store s3://BUCKET/PREFIX] [--once]\n"
	"       rcap fleet flows --clickhouse URL [the flags of rcap flows] [FILTER]\n"
	"       rcap fleet fetch --clickhouse URL | --store s3://BUCKET/PREFIX\n"
	"                        [--from T] [--to T] [--flow ID] -w FILE [FILTER]\n"
	"       rcap fleet status --clickhouse URL\n"
	"Searches many recorders as one. Each command takes --help; see man rcap-fleet\n";

static const struct {
	const char *name;
	char *full_name; /* as messages call it, after "rcap" */
	const struct command *command;
} commands[] = {
	{ "fetch", "fleet fetch", &fleet_command_fetch },
	{ "flows", "fleet flows", &fleet_command_flows },
	{ "ship", "fleet ship", &fleet_command_ship },
	{ "status", "fleet status", &fleet_command_status },
};

const char *command_name(unsigned index)
{
	return index < ARRAY_SIZE(commands) ? commands[index].name : NULL;
}

static int refuse_command(const char *word)
{
	struct spelling spelling = { .typed = word, .typed_bytes = strlen(word) };
	struct error err;

	for (unsigned i = 0; command_name(i); i++)
		spelling_offer(&spelling, command_name(i));
	if (*word == '-')
		fail(&err, 0, SEE_HELP, "a command comes first, before its flags");
	else
		fail(&err, 0, SEE_HELP, "rcap fleet has no command '%s'; %s", word,
		     spelling_advice(&spelling, "use ship, flows, fetch or status"));
	return console_error(&err);
}

/* As in USER:PASSWORD@HOST, where the password may hold a '/', or in a query or a flag. */
static bool holds_password(const char *word)
{
	const char *user = strstr(word, "://");
	const char *colon = user ? strpbrk(user + strlen("://"), ":/") : NULL;

	return (colon && *colon == ':' && strchr(colon, '@')) ||
	       (user && strcasestr(user, "password=")) || strstr(word, "--password") == word;
}

/* A message about an argument may repeat it, so this comes before any other check. */
static int check_no_passwords(int argc, char **argv, struct error *err)
{
	for (int i = 1; i < argc; i++)
		if (holds_password(argv[i]))
			return fail(err, 0, URL_CREDENTIALS_REMEDY,
				    "an argument holds a password, where other users can see it");
	return 0;
}

static int execute(const struct command *command, int argc, char **argv)
{
	struct error err;
	int status;

	if (http_start(&err))
		return console_error(&err);
	status = command_execute(command, argc, argv);
	http_stop();
	return status;
}

static int run_command(int argc, char **argv)
{
	struct error err;

	if (check_no_passwords(argc, argv, &err))
		return console_error(&err);
	if (argc < 2) {
		fputs(help, stderr);
		return EXIT_FAILURE;
	}
	if (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h")) {
		fputs(help, stdout);
		return EXIT_SUCCESS;
	}
	if (!strcmp(argv[1], "--version")) {
		printf("rcap-fleet %s\n%s\n", RCAP_VERSION, pcap_lib_version());
		return EXIT_SUCCESS;
	}
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
		if (strcmp(argv[1], commands[i].name) != 0)
			continue;
		argv[1] = commands[i].full_name;
		return execute(commands[i].command, argc - 1, argv + 1);
	}
	return refuse_command(argv[1]);
}

int main(int argc, char **argv)
{
	/* A core dump would hold the credentials. */
	prctl(PR_SET_DUMPABLE, 0);
	return program_run(run_command, argc, argv);
}
