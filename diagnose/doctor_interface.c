/*
 * The doctor's findings on one interface. It sets up a capture's own sources and router, and probes
 * with those, so its answers cannot drift from what a capture does. For the main thread.
 */
#include <stdio.h>
#include <stdlib.h>

#include "base/sysfs.h"
#include "capture/mlx5/sizing.h"
#include "capture/netdev/offload.h"
#include "diagnose/doctor.h"
#include "engine/input/sources.h"
#include "engine/rules_router.h"

struct examination {
	struct diagnosis *diagnosis;
	struct interface_diagnosis *subject;
	struct findings *findings;
	const struct doctor_config *config;
	char name[QUOTED_MAX]; /* for commands */

	struct interface_config interface;
	struct sources sources;
	struct placement placement;
	struct rules_router *router;
	struct live *live;
	struct notifier notifier;
	struct findings notices; /* what a capture would say at its start */
};

static void keep_notice(void *notices, const char *line)
{
	findings_add(notices, "at start", FINDING_NOTE, "%s", line);
}

/* Opening an adapter takes no privilege; only its queues and rules do. */
static int look_at_adapter(struct examination *exam, struct error *err)
{
	struct live_config config = exam->live->config;
	struct mlx5_device device = { 0 };
	int result = mlx5_device_open(&device, config.interface.name, err);

	config.tap = exam->interface.unfiltered ? TAP_SNIFF : TAP_MIRROR;
	if (!result)
		exam->subject->locked_bytes = sizing_default_locked_bytes(&device, &config);
	mlx5_device_close(&device);
	return result;
}

/*
 * `why` is the adapter's refusal, if there was one. An interface with no RDMA device is no cause
 * for a warning, and advice to use the kernel path is dropped, since that is what it gets.
 */
static void tell_of_kernel_path(struct examination *exam, const struct error *why)
{
	struct rdma_port port;
	struct error reason;

	exam->subject->backend = backend_types[BACKEND_KERNEL].name;
	if (!rdma_port_find(&port, exam->live->config.interface.name, &reason))
		reason = *why;
	else if (!*port.device)
		reason.remedy = NULL;
	if (reason.kind == ERROR_ADAPTER_UNFIT)
		reason.remedy = NULL;
	findings_add_error(exam->findings, "back end", *port.device ? FINDING_WARNING : FINDING_OK,
			   "kernel: ", &reason);
	if (reason.code == EACCES)
		findings_fix(exam->findings, "sudo chmod a+rw /dev/infiniband/uverbs*");
	else if (reason.code == ENOSYS)
		findings_fix(exam->findings, "sudo modprobe -a ib_uverbs mlx5_ib");
}

static void tell_of_tap(struct examination *exam)
{
	const struct live *live = exam->live;
	const char *why = "there is a filter, so the adapter copies only what may match";
	char lead[32];

	exam->subject->backend = live->opened->name;
	exam->subject->tap = tap_name(live->tap);
	findings_add(exam->findings, "back end", FINDING_OK, "%s: port %u of %s",
		     live->opened->name, live->adapter.port, live->adapter.device);
	snprintf(lead, sizeof(lead), "%s: ", exam->subject->tap);
	if (live->tap == TAP_SNIFF)
		why = exam->interface.unfiltered
			      ? "there is no filter; most filters would get the mirror tap"
			      : "the filter names RoCE, or wants all of a port where it is in use";
	else if (exam->interface.unfiltered)
		why = "there are tunnels to spread over the queues";
	if (*live->fallback.what)
		findings_add_error(exam->findings, "tap", FINDING_WARNING, lead, &live->fallback);
	else
		findings_add(exam->findings, "tap", FINDING_OK, "%s%s", lead, why);
	if (live->tap == TAP_MIRROR)
		findings_add(exam->findings, "promiscuous", FINDING_NOTE,
			     "on a port fed by a network tap, use -p or --tap take, or the whole "
			     "link goes through the kernel");
}

static void tell_of_tunnels(struct examination *exam)
{
	const struct live *live = exam->live;

	if (!live->opened->has_flow_rules)
		findings_add(exam->findings, "tunnels", FINDING_NOTE,
			     "the kernel spreads only GRE and IP in IP by the flows inside them");
	else if (live->adapter.parses_tunnels)
		findings_add(exam->findings, "tunnels", FINDING_OK,
			     "the adapter has inner RSS, which the mirror and take taps use");
	else
		findings_add(exam->findings, "tunnels", FINDING_WARNING,
			     "the adapter has no inner RSS, so one tunnel may mean one queue");
}

static void examine_by_probe(struct examination *exam)
{
	struct live *live = exam->live;
	struct error err;

	if (live_probe(live, rules_router_planner(exam->router), &err)) {
		findings_add_error(exam->findings, "back end", FINDING_PROBLEM, "none: ", &err);
		return;
	}
	if (live->opened->has_flow_rules)
		tell_of_tap(exam);
	else
		tell_of_kernel_path(exam, &live->fallback);
	if (exam->config->decap.kinds)
		tell_of_tunnels(exam);
	exam->subject->locked_bytes = live->adapter.locked_bytes_wanted;
	/* The rings did not fit, so find out how much locked memory they would need. */
	if (!live->opened->has_flow_rules && live->fallback.code == ENOMEM)
		look_at_adapter(exam, &err);
}

static void examine_unprivileged(struct examination *exam)
{
	struct error err = { 0 };

	if (!live_backend(exam->live)->has_flow_rules || look_at_adapter(exam, &err)) {
		tell_of_kernel_path(exam, &err);
		return;
	}
	findings_add(exam->findings, "back end", FINDING_NOT_CHECKED,
		     "the adapter suits mlx5, but trying its queues and taps needs CAP_NET_RAW");
	findings_fix(exam->findings, "sudo rcap doctor -i %s", exam->name);
}

static void examine_link(struct examination *exam)
{
	const struct interface *interface = &exam->live->config.interface;

	if (!(interface->flags & IFF_UP)) {
		findings_add(exam->findings, "link", FINDING_PROBLEM, "the interface is down");
		findings_fix(exam->findings, "sudo ip link set dev %s up", exam->name);
	} else if (!(interface->flags & IFF_RUNNING)) {
		findings_add(
			exam->findings, "link", FINDING_WARNING,
			"no carrier, so a capture would wait: check the cable and the other end");
	} else if (interface->index) {
		findings_add(exam->findings, "link", FINDING_OK, "up, MTU %u", interface->mtu);
	}
}

/* Interfaces that were named together are captured together, under one limit. */
static size_t locked_by_capture(const struct examination *exam)
{
	size_t bytes = exam->subject->locked_bytes;

	for (const struct interface_diagnosis *earlier = exam->diagnosis->interfaces;
	     exam->config->needs_all && earlier < exam->subject; earlier++)
		bytes += earlier->locked_bytes;
	return bytes;
}

static void examine_locked_memory(struct examination *exam)
{
	size_t needed = locked_by_capture(exam), allowed = exam->diagnosis->locked_bytes_allowed;
	char limit[48] = "there is no limit";

	if (!exam->subject->locked_bytes)
		return;
	if (allowed != SIZE_MAX)
		snprintf(limit, sizeof(limit), "ulimit -l allows %zu KiB", allowed / KIB);
	findings_add(exam->findings, "locked memory",
		     needed > allowed ? FINDING_WARNING : FINDING_OK,
		     "the rings%s need %zu KiB, and %s%s",
		     needed > exam->subject->locked_bytes ? " so far" : "", needed / KIB, limit,
		     needed > allowed ? ", so they shrink or give way to the kernel path; in a "
					"unit, set LimitMEMLOCK="
				      : "");
	if (needed > allowed)
		findings_fix(exam->findings, "sudo prlimit --pid $$ --memlock=%zu", needed);
}

static void examine_placement(struct examination *exam)
{
	const struct cpu_list *workers = &exam->placement.workers;
	int node = exam->live->config.interface.numa_node;
	char cores[SYSFS_TEXT_MAX] = "";
	unsigned far = 0;

	if (node < 0 || !sysfs_read(cores, "/sys/devices/system/node/node%d/cpulist", node) ||
	    !*cores) {
		findings_add(exam->findings, "NUMA", FINDING_OK, "no core is nearer than another");
		return;
	}
	for (unsigned i = 0; i < workers->count; i++)
		far += !sysfs_exists("/sys/devices/system/node/node%d/cpu%d", node,
				     workers->cpus[i]);
	if (!far) {
		findings_add(exam->findings, "NUMA", FINDING_OK,
			     "the device, the buffers and every worker are on node %d", node);
		return;
	}
	findings_add(exam->findings, "NUMA", FINDING_WARNING,
		     "the device is on node %d, and %u of %u workers would not be", node, far,
		     workers->count);
	findings_fix(exam->findings,
		     "taskset -cp $(cat /sys/devices/system/node/node%d/cpulist) $$", node);
}

/* The adapter's copies are wire frames. Only sent ones come through the kernel. */
static void examine_offloads(struct examination *exam)
{
	const struct live *live = exam->live;
	const char *name = live->config.interface.name;
	bool only_sent = live->opened && live->opened->has_flow_rules;
	char text[OFFLOAD_TEXT_MAX];
	const char *words = only_sent ? send_offloads_to_turn_off(name, text)
				      : offloads_to_turn_off(name, text);

	if (!*words || live->tap == TAP_SNIFF) {
		findings_add(exam->findings, "offloads", FINDING_OK, "none affects a capture");
		return;
	}
	findings_add(exam->findings, "offloads", FINDING_NOTE,
		     "%spackets may be recorded larger than the wire's; turning that off costs the "
		     "host CPU",
		     only_sent ? "sent " : "");
	findings_fix(exam->findings, "sudo ethtool -K %s %s", exam->name, words);
}

/* Unless it is known to get the kernel path, an adapter writes a frame for the host and for us. */
static unsigned count_copies(const struct examination *exam)
{
	return exam->subject->backend == backend_types[BACKEND_KERNEL].name ? 1 : 2;
}

static int prepare(struct examination *exam, struct error *err)
{
	const char *filter = exam->config->filter;
	struct sources_config sources = { .interfaces = &exam->interface,
					  .interface_count = 1,
					  .snaplen = SNAPLEN_MAX,
					  .may_be_late = true };
	struct interface found;

	exam->interface = (struct interface_config){
		.name = exam->subject->name,
		.unfiltered = filter_text_is_empty(filter),
	};
	exam->live = &exam->sources.attached[0].live;
	exam->notifier = (struct notifier){ keep_notice, &exam->notices };
	if (interface_find(&found, exam->subject->name, err) ||
	    sources_init(&exam->sources, &sources, &exam->notifier, err))
		return -1;
	shell_quote(found.name, exam->name);
	exam->live->config.phc = exam->subject->phc; /* which the sources then close */
	exam->subject->phc = (struct phc){ 0 };
	return sources_place(&exam->sources, &exam->placement, err);
}

static int compile_filter(struct examination *exam, struct error *err)
{
	struct link_rules_config config = { .links = &exam->sources.links,
					    .stages.decap = { exam->config->decap },
					    .notifier = &exam->notifier };
	struct diagnostics diagnostics = { 0 };
	struct rules *rules = rules_from_filter(exam->config->filter, "main", &diagnostics);

	if (rules)
		exam->router = rules_router_new(rules, &config, &diagnostics, err);
	else
		fail(err, ENOMEM, NULL, "cannot compile the filter");
	diagnostics_free(&diagnostics);
	return exam->router ? 0 : -1;
}

static void examine(struct examination *exam)
{
	struct diagnosis *diagnosis = exam->diagnosis;
	struct error err;

	if (prepare(exam, &err)) {
		findings_add_error(exam->findings, "interface", FINDING_PROBLEM, "", &err);
		return;
	}
	if (compile_filter(exam, &err)) {
		findings_add_error(exam->findings, "filter", FINDING_PROBLEM, "", &err);
		return;
	}
	if (diagnosis->can_capture)
		examine_by_probe(exam);
	else
		examine_unprivileged(exam);
	for (unsigned i = 0; i < exam->notices.count; i++)
		keep_notice(exam->findings, exam->notices.items[i].text);
	examine_link(exam);
	doctor_examine_cards(exam->findings, exam->live->config.interface.name, count_copies(exam));
	examine_locked_memory(exam);
	examine_placement(exam);
	if (exam->live->config.interface.index)
		examine_offloads(exam);
	diagnosis->buffer_bytes =
		MAX(diagnosis->buffer_bytes,
		    sources_pool_bytes(&exam->sources, exam->placement.workers.count) +
			    locked_by_capture(exam));
}

int doctor_examine_interface(struct diagnosis *diagnosis, struct interface_diagnosis *subject,
			     const struct doctor_config *config, struct error *err)
{
	struct examination *exam = calloc(1, sizeof(*exam));

	if (!exam)
		return fail(err, errno, NULL, "cannot examine %s", subject->name);
	exam->diagnosis = diagnosis;
	exam->subject = subject;
	exam->findings = &subject->findings;
	exam->config = config;
	examine(exam);
	findings_free(&exam->notices);
	rules_router_free(exam->router);
	sources_destroy(&exam->sources);
	free(exam);
	return 0;
}
