/* rcap doctor: what a capture would get on this host, and what to change. */
#include "diagnose/doctor.h"

#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/escape.h"
#include "base/units.h"
#include "cli/args/arg_hints.h"
#include "cli/args/interfaces.h"
#include "cli/commands.h"
#include "cli/term/console.h"
#include "cli/term/prose.h"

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

static int report(const struct diagnosis *diagnosis, bool as_json, struct error *err)
{
	char *json;

	if (!as_json) {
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

static int examine(struct command_line *line, const char *filter)
{
	struct doctor_config config = {
		.file = line->flags['w'].value,
		.directory = line->flags['d'].value,
		.filter = filter,
		.needs_all = line->interfaces.count,
	};
	struct diagnosis diagnosis;
	struct error err;
	int status;

	if (line->flags['D'].times && tunnel_set_parse(&config.decap, line->flags['D'].value, &err))
		return console_error(&err);
	if (config.needs_all ? interfaces_resolve(&line->interfaces, &err)
			     : list_all_interfaces(&line->interfaces, &err))
		return console_error(&err);
	config.interfaces = (const char *const *)line->interfaces.items;
	config.interface_count = line->interfaces.count;
	if (doctor_examine(&diagnosis, &config, &err) ||
	    report(&diagnosis, line->flags['j'].times, &err))
		status = console_error(&err);
	else
		status = diagnosis.works ? EXIT_SUCCESS : EXIT_FAILURE;
	diagnosis_free(&diagnosis);
	return status;
}

static int run(struct command_line *line)
{
	const char *output = line->flags['w'].value ?: line->flags['d'].value;
	char *filter = NULL;
	struct error err;
	int status;

	if (line->flags['w'].times + line->flags['d'].times > 1)
		return command_refuse(line, "name one output, with -w or --directory");
	if (output && (!*output || strlen(output) >= PATH_MAX))
		return command_refuse(line, "the output's name is empty or too long");
	if (filter_add_words(&filter, line->words, line->word_count, &err) ||
	    check_filter_words(filter, &err))
		status = console_error(&err);
	else
		status = examine(line, filter);
	free(filter);
	return status;
}

static const struct option flags[] = {
	{ "decap", required_argument, NULL, 'D' }, { "directory", required_argument, NULL, 'd' },
	{ "help", no_argument, NULL, 'h' },	   { "interface", required_argument, NULL, 'i' },
	{ "json", no_argument, NULL, 'j' },	   { 0 },
};

const struct command command_doctor = {
	.usage = "Usage: rcap doctor [-i IF]... [-w FILE | --directory DIR] [--decap KINDS] "
		 "[--json] [FILTER]",
	.letters = "i:w:",
	.flags = flags,
	.run = run,
};
