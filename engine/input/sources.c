#include "engine/input/sources.h"

#include <errno.h>
#include <stdlib.h>

#include "base/memory.h"
#include "capture/file/files.h"

#define POOL_MIN_BYTES (192 * MIB)
#define POOL_BYTES_PER_WORKER (32 * MIB)
#define REPLAY_POOL_BYTES (20 * MIB)

#define FOR_EACH_ATTACHED(attached, sources) \
	for (__auto_type(attached) = &(sources)->attached[0]; \
	     (attached) < (sources)->attached + (sources)->config.interface_count; (attached)++)

/* What a job has to go on. It runs in the interface's network namespace. */
struct visit {
	struct sources *sources;
	struct attached_interface *attached;
	const struct interface_config *other;
	struct planner planner;
	bool final;
};

static int run_job(netns_job *job, struct visit visit, struct error *err)
{
	return netns_run(visit.attached->netns, job, &visit, err);
}

static int check_distinct(void *context, struct error *err)
{
	const struct visit *visit = context;
	const char *a = visit->other->name, *b = visit->attached->config->name;

	if (interface_names_match(a, b) || !strcmp(a, "any") || !strcmp(b, "any"))
		return fail(err, 0, "name each interface once",
			    "capturing on both %s and %s would record packets twice", a, b);
	return 0;
}

static int check_clocks(const struct interface_config *a, const struct interface_config *b,
			struct error *err)
{
	if (a->clock == CLOCK_OF_ADAPTER_UNSYNCED || b->clock == CLOCK_OF_ADAPTER_UNSYNCED)
		return fail(
			err, 0, "leave out adapter_unsynced, or run one capture for each interface",
			"packets of several interfaces cannot be put in order by %s's own clock",
			a->clock == CLOCK_OF_ADAPTER_UNSYNCED ? a->name : b->name);
	return 0;
}

int sources_init(struct sources *sources, const struct sources_config *config,
		 const struct notifier *notifier, struct error *err)
{
	if (config->interface_count > SOURCES_MAX)
		return fail(err, 0, NULL, "more than %d interfaces", SOURCES_MAX);
	sources->config = *config;
	sources->stats =
		calloc(config->interface_count + config->file_count, sizeof(*sources->stats));
	if (!sources->stats)
		return fail(err, errno, NULL, "cannot allocate the sources");
	for (unsigned i = 0; i < config->interface_count; i++) {
		struct attached_interface *added = &sources->attached[i];

		for (unsigned earlier = 0; earlier < i; earlier++)
			if (check_clocks(&config->interfaces[earlier], &config->interfaces[i], err))
				return -1;
		if (attached_interface_init(added, &config->interfaces[i], &sources->links,
					    config->snaplen, config->may_be_late, notifier, err))
			return -1;
		for (const struct attached_interface *earlier = sources->attached; earlier < added;
		     earlier++)
			if (netns_equal(earlier->netns, added->netns) &&
			    run_job(check_distinct,
				    (struct visit){ .attached = added, .other = earlier->config },
				    err))
				return -1;
	}
	if (!config->file_count)
		return 0;
	sources->files = file_source_open(config->files, config->file_count, config->window,
					  config->choice, &sources->links, notifier, err);
	return sources->files ? 0 : -1;
}

void sources_destroy(struct sources *sources)
{
	FOR_EACH_ATTACHED(attached, sources)
		attached_interface_destroy(attached);
	if (sources->files)
		sources->files->ops->close(sources->files);
	free(sources->stats);
}

int sources_numa_node(const struct sources *sources)
{
	return sources->files ? NODE_ANY : sources->attached[0].live.config.interface.numa_node;
}

/*
 * Gives cores to the teams that name theirs, or to those that do not. The first must go first, so
 * that the others keep off their cores.
 */
static int place_teams(struct sources *sources, struct placement *placement, bool named,
		       struct team *common, struct error *err)
{
	const struct sources_config *config = &sources->config;
	struct team team;

	for (unsigned i = 0; i < config->group_count; i++) {
		if (named != !!config->groups[i].cpus.count)
			continue;
		if (placement_add(placement, &config->groups[i], sources_numa_node(sources), &team,
				  err))
			return -1;
		FOR_EACH_ATTACHED(attached, sources)
			attached_interface_add_team(attached, team, i + 1);
	}
	FOR_EACH_ATTACHED(attached, sources) {
		bool own = team_is_requested(&attached->config->team);
		const struct team_request *request = own ? &attached->config->team : &config->team;

		if (named != !!request->cpus.count)
			continue;
		if ((own || !common->count) &&
		    placement_add(placement, request, attached->live.config.interface.numa_node,
				  own ? &team : common, err))
			return -1;
		attached_interface_add_team(attached, own ? team : *common, 0);
	}
	return 0;
}

int sources_place(struct sources *sources, struct placement *placement, struct error *err)
{
	struct team common = { 0 };

	if (placement_init(placement, err) || place_teams(sources, placement, true, &common, err))
		return -1;
	return place_teams(sources, placement, false, &common, err);
}

int sources_preopen(struct sources *sources, const struct identity *identity, struct error *err)
{
	FOR_EACH_ATTACHED(attached, sources)
		if (attached_interface_preopen(attached, identity, err))
			return -1;
	return 0;
}

int sources_settle(struct sources *sources, unsigned keep, struct error *err)
{
	for (unsigned i = 0; i < sources->config.interface_count; i++)
		if (netns_settle(sources->attached[i].netns, i, keep, err))
			return -1;
	return 0;
}

bool sources_may_use_adapter(const struct sources *sources)
{
	FOR_EACH_ATTACHED(attached, sources)
		if (sources->config.persistent || live_backend(&attached->live)->locks_memory)
			return true;
	return false;
}

bool sources_use_adapter(const struct sources *sources)
{
	FOR_EACH_ATTACHED(attached, sources)
		if (attached->live.opened && attached->live.opened->has_flow_rules)
			return true;
	return false;
}

size_t sources_pool_bytes(const struct sources *sources, unsigned workers)
{
	size_t ring_bytes = 0;

	if (sources->files)
		return REPLAY_POOL_BYTES;
	FOR_EACH_ATTACHED(attached, sources)
		ring_bytes += attached->config->buffer_bytes;
	return MAX(MAX(POOL_MIN_BYTES, workers * POOL_BYTES_PER_WORKER), ring_bytes / 4 * 5);
}

static bool is_late(const struct sources *sources, const struct attached_interface *attached)
{
	return sources->config.may_be_late && !(attached->live.config.interface.flags & IFF_UP);
}

static int open_interface(void *context, struct error *err)
{
	const struct visit *visit = context;
	const struct sources *sources = visit->sources;

	if (!attached_interface_attach(visit->attached, sources->workers, sources->planner, err))
		return 0;
	if (!is_late(sources, visit->attached))
		return -1;
	attached_interface_tell_waiting(visit->attached, err);
	return 0;
}

int sources_open(struct sources *sources, struct workers *workers, struct planner planner,
		 struct error *err)
{
	sources->workers = workers;
	sources->planner = planner;
	if (sources->files) {
		workers_assign(workers, 0, sources->files, 0, &sources->files_attachment);
		return 0;
	}
	sources->refresh.event_fd = workers->event_fd;
	sources->links.refresh = &sources->refresh;
	FOR_EACH_ATTACHED(attached, sources)
		if (run_job(open_interface,
			    (struct visit){ .sources = sources, .attached = attached }, err))
			return -1;
	return 0;
}

static int steer_interface(void *context, struct error *err)
{
	const struct visit *visit = context;

	return live_steer(&visit->attached->live, visit->planner, err);
}

int sources_steer(struct sources *sources, struct planner planner, struct error *err)
{
	FOR_EACH_ATTACHED(attached, sources)
		if (attached->state == INTERFACE_ATTACHED &&
		    run_job(steer_interface,
			    (struct visit){ .attached = attached, .planner = planner }, err))
			return -1;
	return 0;
}

static enum sources_state check_files(struct sources *sources, struct error *err)
{
	const struct attachment *attachment = &sources->files_attachment;

	if (atomic_load(&attachment->open_queues))
		return SOURCES_RUNNING;
	if (!atomic_load(&attachment->failed))
		return file_source_conclude(sources->files, err) ? SOURCES_FAILED : SOURCES_ENDED;
	*err = attachment->error;
	return SOURCES_FAILED;
}

/* A writer has asked for the losses up to now, so the cached readings will not do. */
static void take_refresh_requests(struct sources *sources)
{
	uint64_t asked = atomic_load(&sources->refresh.asked);

	if (asked == sources->refreshes_asked)
		return;
	sources->refreshes_asked = asked;
	FOR_EACH_ATTACHED(attached, sources)
		live_expire_readings(&attached->live);
}

static int service_interface(void *context, struct error *err)
{
	const struct visit *visit = context;
	struct attached_interface *attached = visit->attached;
	const struct sources *sources = visit->sources;
	bool was_attached = attached->state == INTERFACE_ATTACHED;

	if (attached_interface_check(attached, err)) {
		if (!sources->config.persistent)
			return -1;
		if (was_attached)
			attached_interface_tell_waiting(attached, err);
		workers_wake(sources->workers);
	}
	if (!sources->config.persistent || sources->stopped)
		return 0;
	if (attached_interface_reconsider_tap(attached))
		workers_wake(sources->workers);
	attached_interface_recover(attached, sources->workers, sources->planner);
	return 0;
}

enum sources_state sources_service(struct sources *sources, struct error *err)
{
	bool can_go_on = false;

	if (sources->files)
		return check_files(sources, err);
	take_refresh_requests(sources);
	FOR_EACH_ATTACHED(attached, sources) {
		if (!attached_interface_follow_netns(attached))
			continue;
		can_go_on = true;
		if (run_job(service_interface,
			    (struct visit){ .sources = sources, .attached = attached }, err))
			return SOURCES_FAILED;
	}
	if (can_go_on)
		return SOURCES_RUNNING;
	fail(err, 0, "start rcap again to enter a new namespace",
	     "no interface is left to capture on");
	return SOURCES_FAILED;
}

static int stop_interface(void *attached, struct error *err)
{
	(void)err;
	attached_interface_stop(attached);
	return 0;
}

void sources_stop(struct sources *sources)
{
	struct error ignored;

	sources->stopped = true;
	FOR_EACH_ATTACHED(attached, sources)
		netns_run(attached->netns, stop_interface, attached, &ignored);
	if (sources->files)
		sources->files->ops->stop(sources->files);
}

static int read_losses(void *context, struct error *err)
{
	const struct visit *visit = context;

	(void)err;
	live_read_losses(&visit->attached->live, visit->final);
	return 0;
}

void sources_read_losses(struct sources *sources, bool final)
{
	struct error ignored;

	FOR_EACH_ATTACHED(attached, sources)
		if (attached->live.source)
			run_job(read_losses, (struct visit){ .attached = attached, .final = final },
				&ignored);
	loss_refresh_answer(&sources->refresh,
			    final ? LOSS_REFRESH_FINAL : sources->refreshes_asked);
}

void sources_stats_queues(const struct sources *sources, struct queue_stats *queues)
{
	FOR_EACH_ATTACHED(attached, sources)
		attached_interface_stats_queues(attached, queues);
}

void sources_stats(struct sources *sources, struct stats *stats)
{
	const struct sources_config *config = &sources->config;

	for (unsigned i = 0; i < config->interface_count; i++) {
		sources->stats[i] = attached_interface_stats(&sources->attached[i]);
		losses_add(&stats->lost, &sources->stats[i].lost);
		missed_add(&stats->missed, &sources->stats[i].missed);
	}
	for (unsigned i = 0; i < config->file_count && !sources->stats[i].name; i++)
		sources->stats[i] =
			(struct source_stats){ .name = config->files[i], .backend = "file" };
	if (sources->files)
		file_source_progress(sources->files, &stats->read_bytes, &stats->total_bytes);
	stats->sources = sources->stats;
	stats->source_count = config->interface_count + config->file_count;
}
