#include "engine/rules_setup.h"

#include <inttypes.h>
#include <stdio.h>

#include "engine/output/memory_room.h"
#include "steer/filter/filter.h"
#include "writer/archive/replay_check.h"

/* Each is a thread that wakes many times a second, even when it has nothing to write. */
enum { WRITERS_MAX = 2048 };

/* Pages are taken only as they are needed, and a reload may bring many more outputs. */
/* With 192 MiB of rings and a table of flows, the service stays under 512 MiB when this is full. */
#define POOL_MIN_BYTES (256 * MIB)
#define REPLAY_POOL_BYTES (96 * MIB)
/* A quiet lane has a few of the smallest buffers on their way at any time. */
#define POOL_BYTES_PER_LANE (8 * POOL_BUFFER_MIN)

static int read_team(struct team_request *team, const struct worker_request *request,
		     struct error *err)
{
	*team = (struct team_request){ .workers = request->queues };
	return request->cpus ? cpu_list_parse(&team->cpus, request->cpus, err) : 0;
}

/* 0 if the word is NULL or is not listed. */
static int word_index(const char *word, const char *const *words, int count)
{
	while (word && --count && strcmp(word, words[count]) != 0)
		;
	return word ? count : 0;
}

/* Fills in what the command line has left to the default. */
static int read_interface(struct interface_config *interface,
			  const struct interface_statement *statement,
			  const struct daemon_config *config, struct error *err)
{
	static const char *const taps[] = { "", "mirror", "sniff", "take" };
	static const char *const clocks[] = { "", "host", "adapter", "adapter_unsynced" };

	if (!statement)
		return 0;
	if (!interface->backend && statement->backend)
		interface->backend = (enum backend)MAX(backend_find(statement->backend), 0);
	if (!interface->tap)
		interface->tap = word_index(statement->tap, taps, ARRAY_SIZE(taps));
	if (!interface->clock)
		interface->clock = word_index(statement->clock, clocks, ARRAY_SIZE(clocks));
	if (interface->clock == CLOCK_OF_HOST && !interface->backend && !interface->tap)
		interface->backend = BACKEND_KERNEL;
	if (!interface->buffer_bytes)
		interface->buffer_bytes = statement->buffer_bytes;
	interface->promiscuous &= statement->promiscuous;
	interface->bus.no_relaxed_ordering |= !statement->relaxed_ordering;
	interface->bus.no_end_padding |= !statement->end_padding;
	interface->bus.cqe_compression |= statement->cqe_compression;
	if (team_is_requested(&config->session.sources.team))
		return 0;
	return read_team(&interface->team, &statement->workers, err);
}

static bool is_same_netns(const char *a, const char *b)
{
	return !strcmp(a ?: "", b ?: "");
}

/* An interface of -i takes the settings of the statement that names it, or of the only one. */
static const struct interface_statement *statement_for(const struct rules *rules,
						       const struct interface_config *given)
{
	for (size_t i = 0; i < rules->interface_count; i++) {
		const struct interface_statement *statement = &rules->interfaces[i];

		if (given->netns
			    ? !strcmp(statement->name, given->name) &&
				      is_same_netns(statement->netns ?: given->netns, given->netns)
			    : !statement->netns &&
				      interface_names_match(statement->name, given->name))
			return statement;
	}
	return rules->interface_count == 1 ? rules->interfaces : NULL;
}

int rules_setup_read(struct rules_setup *setup, const struct rules *rules,
		     const struct daemon_config *config, struct error *err)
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
		struct interface_config *interface = &setup->interfaces[i];
		const struct interface_statement *statement;

		if (given->interface_count) {
			*interface = given->interfaces[i];
			statement = statement_for(rules, interface);
		} else {
			statement = &rules->interfaces[i];
			*interface = config->interface;
			interface->name = statement->name;
			interface->netns = interface->netns ?: statement->netns;
		}
		if (read_interface(interface, statement, config, err))
			return -1;
		snprintf(setup->names[i], sizeof(setup->names[i]), "%s", interface->name);
		interface->name = setup->names[i];
		if (interface->netns) {
			snprintf(setup->namespaces[i], sizeof(setup->namespaces[i]), "%s",
				 interface->netns);
			interface->netns = setup->namespaces[i];
		}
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

		if (strcmp(x->name, y->name) != 0 || !is_same_netns(x->netns, y->netns) ||
		    x->backend != y->backend || x->tap != y->tap ||
		    x->buffer_bytes != y->buffer_bytes || x->promiscuous != y->promiscuous ||
		    x->clock != y->clock || memcmp(&x->bus, &y->bus, sizeof(x->bus)) != 0 ||
		    memcmp(&x->team, &y->team, sizeof(x->team)) != 0)
			return false;
	}
	return true;
}

struct stage_config rules_stage_config(const struct rules *rules,
				       const struct daemon_config *config)
{
	const struct sources_config *given = &config->session.sources;
	size_t count = given->interface_count ?: rules->interface_count;
	struct stage_config stages = { .decap = { config->decap },
				       .dedup_ns = config->dedup_ns ?: rules->dedup_ns,
				       .flows = &config->flows,
				       .mirror_gaps = config->mirror_gaps };

	_Static_assert((int)STAGE_INTERFACES_MAX == SOURCES_MAX, "an entry for each interface");
	for (size_t i = 0; i < count; i++) {
		const struct interface_statement *statement =
			given->interface_count ? statement_for(rules, &given->interfaces[i])
					       : &rules->interfaces[i];
		struct tunnel_set *decap = &stages.decap[given->file_count ? 0 : i];

		if (config->decap.kinds)
			*decap = config->decap;
		else if (statement)
			tunnel_set_merge(decap, &statement->decap);
	}
	return stages;
}

/* "" if there is none. */
static const char *directory_of(const struct rules *rules, const struct daemon_config *config)
{
	return config->directory ?: rules->directory ?: config->default_directory ?: "";
}

static bool is_archive(const struct output_statement *output)
{
	return output_kind_is_archive(output_kinds[output->kind]);
}

int rules_check_directory(const struct rules *rules, const struct daemon_config *config,
			  struct error *err)
{
	if (rules->from_flags || *directory_of(rules, config))
		return 0;
	for (size_t i = 0; i < rules->output_count; i++)
		if ((is_archive(&rules->outputs[i]) && !rules->outputs[i].stripes.count) ||
		    config->session.sources.file_count)
			return fail(
				err, 0,
				"add a line such as `directory /var/lib/rcap`, or give --directory",
				"%s names no directory for the files of %s", rules->path,
				rules->outputs[i].name);
	return 0;
}

int rules_check_writers(const struct rules *rules, unsigned workers, struct error *err)
{
	unsigned writers = 0;

	for (size_t i = 0; i < rules->output_count; i++)
		writers += (rules->outputs[i].per_queue ? workers : 1) *
			   MAX(rules->outputs[i].stripes.count, 1);
	if (writers > WRITERS_MAX)
		return fail(err, 0, "use `per-queue` and `stripe` only on the busiest outputs",
			    "the rules would write %u files at once, and the limit is %d", writers,
			    WRITERS_MAX);
	return 0;
}

int rules_check_memory(const struct rules *rules, struct error *err)
{
	uint64_t bytes = 0;

	for (size_t i = 0; i < rules->output_count; i++)
		bytes += rules->outputs[i].memory_bytes;
	if (bytes && bytes > memory_installed_bytes())
		return fail(err, 0, "give them less `memory`",
			    "the trigger outputs need %" PRIu64
			    " MiB of memory, and this host has %" PRIu64 " MiB",
			    bytes / MIB, memory_installed_bytes() / MIB);
	return 0;
}

static unsigned requested_workers(const struct worker_request *request)
{
	struct team_request team;
	struct error ignored;

	return read_team(&team, request, &ignored) ? 0 : team.workers ?: team.cpus.count;
}

unsigned rules_least_workers(const struct rules *rules)
{
	bool some_share = !rules->interface_count;
	unsigned workers = 0;

	for (size_t i = 0; i < rules->interface_count; i++) {
		unsigned own = requested_workers(&rules->interfaces[i].workers);

		workers += own;
		some_share |= !own;
	}
	for (size_t i = 0; i < rules->rule_count; i++)
		workers += requested_workers(&rules->rules[i].workers);
	return workers + some_share;
}

/*
 * Rules that name an interface were written for a live recorder. A replay leaves their hooks out,
 * since one might upload the replayed files over the real ones.
 */
static const char *hook_of(const struct rules *rules, size_t output, bool replay)
{
	return replay && rules->interface_count ? NULL : rules->outputs[output].on_close;
}

static int needs_of_flags(struct session_needs *needs, char path[PATH_MAX],
			  const struct daemon_config *config, struct error *err)
{
	const struct output_config *output = &config->output;

	*needs = (struct session_needs){
		.destination = {
			.path = output->path && strcmp(output->path, "-") != 0 ? path : NULL,
			/* A hook such as gzip makes files beside its own. */
			.series = output_config_is_series(output) || output->format.index ||
				  (output->hook && !config->session.user),
			.ring_files = output->rotation.bytes ? output->rotation.files : 0,
		},
		.hooks = output->hook,
	};
	return output->path ? output_stripe_path(output, 0, path, err) : 0;
}

int rules_session_needs(struct session_needs *needs, char destination[PATH_MAX],
			const struct rules *rules, const struct daemon_config *config,
			struct error *err)
{
	const char *directory = directory_of(rules, config);
	bool replay = config->session.sources.file_count;

	if (rules->from_flags)
		return needs_of_flags(needs, destination, config, err);
	*needs = (struct session_needs){
		.pool_bytes = replay ? REPLAY_POOL_BYTES : POOL_MIN_BYTES,
		.pool_bytes_per_worker = rules->output_count * POOL_BYTES_PER_LANE,
		.hooks = !replay, /* a reload may bring one */
	};
	for (size_t i = 0; i < rules->output_count; i++) {
		needs->hooks |= hook_of(rules, i, replay) != NULL;
		if (hook_of(rules, i, replay) != rules->outputs[i].on_close)
			notify(config->session.notifier,
			       "output %s: on-close is left out, since these rules name an "
			       "interface",
			       rules->outputs[i].name);
		if (!*directory && rules->outputs[i].stripes.count)
			directory = rules->outputs[i].stripes.directories[0];
	}
	/* Where a file will be made, so that rcap becomes a user who may make it. */
	snprintf(destination, PATH_MAX, "%s/output", directory);
	if (*directory)
		needs->destination = (struct destination){
			.path = destination,
			.series = true,
			.output = rules->output_count ? rules->outputs[0].name : "",
		};
	if (rules_check_directory(rules, config, err))
		return -1;
	return replay && rules->output_count ? replay_check_directory(directory, err) : 0;
}

static struct output_config output_of_flags(const struct daemon_config *config,
					    const struct session *session)
{
	struct output_config output = config->output;

	output.format.filter = config->filter;
	output.unfiltered =
		filter_text_is_empty(config->filter) && !output.packets_max && !config->flows.count;
	if (session_is_replay(session))
		output.packets_max = 0; /* the router counts, and so stops on the very packet */
	session_complete_format(session, &output, config->pcapng);
	return output;
}

static bool gets_every_packet(const struct rules *rules, size_t output)
{
	for (size_t i = 0; i < rules->rule_count; i++) {
		const struct rule *rule = &rules->rules[i];
		bool is_its_rule = rule->action <= RULE_TAKE && rule->output == output;

		if (is_its_rule ? !*rule->filter : rule->stop)
			return is_its_rule;
	}
	return false;
}

static struct flow_scope scope_of(const struct rules *rules, size_t output,
				  const struct daemon_config *config)
{
	struct stage_config stages = rules_stage_config(rules, config);
	struct flow_scope scope = { .every_packet = gets_every_packet(rules, output) };

	for (unsigned i = 0; i < STAGE_INTERFACES_MAX; i++)
		scope.decap |= stages.decap[i].kinds != 0;
	return scope;
}

struct output_config rules_output_config(const struct rules *rules, size_t output,
					 const struct daemon_config *config,
					 const struct session *session)
{
	const struct output_statement *statement = &rules->outputs[output];
	bool replay = session_is_replay(session);
	struct output_config result = {
		.name = replay && statement->share_name ? statement->share_name : statement->name,
		.feed = statement->target ? statement->name : NULL,
		.target = statement->target,
		.location = statement->location,
		.kind = &output_to_archive,
		.path = directory_of(rules, config),
		.hook = hook_of(rules, output, replay),
		.format = { .compress = statement->compress,
			    .index = statement->index,
			    .snaplen = statement->snaplen },
		.rotation = { statement->rotate_bytes, statement->rotate_ns, ALIGN_UTC, 0 },
		.trigger = { statement->before_ns, statement->after_ns, statement->memory_bytes },
		.cutoff_bytes = statement->cutoff_bytes,
		.headers_only = statement->headers_only,
		.per_queue = statement->per_queue && !replay,
		.shares_pool = true,
		.cuts = statement->snaplen,
		.unfiltered = replay && statement->pcapng && statement->shares < 2 &&
			      gets_every_packet(rules, output),
	};

	if (rules->from_flags)
		return output_of_flags(config, session);
	/* `keep TIME` implies a period, whose fixed boundaries would cut windows in two. */
	if (statement->memory_bytes && !statement->rotate_ns)
		result.rotation.alignment = ALIGN_NONE;
	if (output_kinds[statement->kind]->meters_flows) {
		result.kind = &output_to_flows;
		result.format.flows = true;
		if (replay || is_archive(statement))
			result.scope = scope_of(rules, output, config);
	}
	/* A replay only splits a capture into files: it sends nothing and deletes nothing. */
	if (!replay && !is_archive(statement)) {
		result.kind = output_kinds[statement->kind];
		result.path = statement->target;
		result.group = statement->group;
	} else if (!replay) {
		result.stripes = statement->stripes;
		if (result.stripes.count)
			result.path = result.stripes.directories[0];
		result.policy = (struct retention_policy){
			.bytes = statement->keep.bytes,
			.age_ns = statement->keep.ns,
			.files = statement->keep.files,
			.free_bytes = rules->free_floor_bytes,
			.free_percent = rules->free_floor_percent,
		};
	}
	session_complete_format(session, &result, statement->pcapng);
	return result;
}
