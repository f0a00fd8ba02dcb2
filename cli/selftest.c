/* rcap selftest: a report, fit to paste, on whether an adapter behaves as rcap assumes. */
#include "diagnose/selftest.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/units.h"
#include "capture/netdev/offload.h"
#include "cli/commands.h"
#include "cli/term/console.h"
#include "cli/term/prose.h"

#define DEFAULT_DURATION_NS (10 * NS_PER_S)

/* The library's own version is only in the name of its file. */
static const char *library_name(const char *stem, char name[NAME_MAX + 1])
{
	FILE *maps = fopen("/proc/self/maps", "re");
	char line[PATH_MAX + 128];
	const char *found = NULL;

	while (maps && !found && fgets(line, sizeof(line), maps))
		found = strstr(line, stem);
	if (maps)
		fclose(maps);
	found = found ? found : stem;
	snprintf(name, NAME_MAX + 1, "%.*s", (int)strcspn(found, " \n"), found);
	return name;
}

static void print_system(const struct survey *survey)
{
	const struct ibv_device_attr *attr = &survey->device.attr.orig_attr;
	const struct rdma_port *port = &survey->device.port;
	char verbs[NAME_MAX + 1], mlx5[NAME_MAX + 1], offloads[OFFLOAD_TEXT_MAX];
	struct utsname system = { 0 };

	uname(&system);
	printf("rcap %s selftest\n", RCAP_VERSION);
	printf("system     Linux %s, %s\n", system.release, system.machine);
	printf("libraries  %s, %s\n", library_name("libibverbs.so", verbs),
	       library_name("libmlx5.so", mlx5));
	printf("adapter    %s port %u, %04x:%04x, %s function, firmware %.*s\n", port->device,
	       port->number, attr->vendor_id, attr->vendor_part_id,
	       port->is_virtual ? "virtual" : "physical", (int)sizeof(attr->fw_ver), attr->fw_ver);
	printf("link       MTU %u, offloads on:", survey->interface.mtu);
	offloads_to_turn_off(survey->interface.name, offloads);
	for (const char *word = offloads, *end; (end = strstr(word, " off")); word = end + 4)
		printf("%s%.*s", word == offloads ? " " : "", (int)(end - word), word);
	printf("%s\n", *offloads ? "" : " none");
}

static void print_traffic(const struct survey *survey, const struct selftest *selftest)
{
	static const char *const endings[] = {
		[SURVEY_OVERRUN] = "frames came faster than they could be compared; a quieter "
				   "link would allow more checks",
		[SURVEY_BROKEN_RING] = "a ring could not be read",
		[SURVEY_HOST_STARVED] = "the host seemed to be losing its frames",
	};

	printf("traffic    %" PRIu64 " packets received and %" PRIu64 " sent in %.1f s\n",
	       selftest->received, selftest->sent,
	       (double)(survey->until_ns - survey->from_ns) / NS_PER_S);
	if (selftest->offloaded)
		printf("           %" PRIu64 " of them left out, as merged by GRO, LRO or TSO\n",
		       selftest->offloaded);
	if (survey->end)
		print_wrapped(endings[survey->end], printf("cut short  "));
}

/* Returns how many failed. */
static unsigned print_checks(const struct selftest *selftest)
{
	static const char *const verdicts[] = { "not checked", "passed", "FAILED" };
	unsigned counts[ARRAY_SIZE(verdicts)] = { 0 };

	putchar('\n');
	for (const struct check *check = selftest->checks;
	     check < selftest->checks + selftest->count; check++) {
		char text[2 * sizeof(check->detail)];

		snprintf(text, sizeof(text), "%s (%s)", check->claim, check->detail);
		print_wrapped(text, printf("%-12s%-16s", verdicts[check->verdict], check->name));
		counts[check->verdict]++;
	}
	printf("\n%u passed, %u %s, %u not checked\n", counts[CHECK_PASSED], counts[CHECK_FAILED],
	       counts[CHECK_FAILED] ? "FAILED" : "failed", counts[CHECK_NOT_MADE]);
	return counts[CHECK_FAILED];
}

static int catch_stop_signals(struct error *err)
{
	sigset_t signals;
	int fd;

	sigemptyset(&signals);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	fd = signalfd(-1, &signals, SFD_CLOEXEC);
	return fd < 0 ? fail(err, errno, NULL, "cannot catch signals") : fd;
}

static int survey_link(struct survey *survey, const char *interface, uint64_t duration_ns,
		       struct error *err)
{
	int stop_fd = catch_stop_signals(err), result;

	if (stop_fd < 0)
		return -1;
	result = survey_open(survey, interface, &console_notifier, err);
	if (!result) {
		console_say("watching %s for %g s; Ctrl-C ends that early", interface,
			    (double)duration_ns / NS_PER_S);
		result = survey_run(survey, duration_ns, stop_fd, err);
	}
	close(stop_fd);
	return result;
}

static int run(struct command_line *line)
{
	const char *duration = line->flags['d'].value;
	uint64_t duration_ns = DEFAULT_DURATION_NS;
	struct survey survey = { 0 };
	struct selftest selftest;
	struct error err;
	int status;

	if (duration && parse_duration(duration, BARE_ALLOWED, &duration_ns, &err))
		return console_error(&err);
	if (line->interfaces.count != 1 || line->word_count) {
		fprintf(stderr, "%s\n", line->command->usage);
		return EXIT_FAILURE;
	}
	if (survey_link(&survey, line->interfaces.items[0], duration_ns, &err)) {
		status = console_error(&err);
	} else {
		selftest_judge(&selftest, &survey);
		print_system(&survey);
		print_traffic(&survey, &selftest);
		status = print_checks(&selftest) ? EXIT_FAILURE : EXIT_SUCCESS;
	}
	survey_close(&survey);
	return status;
}

static const struct option flags[] = {
	{ "duration", required_argument, NULL, 'd' },
	{ "help", no_argument, NULL, 'h' },
	{ "interface", required_argument, NULL, 'i' },
	{ 0 },
};

const struct command command_selftest = {
	.usage = "Usage: rcap selftest -i IF [--duration TIME]",
	.letters = "i:",
	.flags = flags,
	.run = run,
};
