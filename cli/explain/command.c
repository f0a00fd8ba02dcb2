/* rcap explain: what an adapter does for a filter or a rules file, and what is left to software. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/units.h"
#include "cli/args/arg_hints.h"
#include "cli/args/interfaces.h"
#include "cli/commands.h"
#include "cli/explain/print.h"
#include "cli/term/console.h"
#include "engine/output/kind.h"

static int find_interface(struct explain_request *request, struct string_list *names,
			  struct error *err)
{
	request->filter_options.linktype = LINK_ETHERNET;
	if (!names->count)
		return 0;
	if (interfaces_resolve(names, err) ||
	    interface_find(&request->interface, names->items[0], err))
		return -1;
	request->filter_options.linktype = request->interface.linktype;
	return 0;
}

/* That of -i, or without -i the first that has decap. NULL if there is none. */
static const struct interface_statement *find_statement(const struct explain_request *request,
							const struct rules *rules)
{
	for (size_t i = 0; i < rules->interface_count; i++) {
		const struct interface_statement *statement = &rules->interfaces[i];

		if (*request->interface.name
			    ? interface_names_match(statement->name, request->interface.name)
			    : statement->decap.kinds)
			return statement;
	}
	return NULL;
}

/* Takes from the file what the flags have not set, and returns the back end that it asks for. */
static enum backend adopt_settings(struct explain_request *request, const struct rules *rules)
{
	const struct interface_statement *statement = find_statement(request, rules);

	request->plan.dedup |= rules->dedup_ns > 0;
	request->plan.take = rules_ask_for_take_tap(rules);
	if (!statement)
		return BACKEND_AUTO;
	request->plan.take = statement->tap && !strcmp(statement->tap, "take");
	if (!request->plan.decap.kinds)
		request->plan.decap = statement->decap;
	return statement->backend ? backend_find(statement->backend) : BACKEND_AUTO;
}

static int explain_rules(struct explain_request *request)
{
	struct diagnostics diagnostics = { 0 };
	struct rules *rules = rules_from_file(request->rules_path, output_syntaxes, &diagnostics);
	struct classifier *classifier =
		rules ? classifier_build(rules, &request->filter_options, &diagnostics) : NULL;
	int status = EXIT_FAILURE;
	struct error err;

	console_diagnostics(&diagnostics);
	if (classifier && !diagnostics.errors)
		status = explain_print_rules(request, adopt_settings(request, rules), rules,
					     classifier, &err)
				 ? console_error(&err)
				 : EXIT_SUCCESS;
	classifier_free(classifier);
	rules_free(rules);
	diagnostics_free(&diagnostics);
	return status;
}

static int explain_filter(const struct explain_request *request, struct error *err)
{
	struct diagnostics ignored = { 0 };
	struct classifier *classifier;
	struct rules *rules;
	int result;

	if (check_filter_words(request->filter, err))
		return -1;
	rules = rules_from_filter(request->filter, "main", &ignored);
	diagnostics_free(&ignored);
	if (!rules)
		return fail(err, ENOMEM, NULL, "cannot explain the filter");
	classifier = classifier_of_flags(rules, &request->filter_options, false, err);
	result = classifier ? explain_print_filter(request, classifier, err) : -1;
	classifier_free(classifier);
	rules_free(rules);
	return result;
}

static int read_stages(struct plan_options *plan, const struct command_line *line,
		       struct error *err)
{
	const char *kinds = line->flags['D'].value, *window = line->flags['U'].value;
	uint64_t dedup_ns = 0;

	if ((kinds && tunnel_set_parse(&plan->decap, kinds, err)) ||
	    (window && parse_duration(window, BARE_REFUSED, &dedup_ns, err)))
		return -1;
	plan->dedup = dedup_ns;
	return 0;
}

static int run(struct command_line *line)
{
	struct explain_request request = {
		.rules_path = line->flags['R'].value,
		.all = line->flags['A'].times,
		.plan.mirror = true,
		.filter_options.literal_vlan = line->flags['l'].times || line->flags['L'].times,
		.filter_options.literal_fragments = line->flags['l'].times,
	};
	struct error err;
	int status;

	if (line->interfaces.count > 1)
		return command_refuse(line, "explain takes one interface");
	if (!request.rules_path == !line->word_count)
		return command_refuse(line, "explain needs either a filter or a rules file");
	if (filter_add_words(&request.filter, line->words, line->word_count, &err) ||
	    read_stages(&request.plan, line, &err) ||
	    find_interface(&request, &line->interfaces, &err))
		status = console_error(&err);
	else if (request.rules_path)
		status = explain_rules(&request);
	else
		status = explain_filter(&request, &err) ? console_error(&err) : EXIT_SUCCESS;
	free(request.filter);
	return status;
}

static const struct option flags[] = {
	{ "interface", required_argument, NULL, 'i' },
	{ "rules", required_argument, NULL, 'R' },
	{ "literal", no_argument, NULL, 'l' },
	{ "literal-vlan", no_argument, NULL, 'L' },
	{ "decap", required_argument, NULL, 'D' },
	{ "dedup", required_argument, NULL, 'U' },
	{ "all", no_argument, NULL, 'A' },
	{ "help", no_argument, NULL, 'h' },
	{ 0 },
};

const struct command command_explain = {
	.usage = "Usage: rcap explain [-i IF] [--literal | --literal-vlan] [--decap KINDS] "
		 "[--dedup TIME] [--all] FILTER | --rules RULES",
	.letters = "i:",
	.flags = flags,
	.run = run,
};
