/* Picks the command by the first argument. With none named, the arguments are tcpdump's. */
#include "cli/commands.h"

/* ROW(NAME) stands for `const struct command command_NAME`, which one file of cli/ defines. */
#define COMMANDS(ROW) \
	ROW(check) \
	ROW(doctor) \
	ROW(explain) \
	ROW(extcap) \
	ROW(fleet) \
	ROW(flows) \
	ROW(index) \
	ROW(rdma) \
	ROW(reload) \
	ROW(rotate) \
	ROW(run) \
	ROW(selftest) \
	ROW(status) \
	ROW(trigger)

#define DECLARE(name) extern const struct command command_##name;
#define ENTRY(name) { #name, &command_##name },

COMMANDS(DECLARE)

static const struct {
	const char *name;
	const struct command *command;
} commands[] = { COMMANDS(ENTRY) };

const char *command_name(unsigned index)
{
	return index < ARRAY_SIZE(commands) ? commands[index].name : NULL;
}

static int run_command(int argc, char **argv)
{
	for (size_t i = 0; argc > 1 && i < ARRAY_SIZE(commands); i++)
		if (!strcmp(argv[1], commands[i].name))
			return command_execute(commands[i].command, argc - 1, argv + 1);
	return capture_main(argc, argv);
}

int main(int argc, char **argv)
{
	return program_run(run_command, argc, argv);
}
