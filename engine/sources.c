#include "engine/sources.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "capture/files.h"

#define POOL_MIN_BYTES (192 * MIB)
#define POOL_BYTES_PER_WORKER (32 * MIB)
#define REPLAY_POOL_BYTES (20 * MIB)

static int find_interface(struct sources *sources, unsigned index, const struct notifier *notifier,
			  struct error *err)
{
	const struct interface_config *config = &sources->config.interfaces[index];
	struct live *live = &sources->lives[index];
	struct interface *interface = &live->config.interface;
	struct link link = { .snaplen = sources->config.snaplen };

	live->config = (struct live_config){
		.link = (uint16_t)index,
		.buffer_bytes = config->buffer_bytes,
		.direction = config->direction,
		.promiscuous = config->promiscuous,
		.notifier = notifier,
	};
	live->backend = config->backend;
	if (interface_find(interface, config->name, err))
		return -1;
	if (!(interface->flags & IFF_UP))
		return fail(err, 0, "bring it up with: ip link set dev NAME up",
			    "%s: That device is not up", interface->name);
	for (unsigned i = 0; i < index; i++) {
		const struct interface *other = &sources->lives[i].config.interface;

		if (other->index == interface->index || !other->index || !interface->index)
			return fail(err, 0, "name each interface once",
				    "capturing on both %s and %s would record packets twice",
				    other->name, interface->name);
	}
	if (config->linktype)
		interface->linktype = config->linktype;
	link.linktype = interface->linktype;
	snprintf(link.name, sizeof(link.name), "%s", interface->name);
	live->link = &sources->links.links[index];
	return link_table_add(&sources->links, &link, err) < 0 ? -1 : 0;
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
	for (unsigned i = 0; i < config->interface_count; i++)
		if (find_interface(sources, i, notifier, err))
			return -1;
	if (!config->file_count)
		return 0;
	sources->files = file_source_open(config->files, config->file_count, &sources->links, err);
	return sources->files ? 0 : -1;
}

void sources_destroy(struct sources *sources)
{
	for (unsigned i = 0; i < sources->config.interface_count; i++)
		live_close(&sources->lives[i]);
	if (sources->files)
		sources->files->ops->close(sources->files);
	free(sources->accounts);
}

bool sources_may_use_adapter(const struct sources *sources)
{
	for (unsigned i = 0; i < sources->config.interface_count; i++)
		if (live_may_use_adapter(&sources->lives[i]))
			return true;
	return false;
}

bool sources_use_adapter(const struct sources *sources)
{
	for (unsigned i = 0; i < sources->config.interface_count; i++)
		if (sources->lives[i].on_adapter)
			return true;
	return false;
}

size_t sources_pool_bytes(const struct sources *sources, unsigned workers)
{
	size_t ring_bytes = 0;

	if (sources->files)
		return REPLAY_POOL_BYTES;
	for (unsigned i = 0; i < sources->config.interface_count; i++)
		ring_bytes += sources->config.interfaces[i].buffer_bytes;
	return MAX(MAX(POOL_MIN_BYTES, workers * POOL_BYTES_PER_WORKER), ring_bytes / 4 * 5);
}

int sources_open(struct sources *sources, struct crew *crew, struct planner planner,
		 struct error *err)
{
	if (sources->files)
		crew_add_source(crew, sources->files);
	for (unsigned i = 0; i < sources->config.interface_count; i++) {
		struct live *live = &sources->lives[i];

		live->config.workers = crew->count;
		live->config.immediate = crew->pace == PACE_IMMEDIATE;
		if (live_open(live, planner, err))
			return -1;
		crew_add_source(crew, live->source);
	}
	return 0;
}

int sources_service(struct sources *sources, struct error *err)
{
	for (unsigned i = 0; i < sources->config.interface_count; i++)
		if (sources->lives[i].source->ops->service(sources->lives[i].source, err))
			return -1;
	return 0;
}

void sources_stop(struct sources *sources)
{
	for (unsigned i = 0; i < sources->config.interface_count; i++)
		if (sources->lives[i].source)
			sources->lives[i].source->ops->stop(sources->lives[i].source);
	if (sources->files)
		sources->files->ops->stop(sources->files);
}

void sources_read_losses(struct sources *sources, bool final)
{
	for (unsigned i = 0; i < sources->config.interface_count; i++)
		if (sources->lives[i].source)
			live_read_losses(&sources->lives[i], final);
}

void sources_account(struct sources *sources, struct accounts *accounts)
{
	const struct sources_config *config = &sources->config;
	struct losses *total = &accounts->lost;

	for (unsigned i = 0; i < config->interface_count; i++) {
		const struct live *live = &sources->lives[i];

		sources->accounts[i] = (struct source_account){
			.name = live->link->name,
			.backend = live->source->backend,
			.clock = live->link->clock,
			.lost = live->losses,
			.interface_drops = live->drops,
		};
		total->kernel += live->losses.kernel;
		if (total->adapter == LOSS_UNKNOWN || live->losses.adapter == LOSS_UNKNOWN)
			total->adapter = LOSS_UNKNOWN;
		else
			total->adapter += live->losses.adapter;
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
