/* rcap doctor: what a capture would get on this host, and what to change. */
#include "diagnose/doctor.h"
#include "cli/args/arg_hints.h"

#include <getopt.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/escape.h"
#include "base/units.h"
#include "cli/args/interfaces.h"
#include "cli/commands.h"
#include "cli/term/console.h"
#include "cli/term/prose.h"

#define USAGE "Usage: rcap doctor [-i IF]... [-w FILE | --directory DIR] [--json] [FILTER]"

struct doctor_request {
	struct doctor_config config;
	struct string_list interfaces;
	char *filter;
	bool json, help;
};

static void print_finding(const struct finding *finding, bool colour)
{
	enum { TEXT_COLUMN = 28 };
	static const char *const colours[] = {
		[FINDING_OK] = "32",	  [FINDING_NOTE] = "36",      [FINDING_NOT_CHECKED] = "36",
		[FINDING_WARNING] = "33", [FINDING_PROBLEM] = "1;31",
	};

	if (colour)
		printf("\033[%sm", colours[finding->level]);
	printf("  %-12s%s%-14s", finding_level_name(finding->level), colour ? "\033[m" : "",
	       finding->topic);
	print_wrapped(ESCAPED(finding->text), TEXT_COLUMN);
	/* Never wrapped, so that it can be pasted. */
	if (finding->fix)
		printf("%*s$ %s\n",
		       TEXT_COLUMN + 2 + strlen(finding->fix) <= REPORT_COLUMNS ? TEXT_COLUMN : 4,
		       "", ESCAPED(finding->fix));
}

static void print_section(const char *title, const struct findings *findings, bool colour)
{
	printf("%s\n", ESCAPED(title));
	for (unsigned i = 0; i < findings->count; i++)
		print_finding(&findings->items[i], colour);
	putchar('\n');
}

static void print_diagnosis(const struct diagnosis *diagnosis, bool colour)
{
	unsigned unfit = 0;

	for (unsigned i = 0; i < diagnosis->interface_count; i++) {
		const struct interface_diagnosis *subject = &diagnosis->interfaces[i];

		print_section(subject->name, &subject->findings, colour);
		unfit += findings_have(&subject->findings, FINDING_PROBLEM);
	}
	print_section("This host", &diagnosis->host, colour);
	if (!diagnosis->works)
		puts("A capture would not work: see each problem above.");
	else if (unfit)
		printf("A capture would work, except on the %u interface%s with a problem.\n",
		       unfit, plural(unfit));
	else
		puts("A capture would work.");
}

static int report(const struct diagnosis *diagnosis, const struct doctor_request *request,
		  struct error *err)
{
	char *json;

	if (!request->json) {
		print_diagnosis(diagnosis, isatty(STDOUT_FILENO) && !getenv("NO_COLOR"));
		return 0;
	}
	json = diagnosis_json(diagnosis);
	if (!json)
		return fail(err, ENOMEM, NULL, "cannot write the findings");
	puts(json);
	free(json);
	return 0;
}

static int list_all_interfaces(struct string_list *names, struct error *err)
{
	struct if_nameindex *all = if_nameindex();
	int result = 0;

	if (!all)
		return fail(err, errno, NULL, "cannot list the interfaces");
	for (const struct if_nameindex *entry = all; entry->if_name && !result; entry++)
		result = string_list_add(names, entry->if_name, err);
	if_freenameindex(all);
	return result;
}

static int read_flags(struct doctor_request *request, int argc, char **argv, struct error *err)
{
	static const struct option flags[] = {
		{ "directory", required_argument, NULL, 'd' },
		{ "help", no_argument, NULL, 'h' },
		{ "interface", required_argument, NULL, 'i' },
		{ "json", no_argument, NULL, 'j' },
		{ 0 },
	};
	struct doctor_config *config = &request->config;
	int flag;

	while ((flag = getopt_long(argc, argv, ":hi:w:", flags, NULL)) != -1) {
		if (flag == ':')
			return fail(err, 0, USAGE, "%s needs a value", argv[optind - 1]);
		if (flag == '?')
			return fail(err, 0, USAGE, "rcap doctor does not take that flag");
		if (flag == 'i' && string_list_add(&request->interfaces, optarg, err))
			return -1;
		request->json |= flag == 'j';
		request->help |= flag == 'h';
		if (flag != 'w' && flag != 'd')
			continue;
		if (config->file || config->directory)
			return fail(err, 0, USAGE, "name one output, with -w or --directory");
		if (!*optarg || strlen(optarg) >= PATH_MAX)
			return fail(err, 0, NULL, "the output's name is empty or too long");
		*(flag == 'w' ? &config->file : &config->directory) = optarg;
	}
	return filter_add_words(&request->filter, argv + optind, argc - optind, err);
}

static int examine(struct doctor_request *request)
{
	struct doctor_config *config = &request->config;
	struct diagnosis diagnosis;
	struct error err;
	int status;

	if (check_filter_words(request->filter, &err))
		return console_error(&err);
	config->needs_all = request->interfaces.count;
	if (config->needs_all ? interfaces_resolve(&request->interfaces, &err)
			      : list_all_interfaces(&request->interfaces, &err))
		return console_error(&err);
	config->interfaces = (const char *const *)request->interfaces.items;
	config->interface_count = request->interfaces.count;
	config->filter = request->filter;
	if (doctor_examine(&diagnosis, config, &err) || report(&diagnosis, request, &err))
		status = console_error(&err);
	else
		status = diagnosis.works ? EXIT_SUCCESS : EXIT_FAILURE;
	diagnosis_free(&diagnosis);
	return status;
}

int command_doctor(int argc, char **argv)
{
	struct doctor_request request = { 0 };
	int status = EXIT_SUCCESS;
	struct error err;

	if (read_flags(&request, argc, argv, &err))
		status = console_error(&err);
	else if (request.help)
		puts(USAGE);
	else
		status = examine(&request);
	string_list_free(&request.interfaces);
	free(request.filter);
	return status;
}
