/* `rcap check RULES`: finds the errors in a rules file, with no privilege and no interface. */
#include <pcap/dlt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/escape.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/term/console.h"
#include "engine/output/kind.h"
#include "engine/rules_setup.h"
#include "steer/classify/classifier.h"

static void print_summary(const struct rules *rules, unsigned warnings)
{
	size_t outputs = 0;

	for (size_t i = 0; i < rules->output_count; i++)
		outputs += !rules->outputs[i].share;
	printf("%s: ok: %zu rule%s, %zu output%s, %zu set%s", ESCAPED(rules->path),
	       rules->rule_count, plural(rules->rule_count), outputs, plural(outputs),
	       rules->set_count, plural(rules->set_count));
	if (warnings)
		printf("; %u warning%s", warnings, plural(warnings));
	putchar('\n');
}

/* What `rcap run` would refuse. What its flags could still supply is only a warning. */
static void check_fit_to_run(const struct rules *rules, struct diagnostics *diagnostics)
{
	const struct daemon_config config = { .default_directory = getenv("RCAP_DIRECTORY") };
	const struct location whole = { .file = rules->path };
	unsigned workers = rules_least_workers(rules);
	struct error err;

	if (!rules->interface_count)
		diagnose(diagnostics, SEVERITY_WARNING, &whole,
			 "add a line such as `interface ens1`, or give rcap run -i or -r",
			 "the file names no interface");
	if (rules_check_directory(rules, &config, &err))
		diagnose(diagnostics, SEVERITY_WARNING, &whole, err.remedy,
			 "the file names no directory, and only the service has one by default");
	if (file_check_rules(rules, &err))
		diagnose(diagnostics, SEVERITY_ERROR, &whole, err.remedy, "%s", err.what);
	if (rules_check_memory(rules, &err))
		diagnose(diagnostics, SEVERITY_ERROR, &whole, err.remedy, "%s", err.what);
	if (workers > WORKERS_MAX)
		diagnose(diagnostics, SEVERITY_ERROR, &whole, "ask for fewer",
			 "%u queues in all, and the limit is %d", workers, WORKERS_MAX);
	else if (rules_check_writers(rules, workers, &err))
		diagnose(diagnostics, SEVERITY_ERROR, &whole, err.remedy, "%s", err.what);
}

/* Which takes and drops are exact depends on the interface. */
static void check_decap(const struct rules *rules, const struct classifier *classifier,
			struct diagnostics *diagnostics)
{
	for (size_t i = 0; i < rules->interface_count; i++) {
		const struct interface_statement *statement = &rules->interfaces[i];
		struct plan_options options = {
			.mirror = true,
			.take = statement->tap && !strcmp(statement->tap, "take"),
			.decap = statement->decap,
		};
		struct error err;
		struct plan plan;

		if (!options.decap.kinds)
			continue;
		if (classifier_plan(&plan, classifier, &options, &err))
			diagnose(diagnostics, SEVERITY_ERROR, &statement->location, err.remedy,
				 "%s", err.what);
		plan_free(&plan);
	}
}

static int check_file(const char *path, const struct filter_options *options)
{
	struct diagnostics diagnostics = { 0 };
	struct rules *rules = rules_from_file(path, output_syntaxes, &diagnostics);
	struct classifier *classifier =
		rules ? classifier_build(rules, options, &diagnostics) : NULL;
	bool sound;

	if (classifier && !diagnostics.errors)
		check_decap(rules, classifier, &diagnostics);
	classifier_free(classifier);
	if (rules && !diagnostics.errors)
		check_fit_to_run(rules, &diagnostics);
	sound = rules && !diagnostics.errors;
	console_diagnostics(&diagnostics);
	if (sound)
		print_summary(rules, diagnostics.warnings);
	rules_free(rules);
	diagnostics_free(&diagnostics);
	return sound ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int run(struct command_line *line)
{
	const struct filter_options options = {
		.linktype = DLT_EN10MB,
		.literal_vlan = line->flags['l'].times || line->flags['L'].times,
		.literal_fragments = line->flags['L'].times,
	};

	if (line->word_count != 1)
		return command_refuse(line, "check needs one rules file");
	return check_file(line->words[0], &options);
}

static const struct option flags[] = {
	{ "help", no_argument, NULL, 'h' },
	{ "literal", no_argument, NULL, 'L' },
	{ "literal-vlan", no_argument, NULL, 'l' },
	{ 0 },
};

const struct command command_check = {
	.usage = "usage: rcap check [--literal | --literal-vlan] RULES",
	.about = "Reports every error in a rules file. See rcap.rules(5).\n",
	.flags = flags,
	.run = run,
};
