#include "engine/input/sources.h"

#include <errno.h>
#include <stdlib.h>

#include "base/memory.h"
#include "capture/file/files.h"

#define POOL_MIN_BYTES (192 * MIB)
#define POOL_BYTES_PER_WORKER (32 * MIB)
#define REPLAY_POOL_BYTES (20 * MIB)

#define FOR_EACH_PORT(port, sources) \
	for (__auto_type(port) = &(sources)->ports[0]; \
	     (port) < (sources)->ports + (sources)->config.interface_count; (port)++)

static int check_distinct(const struct interface_config *a, const struct interface_config *b,
			  struct error *err)
{
	if (interface_names_match(a->name, b->name) || !strcmp(a->name, "any") ||
	    !strcmp(b->name, "any"))
		return fail(err, 0, "name each interface once",
			    "capturing on both %s and %s would record packets twice", a->name,
			    b->name);
	return 0;
}

int sources_init(struct sources *sources, const struct sources_config *config,
		 const struct notifier *notifier, struct error *err)
{
	if (config->interface_count > SOURCES_MAX)
		return fail(err, 0, NULL, "more than %d interfaces", SOURCES_MAX);
	sources->config = *config;
	sources->accounts =
		calloc(config->interface_count + config->file_count, sizeof(*sources->accounts));
	if (!sources->accounts)
		return fail(err, errno, NULL, "cannot allocate the sources");
	for (unsigned i = 0; i < config->interface_count; i++) {
		for (unsigned earlier = 0; earlier < i; earlier++)
			if (check_distinct(&config->interfaces[earlier], &config->interfaces[i],
					   err))
				return -1;
		if (port_init(&sources->ports[i], &config->interfaces[i], &sources->links,
			      config->snaplen, config->may_be_late, notifier, err))
			return -1;
	}
	if (!config->file_count)
		return 0;
	sources->files = file_source_open(config->files, config->file_count, config->window,
					  &sources->links, notifier, err);
	return sources->files ? 0 : -1;
}

void sources_destroy(struct sources *sources)
{
	FOR_EACH_PORT(port, sources)
		live_close(&port->live);
	if (sources->files)
		sources->files->ops->close(sources->files);
	free(sources->accounts);
}

int sources_numa_node(const struct sources *sources)
{
	return sources->files ? NODE_ANY : sources->ports[0].live.config.interface.numa_node;
}

/* Those who name their cores go first, so that the defaults keep off them. */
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
		FOR_EACH_PORT(port, sources)
			port_add_team(port, team, i + 1);
	}
	FOR_EACH_PORT(port, sources) {
		bool own = team_is_requested(&port->config->team);
		const struct team_request *request = own ? &port->config->team : &config->team;

		if (named != !!request->cpus.count)
			continue;
		if ((own || !common->count) &&
		    placement_add(placement, request, port->live.config.interface.numa_node,
				  own ? &team : common, err))
			return -1;
		port_add_team(port, own ? team : *common, 0);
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

bool sources_may_use_adapter(const struct sources *sources)
{
	FOR_EACH_PORT(port, sources)
		if (sources->config.persistent || live_may_use_adapter(&port->live))
			return true;
	return false;
}

bool sources_use_adapter(const struct sources *sources)
{
	FOR_EACH_PORT(port, sources)
		if (port->live.on_adapter)
			return true;
	return false;
}

size_t sources_pool_bytes(const struct sources *sources, unsigned workers)
{
	size_t ring_bytes = 0;

	if (sources->files)
		return REPLAY_POOL_BYTES;
	FOR_EACH_PORT(port, sources)
		ring_bytes += port->config->buffer_bytes;
	return MAX(MAX(POOL_MIN_BYTES, workers * POOL_BYTES_PER_WORKER), ring_bytes / 4 * 5);
}

static bool is_late(const struct sources *sources, const struct port *port)
{
	return sources->config.may_be_late && !(port->live.config.interface.flags & IFF_UP);
}

int sources_open(struct sources *sources, struct crew *crew, struct planner planner,
		 struct error *err)
{
	sources->crew = crew;
	sources->planner = planner;
	if (sources->files) {
		crew_assign(crew, 0, sources->files, 0, &sources->files_attachment);
		return 0;
	}
	sources->refresh.event_fd = crew->event_fd;
	sources->links.refresh = &sources->refresh;
	FOR_EACH_PORT(port, sources) {
		if (!port_attach(port, crew, planner, err))
			continue;
		if (!is_late(sources, port))
			return -1;
		port_tell_waiting(port, err);
	}
	return 0;
}

int sources_steer(struct sources *sources, struct planner planner, struct error *err)
{
	FOR_EACH_PORT(port, sources)
		if (port->state == PORT_ATTACHED && live_steer(&port->live, planner, err))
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

static void take_refresh_requests(struct sources *sources)
{
	uint64_t asked = atomic_load(&sources->refresh.asked);

	if (asked == sources->refreshes_asked)
		return;
	sources->refreshes_asked = asked;
	FOR_EACH_PORT(port, sources)
		live_expire_readings(&port->live);
}

enum sources_state sources_service(struct sources *sources, struct error *err)
{
	if (sources->files)
		return check_files(sources, err);
	take_refresh_requests(sources);
	FOR_EACH_PORT(port, sources) {
		bool was_attached = port->state == PORT_ATTACHED;

		if (port_check(port, err)) {
			if (!sources->config.persistent)
				return SOURCES_FAILED;
			if (was_attached)
				port_tell_waiting(port, err);
			crew_wake(sources->crew);
		}
		if (!sources->config.persistent || sources->stopped)
			continue;
		if (port_reconsider_tap(port))
			crew_wake(sources->crew);
		port_recover(port, sources->crew, sources->planner);
	}
	return SOURCES_RUNNING;
}

void sources_stop(struct sources *sources)
{
	sources->stopped = true;
	FOR_EACH_PORT(port, sources)
		port_stop(port);
	if (sources->files)
		sources->files->ops->stop(sources->files);
}

void sources_read_losses(struct sources *sources, bool final)
{
	FOR_EACH_PORT(port, sources)
		if (port->live.source)
			live_read_losses(&port->live, final);
	loss_refresh_answer(&sources->refresh,
			    final ? LOSS_REFRESH_FINAL : sources->refreshes_asked);
}

void sources_account_queues(const struct sources *sources, struct queue_account *queues)
{
	FOR_EACH_PORT(port, sources)
		port_account_queues(port, queues);
}

void sources_account(struct sources *sources, struct accounts *accounts)
{
	const struct sources_config *config = &sources->config;

	for (unsigned i = 0; i < config->interface_count; i++) {
		sources->accounts[i] = port_account(&sources->ports[i]);
		losses_add(&accounts->lost, &sources->accounts[i].lost);
		missed_add(&accounts->missed, &sources->accounts[i].missed);
	}
	for (unsigned i = 0; i < config->file_count && !sources->accounts[i].name; i++)
		sources->accounts[i] =
			(struct source_account){ .name = config->files[i],
						 .backend = sources->files->backend };
	if (sources->files)
		file_source_progress(sources->files, &accounts->read_bytes, &accounts->total_bytes);
	accounts->sources = sources->accounts;
	accounts->source_count = config->interface_count + config->file_count;
}
