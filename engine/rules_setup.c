#include "engine/rules_setup.h"

#include <stdio.h>

/* Each is a thread that wakes many times a second, even when it has nothing to write. */
enum { WRITERS_MAX = 2048 };

static int read_team(struct team_request *team, const struct worker_request *request,
		     struct error *err)
{
	*team = (struct team_request){ .workers = request->queues };
	return request->cpus ? cpu_list_parse(&team->cpus, request->cpus, err) : 0;
}

static int word_index(const char *word, const char *const *words, int count)
{
	while (word && --count && strcmp(word, words[count]) != 0)
		;
	return word ? count : 0;
}

/* Fills in what the command line has left to the default. */
static int read_interface(struct interface_config *interface,
			  const struct interface_statement *statement,
			  const struct appliance_config *config, struct error *err)
{
	static const char *const backends[] = { "auto", "mlx5", "kernel" };
	static const char *const taps[] = { "", "mirror", "sniff", "take" };

	if (!statement)
		return 0;
	if (!interface->backend)
		interface->backend = word_index(statement->backend, backends, ARRAY_SIZE(backends));
	if (!interface->tap)
		interface->tap = word_index(statement->tap, taps, ARRAY_SIZE(taps));
	if (!interface->buffer_bytes)
		interface->buffer_bytes = statement->buffer_bytes;
	interface->promiscuous &= statement->promiscuous;
	if (team_is_requested(&config->session.sources.team))
		return 0;
	return read_team(&interface->team, &statement->workers, err);
}

/* An interface from the command line has the settings of its namesake, or of the file's only one.
 */
static const struct interface_statement *statement_for(const struct rules *rules, const char *name)
{
	for (size_t i = 0; i < rules->interface_count; i++)
		if (!strcmp(rules->interfaces[i].name, name))
			return &rules->interfaces[i];
	return rules->interface_count == 1 ? rules->interfaces : NULL;
}

int rules_setup_read(struct rules_setup *setup, const struct rules *rules,
		     const struct appliance_config *config, struct error *err)
{
	const struct sources_config *given = &config->session.sources;
	size_t count = given->interface_count ? given->interface_count : rules->interface_count;

	memset(setup, 0, sizeof(*setup));
	if (given->file_count)
		return 0;
	if (!count)
		return fail(err, 0, "add a line such as `interface ens1`, or give -i",
			    "%s names no interface", rules->path);
	if (count > SOURCES_MAX)
		return fail(err, 0, NULL, "more than %d interfaces", SOURCES_MAX);
	for (unsigned i = 0; i < count; i++) {
		const char *name = given->interface_count ? given->interfaces[i].name
							  : rules->interfaces[i].name;

		setup->interfaces[i] =
			given->interface_count ? given->interfaces[i] : config->interface;
		if (read_interface(&setup->interfaces[i], statement_for(rules, name), config, err))
			return -1;
		snprintf(setup->names[i], sizeof(setup->names[i]), "%s", name);
		setup->interfaces[i].name = setup->names[i];
		setup->interface_count++;
	}
	for (const struct rule *rule = rules->rules; rule < rules->rules + rules->rule_count;
	     rule++) {
		if (rule->group && read_team(&setup->groups[rule->group - 1], &rule->workers, err))
			return -1;
		setup->group_count = MAX(setup->group_count, rule->group);
	}
	return 0;
}

bool rules_setup_equal(const struct rules_setup *a, const struct rules_setup *b)
{
	if (a->interface_count != b->interface_count || a->group_count != b->group_count ||
	    memcmp(a->groups, b->groups, sizeof(a->groups)) != 0)
		return false;
	for (unsigned i = 0; i < a->interface_count; i++) {
		const struct interface_config *x = &a->interfaces[i], *y = &b->interfaces[i];

		if (strcmp(x->name, y->name) != 0 || x->backend != y->backend || x->tap != y->tap ||
		    x->buffer_bytes != y->buffer_bytes || x->promiscuous != y->promiscuous ||
		    memcmp(&x->team, &y->team, sizeof(x->team)) != 0)
			return false;
	}
	return true;
}

const char *rules_directory(const struct rules *rules, const struct appliance_config *config,
			    struct error *err)
{
	if (config->directory || rules->directory)
		return config->directory ? config->directory : rules->directory;
	if (config->default_directory && *config->default_directory)
		return config->default_directory;
	for (size_t i = 0; i < rules->output_count; i++) {
		if ((rules->outputs[i].kind == OUTPUT_FILES && !rules->outputs[i].stripes.count) ||
		    config->session.sources.file_count) {
			fail(err, 0,
			     "add a line such as `directory /var/lib/rcap`, or give --directory",
			     "%s names no directory for the files of %s", rules->path,
			     rules->outputs[i].name);
			return NULL;
		}
	}
	return "";
}

struct output_config rules_output_config(const struct rules *rules, size_t output,
					 const char *directory, const struct session *session)
{
	const struct output_statement *statement = &rules->outputs[output];
	bool replay = session_is_replay(session);
	struct output_config config = {
		.name = statement->name,
		.target = TARGET_ARCHIVE,
		.path = directory,
		.hook = statement->on_close,
		.format = { .compress = statement->compress,
			    .index = statement->index,
			    .snaplen = statement->snaplen },
		.rotation = { statement->rotate_bytes, statement->rotate_ns, ALIGN_UTC, 0 },
		.per_queue = statement->per_queue && !replay,
		.shares_pool = true,
		.cuts = statement->snaplen,
	};

	/* A replay only splits a capture into files: it sends nothing and deletes nothing. */
	if (!replay && statement->kind != OUTPUT_FILES) {
		config.target = statement->kind == OUTPUT_FIFO ? TARGET_FIFO : TARGET_INTERFACE;
		config.path = statement->target;
	} else if (!replay) {
		config.stripes = statement->stripes;
		if (config.stripes.count)
			config.path = config.stripes.directories[0];
		config.retention =
			(struct retention){ statement->keep_bytes, statement->keep_ns,
					    statement->keep_files, rules->free_floor_bytes };
	}
	session_complete_format(session, &config, statement->pcapng);
	return config;
}

int rules_check_writers(const struct rules *rules, const struct session *session, struct error *err)
{
	unsigned writers = 0;

	for (size_t i = 0; i < rules->output_count; i++) {
		struct output_config config = rules_output_config(rules, i, "", session);

		writers += output_writer_count(&config, &session->crew);
	}
	if (writers > WRITERS_MAX)
		return fail(err, 0, "use `per-queue` and `stripe` only on the busiest outputs",
			    "%s would write %u files at once, and the limit is %d", rules->path,
			    writers, WRITERS_MAX);
	return 0;
}
