#include "capture/stamps/stamped.h"

#include <errno.h>
#include <linux/if_packet.h>
#include <linux/net_tstamp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "capture/packet/kernel.h"
#include "capture/stamps/convert.h"
#include "capture/stamps/setting.h"

struct stamped_source {
	struct source source;
	struct live_config config;
	struct source *sockets;
	struct card_clock to_utc, to_own;
	int64_t offset_ns; /* the card's time of day less UTC */
	bool told_of_unstamped;
	struct stamp_relay relays[WORKERS_MAX];
};

static struct stamped_source *stamped_of(struct source *source)
{
	return CONTAINER_OF(source, struct stamped_source, source);
}

/* The card's time of day counts as ticks of a nanosecond. */
static bool measure(const struct stamped_source *stamped, struct clock_pair *pair)
{
	struct phc_reading reading;

	if (!phc_read(&stamped->config.phc, &reading))
		return false;
	*pair = clock_pair_from_phc(&reading, reading.card_ns);
	return true;
}

static void publish_own_scale(struct stamped_source *stamped, uint64_t card_ns)
{
	static const struct tick_scale same = { .slope = INT64_C(1) << TICK_FRACTION_BITS };
	struct tick_scale to_own = tick_scale_between(&stamped->to_utc.scale, &same);

	stamped->offset_ns = (int64_t)(card_ns - tick_scale_apply(&stamped->to_utc.scale, card_ns));
	card_clock_set(&stamped->to_own, &to_own, stamped->offset_ns);
}

static void tell_of_unstamped(struct stamped_source *stamped)
{
	for (unsigned i = 0; i < stamped->config.workers && !stamped->told_of_unstamped; i++) {
		stamped->told_of_unstamped = atomic_load(&stamped->relays[i].met_unstamped);
		if (stamped->told_of_unstamped)
			notify(stamped->config.notifier,
			       "warning: %s: some received frames came without the adapter's "
			       "timestamp, and have the host's",
			       stamped->config.interface.name);
	}
}

static int stamped_steer(struct source *source, const struct steering *steering, struct error *err)
{
	struct source *sockets = stamped_of(source)->sockets;

	return sockets->ops->steer(sockets, steering, err);
}

static int stamped_service(struct source *source, struct error *err)
{
	struct stamped_source *stamped = stamped_of(source);
	struct clock_pair pair;

	if (measure(stamped, &pair)) {
		card_clock_update_settable(&stamped->to_utc, &pair);
		publish_own_scale(stamped, pair.ticks);
	}
	tell_of_unstamped(stamped);
	return stamped->sockets->ops->service(stamped->sockets, err);
}

static void stamped_stop(struct source *source)
{
	struct source *sockets = stamped_of(source)->sockets;

	sockets->ops->stop(sockets);
}

static void stamped_losses(struct source *source, struct losses *losses)
{
	struct source *sockets = stamped_of(source)->sockets;

	sockets->ops->losses(sockets, losses);
}

static void stamped_close(struct source *source)
{
	struct stamped_source *stamped = stamped_of(source);

	tell_of_unstamped(stamped); /* a short capture may end before service() has looked */
	if (stamped->sockets)
		stamped->sockets->ops->close(stamped->sockets);
	free(stamped);
}

static void stamped_describe(struct source *source, struct adapter_facts *facts)
{
	const struct stamped_source *stamped = stamped_of(source);

	*facts = (struct adapter_facts){ .stamps_packets = true,
					 .keeps_own_time = stamped->config.adapter_time,
					 .knows_clock_offset = true,
					 .clock_offset_ns = stamped->offset_ns };
}

static int start_clock(struct stamped_source *stamped, struct error *err)
{
	const char *name = stamped->config.interface.name;
	struct clock_pair pair;
	struct error why;

	if (phc_check(&stamped->config.phc, &why))
		return fail(err, why.code, why.remedy, "%s: %s", name, why.what);
	if (!measure(stamped, &pair))
		return fail(err, errno, "use the host's clock", "%s: cannot read /dev/ptp%d", name,
			    stamped->config.phc.index);
	card_clock_init(&stamped->to_utc, NS_PER_MS, UINT64_MAX, &pair);
	publish_own_scale(stamped, pair.ticks);
	return 0;
}

/* Linux converts no stamp itself: SOF_TIMESTAMPING_SYS_HARDWARE has no effect there. */
static int open_sockets(struct stamped_source *stamped, struct error *err)
{
	const struct live_config *config = &stamped->config;
	int flags = SOF_TIMESTAMPING_RAW_HARDWARE;

	stamped->sockets = kernel_source_open(config, err);
	if (!stamped->sockets)
		return -1;
	stamped->source.socket_drops = stamped->sockets->socket_drops;
	for (unsigned i = 0; i < config->workers; i++) {
		struct packet_ring *ring =
			CONTAINER_OF(stamped->sockets->queues[i][0], struct packet_ring, queue);

		if (setsockopt(ring->fd, SOL_PACKET, PACKET_TIMESTAMP, &flags, sizeof(flags)))
			return fail(err, errno, NULL, "%s: cannot ask for the adapter's timestamps",
				    config->interface.name);
		stamped->source.queues[i][0] =
			stamp_relay_init(&stamped->relays[i], ring, &stamped->to_utc,
					 config->adapter_time ? &stamped->to_own : NULL);
	}
	return 0;
}

static struct source *open_stamped(const struct live_config *config, struct error *err)
{
	static const struct source_ops ops = {
		stamped_steer,	stamped_service, stamped_stop,
		stamped_losses, stamped_close,	 stamped_describe,
	};
	struct stamped_source *stamped = aligned_alloc(CACHE_LINE, sizeof(*stamped));

	if (!stamped) {
		fail(err, errno, NULL, "cannot allocate a source");
		return NULL;
	}
	memset(stamped, 0, sizeof(*stamped));
	stamped->source.ops = &ops;
	stamped->config = *config;
	if (start_clock(stamped, err) ||
	    stamp_setting_switch_on(config->interface.name, config->stamp_keeper_fd, err) ||
	    open_sockets(stamped, err)) {
		stamped_close(&stamped->source);
		return NULL;
	}
	return &stamped->source;
}

struct source *stamped_source_open(const struct live_config *config, struct error *err)
{
	if (config->adapter_stamps && phc_stamps_all_frames(config->interface.name))
		return open_stamped(config, err);
	if (config->adapter_stamps)
		notify(config->notifier,
		       "warning: %s: That type of time stamp is not supported by that device; "
		       "using host time",
		       config->interface.name);
	return kernel_source_open(config, err);
}
