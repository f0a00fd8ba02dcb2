#include "capture/packet/kernel.h"

#include <errno.h>
#include <linux/if_packet.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "capture/netdev/offload.h"
#include "capture/packet/ring.h"
#include "capture/packet/socket_program.h"

#define DEFAULT_RING_BYTES (32 * MIB)
#define DEFAULT_TOTAL_MIN_BYTES (64 * MIB)

struct kernel_source {
	struct source source;
	struct live_config config;
	struct sock_fprog program; /* the one in force; empty at first */
	uint64_t dropped[WORKERS_MAX];
	bool told_of_offload;
	unsigned ring_count;
	struct packet_ring rings[];
};

static struct kernel_source *kernel_of(struct source *source)
{
	return CONTAINER_OF(source, struct kernel_source, source);
}

static void pass_nothing(struct kernel_source *kernel)
{
	for (unsigned i = 0; i < kernel->ring_count; i++)
		packet_ring_filter(&kernel->rings[i], NULL);
}

/* Replacing a socket's filter is atomic. If one socket refuses, the earlier ones are put back. */
static int kernel_steer(struct source *source, const struct steering *steering, struct error *err)
{
	struct kernel_source *kernel = kernel_of(source);
	struct sock_fprog program;

	if (socket_program_copy(&program, &steering->socket_filter, err))
		return -1;
	for (unsigned i = 0; i < kernel->ring_count; i++) {
		if (packet_ring_filter(&kernel->rings[i], &program)) {
			fail(err, errno, errno == ENOMEM ? "raise net.core.optmem_max" : NULL,
			     "%s: the kernel refuses the socket filter",
			     kernel->config.interface.name);
			while (i--)
				packet_ring_filter(&kernel->rings[i],
						   kernel->program.len ? &kernel->program : NULL);
			free(program.filter);
			return -1;
		}
	}
	free(kernel->program.filter);
	kernel->program = program;
	return 0;
}

static void tell_of_offload(struct kernel_source *kernel)
{
	const char *name = kernel->config.interface.name;
	char offloads[OFFLOAD_TEXT_MAX];
	uint32_t bytes = 0;

	for (unsigned i = 0; i < kernel->ring_count && !bytes; i++)
		bytes = atomic_load(&kernel->rings[i].oversize_bytes);
	if (!bytes || kernel->told_of_offload)
		return;
	kernel->told_of_offload = true;
	if (*offloads_to_turn_off(name, offloads))
		notify(kernel->config.notifier,
		       "warning: %s: offload makes packets larger than the wire's (%u bytes); they "
		       "are recorded whole. For wire frames: ethtool -K %s %s",
		       name, bytes, name, offloads);
	else
		notify(kernel->config.notifier,
		       "warning: %s: the sender's segmentation offload (TSO, GSO) makes packets "
		       "larger than the MTU (%u bytes); they are recorded whole",
		       name, bytes);
}

/*
 * The kernel unbinds the socket when its interface goes (af_packet.c:packet_notifier). Asking by
 * name would not do: an interface can be renamed, and its name given to another.
 */
static int check_bound(struct kernel_source *kernel, struct error *err)
{
	const struct interface *interface = &kernel->config.interface;
	struct sockaddr_ll bound = { 0 };
	int fd = kernel->rings[0].fd;

	if (!getsockname(fd, (struct sockaddr *)&bound, &(socklen_t){ sizeof(bound) }) &&
	    bound.sll_ifindex < 0)
		return fail(err, 0, NULL, "%s: The interface disappeared", interface->name);
	return 0;
}

static int kernel_service(struct source *source, struct error *err)
{
	struct kernel_source *kernel = kernel_of(source);

	tell_of_offload(kernel);
	return kernel->config.interface.index ? check_bound(kernel, err) : 0;
}

static void kernel_stop(struct source *source)
{
	struct kernel_source *kernel = kernel_of(source);

	pass_nothing(kernel);
	for (unsigned i = 0; i < kernel->ring_count; i++)
		atomic_store(&kernel->rings[i].stopping, true);
}

static void kernel_losses(struct source *source, struct losses *losses)
{
	struct kernel_source *kernel = kernel_of(source);

	*losses = (struct losses){ .offload_frames =
					   kernel->config.interface.mtu ? 0 : LOSS_UNKNOWN };
	for (unsigned i = 0; i < kernel->ring_count; i++) {
		struct tpacket_stats_v3 stats; /* reading resets the kernel's counts */

		if (!getsockopt(kernel->rings[i].fd, SOL_PACKET, PACKET_STATISTICS, &stats,
				&(socklen_t){ sizeof(stats) }))
			kernel->dropped[i] += stats.tp_drops;
		losses->kernel += kernel->dropped[i];
		loss_add(&losses->offload_frames, counter_read(&kernel->rings[i].oversize_frames));
	}
}

static void kernel_close(struct source *source)
{
	struct kernel_source *kernel = kernel_of(source);

	tell_of_offload(kernel); /* a short capture may end before service() has looked */
	for (unsigned i = 0; i < kernel->ring_count; i++)
		packet_ring_close(&kernel->rings[i]);
	free(kernel->program.filter);
	free(kernel);
}

static const struct source_ops kernel_ops = {
	.steer = kernel_steer,
	.service = kernel_service,
	.stop = kernel_stop,
	.losses = kernel_losses,
	.close = kernel_close,
};

/*
 * The kernel's fanout hash is symmetric, so both directions of a flow reach one worker. The first
 * socket has the kernel choose an unused group id, which is read back for the others to join.
 */
static int join_fanout(struct kernel_source *kernel, const struct sock_fprog *program,
		       struct error *err)
{
	int mode = program->len ? PACKET_FANOUT_CBPF : PACKET_FANOUT_HASH;
	int group = (mode | PACKET_FANOUT_FLAG_UNIQUEID) << 16;

	for (unsigned i = 0; i < kernel->ring_count; i++) {
		int fd = kernel->rings[i].fd;

		if (setsockopt(fd, SOL_PACKET, PACKET_FANOUT, &group, sizeof(group)) ||
		    getsockopt(fd, SOL_PACKET, PACKET_FANOUT, &group,
			       &(socklen_t){ sizeof(group) }) ||
		    (!i && program->len &&
		     setsockopt(fd, SOL_PACKET, PACKET_FANOUT_DATA, program, sizeof(*program))))
			return fail(err, errno, "use --queues 1",
				    "%s: cannot spread packets over %u queues",
				    kernel->config.interface.name, kernel->ring_count);
		group = (group & 0xffff) | mode << 16;
	}
	return 0;
}

/* A membership ends with its socket, so even SIGKILL leaves the interface as it was. */
static int become_promiscuous(struct kernel_source *kernel, struct error *err)
{
	const struct interface *interface = &kernel->config.interface;
	struct packet_mreq request = { .mr_ifindex = (int)interface->index,
				       .mr_type = PACKET_MR_PROMISC };

	if (setsockopt(kernel->rings[0].fd, SOL_PACKET, PACKET_ADD_MEMBERSHIP, &request,
		       sizeof(request)))
		return fail(err, errno, "use -p", "%s: cannot turn on promiscuous mode",
			    interface->name);
	return 0;
}

struct source *kernel_source_open_with_fanout(const struct live_config *config,
					      const struct sock_fprog *fanout, struct error *err)
{
	size_t bytes = sizeof(struct kernel_source) + config->workers * sizeof(struct packet_ring);
	struct kernel_source *kernel = aligned_alloc(CACHE_LINE, bytes);
	size_t total_bytes = config->buffer_bytes;

	if (!kernel) {
		fail(err, errno, NULL, "cannot allocate a source");
		return NULL;
	}
	*kernel = (struct kernel_source){
		.source = { .ops = &kernel_ops, .socket_drops = kernel->dropped },
		.config = *config,
	};
	if (!total_bytes)
		total_bytes = MAX(config->workers * DEFAULT_RING_BYTES, DEFAULT_TOTAL_MIN_BYTES);
	for (unsigned i = 0; i < config->workers; i++) {
		kernel->ring_count++;
		if (packet_ring_open(&kernel->rings[i], config, total_bytes / config->workers, err))
			goto undo;
		kernel->source.queues[i][0] = &kernel->rings[i].queue;
	}
	if (config->workers > 1 && join_fanout(kernel, fanout, err))
		goto undo;
	if (config->promiscuous && config->interface.index && become_promiscuous(kernel, err))
		goto undo;
	return &kernel->source;
undo:
	kernel_close(&kernel->source);
	return NULL;
}

struct source *kernel_source_open(const struct live_config *config, struct error *err)
{
	return kernel_source_open_with_fanout(config, &(struct sock_fprog){ 0 }, err);
}
