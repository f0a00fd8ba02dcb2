#include "diagnose/survey.h"

#include <netinet/ether.h>
#include <poll.h>

#include "base/clock.h"
#include "base/net/flow_group.h"
#include "base/sysfs.h"
#include "capture/mlx5/bus/settings.h"
#include "capture/mlx5/shape.h"
#include "capture/packet/kernel.h"
#include "engine/process/identity.h"
#include "engine/process/privilege.h"

/* All copies of a frame are taken to arrive within this time of each other. */
#define MARGIN_NS (150 * NS_PER_MS)
/* For the last copies to land, and for Linux to let go of its cached counters. */
#define SETTLE_NS (25 * NS_PER_MS)
#define RING_BYTES (8 * MIB)
#define RING_BYTES_MIN (256 * KIB)

enum { LOG_SMALL_STRIDE_BYTES = 6, LOG_LARGE_STRIDE_BYTES = 8 };
enum { NAP_MS = 1, SOCKET_BATCHES_MAX = 1024 };

static int find_interface(struct survey *survey, const char *name, struct error *err)
{
	char text[SYSFS_TEXT_MAX];
	struct ether_addr mac;
	struct rdma_port port;

	if (interface_find(&survey->interface, name, err))
		return -1;
	if (rdma_port_find(&port, survey->interface.name, err)) {
		err->remedy =
			"selftest is for ConnectX ports; rcap doctor says what each interface gets";
		return -1;
	}
	if (port.vlan_id)
		return fail(err, 0, "run it on the interface below", "%s is a VLAN device", name);
	phc_open(&survey->phc, port.netdev); /* while it is still root */
	if (interface_check_up(&survey->interface, err))
		return -1;
	if (!sysfs_read(text, "/sys/class/net/%s/address", survey->interface.name) ||
	    !ether_aton_r(text, &mac))
		return fail(err, 0, NULL, "%s has no Ethernet address", survey->interface.name);
	return sightings_init(&survey->sightings, mac.ether_addr_octet, survey->interface.mtu, err);
}

static int drop_privileges(const char *name, const struct notifier *notifier, struct error *err)
{
	struct identity identity;

	if (!privilege_can_capture())
		return fail(err, 0, "run it with sudo", "%s: the self-test needs CAP_NET_RAW",
			    name);
	if (identity_choose(&identity, NULL, (struct destination){ 0 }, notifier, err))
		return -1;
	privilege_raise_locked_memory();
	return privilege_drop(&identity, KEEP_NET_RAW | KEEP_IPC_LOCK, err);
}

static int open_sockets(struct survey *survey, struct error *err)
{
	struct live_config config = { .interface = survey->interface,
				      .workers = 1,
				      .immediate = true };
	struct sock_filter accept = BPF_STMT(BPF_RET | BPF_K, SNAPLEN_MAX);
	struct steering steering = { .socket_filter = { 1, &accept } };

	survey->sockets = kernel_source_open(&config, err);
	return survey->sockets ? survey->sockets->ops->steer(survey->sockets, &steering, err) : -1;
}

static void close_probes(struct survey *survey)
{
	probe_close(&survey->unread);
	for (enum observer i = 0; i < ADAPTER_OBSERVERS; i++)
		probe_close(&survey->probes[i]);
}

/* Why this adapter or host gives rcap no use for the trial; or NULL. */
static const char *why_needless(const struct mlx5_device *device, enum observer observer)
{
	struct bus_settings allowed =
		bus_settings_allowed(device, (struct bus_settings){ .cqe_compression = true });

	if (observer == BY_SMALL_STRIDES &&
	    device->striding.min_single_stride_log_num_of_bytes > LOG_SMALL_STRIDE_BYTES)
		return "this adapter has only larger ones";
	if (observer == BY_RELAXED_ORDERING && allowed.no_relaxed_ordering)
		return "rcap does not use it with this processor";
	if ((observer == BY_END_PADDING && allowed.no_end_padding) ||
	    (observer == BY_INNER_RULES && !device->parses_tunnels) ||
	    (observer == BY_COMPRESSED_CQES && !allowed.cqe_compression))
		return "this adapter does not offer it";
	return NULL;
}

/* Whatever a trial tests is off for every other observer. */
static struct mlx5_rings_config configure_rings(const struct survey *survey, enum observer observer,
						size_t bytes)
{
	struct mlx5dv_striding_rq_caps caps = survey->device.striding;
	bool spreads = observer != BY_ALL_RULE && observer <= BY_INNER_RULES;

	if (observer != BY_SMALL_STRIDES)
		caps.min_single_stride_log_num_of_bytes =
			MAX(caps.min_single_stride_log_num_of_bytes, LOG_LARGE_STRIDE_BYTES);
	caps.max_single_stride_log_num_of_bytes = caps.min_single_stride_log_num_of_bytes;
	return (struct mlx5_rings_config){
		.count = spreads ? PROBE_RINGS : 1,
		.shape = ring_shape_choose(bytes, &caps,
					   (uint32_t)survey->device.attr.orig_attr.max_cqe),
		.numa_node = survey->interface.numa_node,
		.bus = { .no_relaxed_ordering = observer != BY_RELAXED_ORDERING,
			 .no_end_padding = observer != BY_END_PADDING,
			 .cqe_compression = observer == BY_COMPRESSED_CQES },
		.timebase = &survey->timebase,
	};
}

/* A trial that the adapter refuses is left closed, with the reason. */
static int open_probe(struct survey *survey, enum observer observer, size_t bytes,
		      struct error *err)
{
	struct mlx5_rings_config config = configure_rings(survey, observer, bytes);
	struct probe *probe = &survey->probes[observer];

	probe->why_needless = why_needless(&survey->device, observer);
	if (probe->why_needless || !probe_open(probe, &survey->device, &config, err))
		return 0;
	if (observer < FIRST_TRIAL || err->code == ENOMEM)
		return -1;
	probe_close(probe);
	probe->refusal = *err;
	return 0;
}

static int open_probes_sized(struct survey *survey, size_t bytes, struct error *err)
{
	struct mlx5_rings_config smallest = configure_rings(survey, BY_SMALL_STRIDES, 1);

	close_probes(survey);
	for (enum observer i = 0; i < ADAPTER_OBSERVERS; i++)
		if (open_probe(survey, i, bytes, err))
			return -1;
	return probe_open(&survey->unread, &survey->device, &smallest, err);
}

/* Halves the rings until they fit the locked-memory limit. */
static int open_probes(struct survey *survey, enum stamps stamps, struct error *err)
{
	timebase_start(&survey->timebase, &survey->device, stamps, false);
	for (size_t bytes = RING_BYTES; open_probes_sized(survey, bytes, err); bytes /= 2)
		if (err->code != ENOMEM || bytes == RING_BYTES_MIN)
			return -1;
	return 0;
}

/* A card that cannot stamp with ticks says so only when a queue asks for them. */
static int open_adapter(struct survey *survey, struct error *err)
{
	struct mlx5_device *device = &survey->device;

	if (mlx5_device_open(device, survey->interface.name, err))
		return -1;
	device->phc = survey->phc;
	if (!open_probes(survey, STAMPS_TICKS, err))
		return 0;
	return err->code == EOPNOTSUPP ? open_probes(survey, device->other_stamps, err) : -1;
}

static void end_early(struct survey *survey, enum survey_end end, uint64_t complete_ns)
{
	if (!survey->end)
		survey->end = end;
	survey->complete_ns = MIN(survey->complete_ns, complete_ns);
}

static void read_sockets(struct survey *survey)
{
	struct queue *queue = survey->sockets->queues[0][0];
	struct error ignored;
	struct batch batch;

	for (unsigned batches = 0; batches < SOCKET_BATCHES_MAX &&
				   queue->ops->receive(queue, &batch, &ignored) == RECEIVE_MORE;
	     batches++) {
		uint64_t now_ns = clock_steady_ns();

		for (const struct packet *at = batch.packets; at < batch.packets + batch.count;
		     at++)
			if (!sightings_add(&survey->sightings,
					   at->direction == DIRECTION_OUT ? BY_HOST_OUT
									  : BY_HOST_IN,
					   0, at, now_ns))
				end_early(survey, SURVEY_OVERRUN, now_ns);
		queue->ops->release(queue);
	}
}

/* A broken trial fails its own check, and the others go on without it. */
static void read_all(struct survey *survey)
{
	for (enum observer i = 0; i < ADAPTER_OBSERVERS && !survey->end; i++) {
		struct probe *probe = &survey->probes[i];
		uint64_t complete_ns = TIME_NEVER;
		enum probe_result result =
			probe->is_broken ? PROBE_SOUND
					 : probe_read(probe, i, &survey->sightings, &complete_ns);

		if (result == PROBE_OVERRUN) {
			end_early(survey, SURVEY_OVERRUN, complete_ns);
		} else if (result == PROBE_BROKEN && i < FIRST_TRIAL) {
			end_early(survey, SURVEY_BROKEN_RING, complete_ns);
			survey->fault = probe->fault;
		}
	}
	read_sockets(survey);
}

static int service(struct survey *survey, struct error *err)
{
	uint64_t now_ns = clock_steady_ns();
	struct losses losses;

	survey->sockets->ops->losses(survey->sockets, &losses);
	if (losses.kernel)
		end_early(survey, SURVEY_OVERRUN, survey->serviced_ns);
	/* If copying rules turn out to trap, the host should not be cut off for the whole time. */
	if (survey->sightings.unanswered_ns &&
	    now_ns - survey->sightings.unanswered_ns > 4 * MARGIN_NS)
		end_early(survey, SURVEY_HOST_STARVED, now_ns);
	survey->serviced_ns = now_ns;
	timebase_update(&survey->timebase);
	if (mlx5_device_take_events(&survey->device))
		return fail(err, 0, MLX5_SEE_DMESG, "a receive queue of %s has failed",
			    survey->device.port.device);
	if (survey->device.has_failed) {
		*err = survey->device.failure;
		return -1;
	}
	return survey->sockets->ops->service(survey->sockets, err);
}

/* Its last reading begins after the time is up, so all that came before has then been read. */
static int observe(struct survey *survey, uint64_t duration_ns, int stop_fd, struct error *err)
{
	uint64_t began_ns = clock_steady_ns();
	bool is_over = false;

	while (!is_over && !survey->end) {
		is_over = poll(&(struct pollfd){ stop_fd, POLLIN, 0 }, 1, NAP_MS) > 0 ||
			  clock_steady_ns() - began_ns >= duration_ns;
		read_all(survey);
		if ((is_over || survey->end ||
		     clock_steady_ns() - survey->serviced_ns >= SERVICE_PERIOD_MS * NS_PER_MS) &&
		    service(survey, err))
			return -1;
	}
	return 0;
}

int survey_open(struct survey *survey, const char *interface, const struct notifier *notifier,
		struct error *err)
{
	if (find_interface(survey, interface, err) || drop_privileges(interface, notifier, err) ||
	    open_adapter(survey, err) || open_sockets(survey, err))
		return -1;
	survey->knows_out_of_buffer =
		rdma_port_read_out_of_buffer(&survey->device.port, &survey->out_of_buffer);
	for (enum observer i = 0; i < ADAPTER_OBSERVERS; i++)
		probe_start(&survey->probes[i], i);
	probe_try_flow_groups(&survey->unread, FLOW_GROUPS_BUDGET, &survey->groups_refusal);
	probe_start(&survey->unread, BY_ALL_RULE);
	survey->complete_ns = TIME_NEVER;
	if (privilege_keep(KEEP_NOTHING, err) || observe(survey, MARGIN_NS, -1, err))
		return -1;
	survey->from_ns = clock_steady_ns();
	return 0;
}

static void stop_and_count(struct survey *survey)
{
	uint32_t before = survey->out_of_buffer;

	probe_stop(&survey->unread);
	for (enum observer i = 0; i < ADAPTER_OBSERVERS; i++)
		probe_stop(&survey->probes[i]);
	clock_sleep(SETTLE_NS);
	read_all(survey);
	probe_count(&survey->unread);
	for (enum observer i = 0; i < ADAPTER_OBSERVERS; i++)
		probe_count(&survey->probes[i]);
	survey->knows_out_of_buffer &=
		rdma_port_read_out_of_buffer(&survey->device.port, &survey->out_of_buffer);
	survey->out_of_buffer -= before;
}

int survey_run(struct survey *survey, uint64_t duration_ns, int stop_fd, struct error *err)
{
	/* One margin for the window's last frames to be seen by all, and one to tell them apart
	 * from those that came as the rules went. */
	if (observe(survey, duration_ns, stop_fd, err) || observe(survey, 2 * MARGIN_NS, -1, err))
		return -1;
	survey->complete_ns = MIN(survey->complete_ns, clock_steady_ns());
	stop_and_count(survey);
	survey->until_ns = MAX(survey->complete_ns, survey->from_ns + MARGIN_NS) - MARGIN_NS;
	sightings_finish(&survey->sightings, survey->from_ns, survey->until_ns, MARGIN_NS);
	return 0;
}

void survey_close(struct survey *survey)
{
	close_probes(survey);
	mlx5_device_close(&survey->device);
	phc_close(&survey->phc);
	if (survey->sockets)
		survey->sockets->ops->close(survey->sockets);
	sightings_free(&survey->sightings);
}
