/*
 * Each update lists the devices afresh, since a bond's members may change, reads their counters,
 * and adds what has risen since the last one. A rise of rx_dropped may be real drops or frames that
 * no protocol wanted, so it waits in `mixed` until link_unwanted.h has told the two apart.
 */
#include "capture/netdev/link_drops.h"

#include <errno.h>
#include <linux/pkt_sched.h>
#include <net/if.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/sysfs.h"
#include "capture/netdev/netlink.h"
#include "capture/netdev/topology.h"

#define BUSY_FRAMES_PER_MS 20
#define BUSY_PERIOD_MIN_NS (250 * NS_PER_MS)

struct device_list {
	unsigned count, indexes[LINK_DEVICES_MAX];
	bool is_short;
};

static uint64_t rise(uint64_t before, uint64_t now)
{
	if (before == LOSS_UNKNOWN || now == LOSS_UNKNOWN)
		return 0;
	return now < before ? now : now - before;
}

void link_drops_note(struct link_drops *drops, const struct link_counters *before,
		     const struct link_counters *now)
{
	bool receives = drops->direction != DIRECTION_OUT, sends = drops->direction != DIRECTION_IN;
	struct missed *missed = &drops->missed;
	uint64_t rises[LINK_COUNTERS];

	for (unsigned i = 0; i < LINK_COUNTERS; i++)
		rises[i] = rise(before->values[i], now->values[i]);
	if (receives && now->drops_in_rx_dropped) {
		if (before->counts_unwanted) {
			drops->mixed[now->rx_dropped_cause] += rises[COUNTER_RX_DROPPED];
			/* ena may count one drop as an overrun as well. */
			rises[COUNTER_OVERRUN] = 0;
		} else {
			missed->doubts += rises[COUNTER_RX_DROPPED] != 0;
		}
	}
	rises[CAUSE_MISSED] =
		MAX(rises[CAUSE_MISSED], MAX(rises[COUNTER_FIFO], rises[COUNTER_OVERRUN]));
	/* A sniffer gets its copy in the adapter, before the driver's ring can overflow. */
	if (drops->bypasses_driver)
		rises[CAUSE_MISSED] = 0;
	for (enum drop_cause cause = 0; cause < DROP_CAUSES; cause++) {
		missed->known_causes |= (unsigned)(now->values[cause] != LOSS_UNKNOWN) << cause;
		missed->dropped[cause] += receives ? rises[cause] : 0;
	}
	missed->hides_drops |= receives && link_counters_hide_drops(now);
	drops->rx_dropped += rises[COUNTER_RX_DROPPED];
	drops->frames += rises[COUNTER_RX_PACKETS];
	drops->roce_in_use |= rise(0, now->values[COUNTER_ROCE_RECEIVED]) ||
			      rise(0, now->values[COUNTER_ROCE_SENT]);
	if (drops->misses_roce)
		missed->roce_unseen += (receives ? rises[COUNTER_ROCE_RECEIVED] : 0) +
				       (sends ? rises[COUNTER_ROCE_SENT] : 0);
}

static void list_add(struct device_list *list, unsigned index)
{
	for (unsigned i = 0; i < list->count; i++)
		if (list->indexes[i] == index)
			return;
	if (list->count < LINK_DEVICES_MAX)
		list->indexes[list->count++] = index;
	else
		list->is_short = true;
}

/* Adds the devices right under this one. False if there are none, or /sys is not our own. */
static bool list_add_lowers(struct device_list *list, unsigned index)
{
	char name[IF_NAMESIZE], text[SYSFS_TEXT_MAX];
	bool has_lowers = false;
	const char *lower;
	DIR *directory;

	if (!if_indextoname(index, name) || !sysfs_read(text, "/sys/class/net/%s/ifindex", name) ||
	    strtoul(text, NULL, 10) != index)
		return false;
	directory = sysfs_list("/sys/class/net/%s", name);
	while (!list->is_short && (lower = sysfs_next(directory, "lower_"))) {
		unsigned lower_index = if_nametoindex(lower);

		if (lower_index)
			list_add(list, lower_index);
		has_lowers |= lower_index != 0;
	}
	sysfs_end(directory);
	return has_lowers;
}

static bool list_add_lowers_in(struct device_list *list, unsigned index,
			       const struct topology *topology)
{
	bool has_lowers = false;
	unsigned lower;

	for (size_t at = 0; (lower = topology_next_lower(topology, index, &at)); has_lowers = true)
		list_add(list, lower);
	return has_lowers;
}

static void list_add_all(struct device_list *list)
{
	struct if_nameindex *all = if_nameindex();

	if (!all) {
		list->is_short = true;
		return;
	}
	for (const struct if_nameindex *each = all; each->if_index && !list->is_short; each++)
		list_add(list, each->if_index);
	if_freenameindex(all);
}

static struct link_counters *find_device(struct link_drops *drops, unsigned index)
{
	for (unsigned i = 0; i < drops->device_count; i++)
		if (drops->devices[i].index == index)
			return &drops->devices[i];
	return NULL;
}

/* False if the device has never answered. One that no longer does keeps its last reading. */
static bool read_device(struct link_drops *drops, unsigned index, struct link_counters *now)
{
	const struct link_counters *before = find_device(drops, index);

	*now = before ? *before : (struct link_counters){ .index = index };
	if (!link_counters_read(now))
		return before;
	link_drops_note(drops, before ? before : now, now);
	return true;
}

static void stop_counting_unwanted(struct link_drops *drops)
{
	for (unsigned i = 0; i < drops->device_count; i++)
		drops->devices[i].counts_unwanted = false;
}

/* Has the unwanted frames counted on each device that mixes them with real drops. */
static void start_counting_unwanted(struct link_drops *drops, unsigned only_index)
{
	unsigned count = 0, indexes[LINK_DEVICES_MAX];
	bool has_new = false;

	for (unsigned i = 0; i < drops->device_count; i++) {
		if (!drops->devices[i].drops_in_rx_dropped)
			continue;
		indexes[count++] = drops->devices[i].index;
		has_new |= !drops->devices[i].counts_unwanted;
	}
	if (!has_new || drops->direction == DIRECTION_OUT)
		return;
	if (!unwanted_count_on(&drops->unwanted, only_index, indexes, count)) {
		stop_counting_unwanted(drops);
		return;
	}
	/* Only a rise since the counting began can be judged, so take a new first reading. */
	for (unsigned i = 0; i < drops->device_count; i++) {
		struct link_counters *device = &drops->devices[i], now = *device;

		if (!now.drops_in_rx_dropped || now.counts_unwanted || !link_counters_read(&now))
			continue;
		device->values[COUNTER_RX_DROPPED] = now.values[COUNTER_RX_DROPPED];
		device->counts_unwanted = true;
	}
	drops->unwanted.carried += unwanted_take(&drops->unwanted);
}

static int find_ingress_qdisc(void *drops, const struct netlink_qdisc *qdisc)
{
	const struct link_counters *device = find_device(drops, qdisc->index);

	return qdisc->parent == TC_H_INGRESS && device && device->counts_unwanted ? -EEXIST : 0;
}

/* Whether a device whose unwanted frames are counted has an upper device or an ingress qdisc. */
static bool has_ingress_hook(struct link_drops *drops, const struct topology *topology)
{
	char name[IF_NAMESIZE];
	bool found = false;

	for (unsigned i = 0; i < drops->device_count && !found; i++) {
		DIR *directory;

		if (!drops->devices[i].counts_unwanted ||
		    !if_indextoname(drops->devices[i].index, name))
			continue;
		directory = sysfs_list("/sys/class/net/%s", name);
		found = topology ? topology_has_upper(topology, drops->devices[i].index)
				 : sysfs_next(directory, "upper_") != NULL;
		sysfs_end(directory);
	}
	return found || netlink_list_qdiscs(find_ingress_qdisc, drops) == -EEXIST;
}

/* Moves the real drops among this update's rises of rx_dropped to their causes. */
static void note_mixed(struct link_drops *drops, uint64_t unwanted_before,
		       const struct topology *topology)
{
	struct loss_count real;
	uint64_t rises = 0;

	for (enum drop_cause cause = 0; cause < DROP_CAUSES; cause++)
		rises += drops->mixed[cause];
	drops->unwanted.untagged_can_raise = rises && has_ingress_hook(drops, topology);
	real = unwanted_subtract(&drops->unwanted, rises, unwanted_before,
				 unwanted_take(&drops->unwanted));
	drops->missed.doubts += real.at_least;
	for (enum drop_cause cause = 0; cause < DROP_CAUSES; cause++) {
		uint64_t share = MIN(real.packets, drops->mixed[cause]);

		drops->missed.dropped[cause] += share;
		real.packets -= share;
		drops->mixed[cause] = 0;
	}
}

/*
 * Counting the unwanted frames costs the kernel about 0.3 us for every frame. So a busy link does
 * without until its rx_dropped rises; that first rise then makes the count a lower bound.
 */
static bool pause_if_busy(struct link_drops *drops)
{
	uint64_t now_ns = clock_steady_ns(), period_ns = now_ns - drops->frames_since_ns;
	bool was_busy = drops->is_busy;

	if (period_ns >= BUSY_PERIOD_MIN_NS) {
		drops->is_busy = drops->frames > period_ns / NS_PER_MS * BUSY_FRAMES_PER_MS;
		drops->frames = 0;
		drops->frames_since_ns = now_ns;
	}
	drops->is_busy &= !drops->rx_dropped;
	if (drops->is_busy && !was_busy) {
		unwanted_pause(&drops->unwanted);
		stop_counting_unwanted(drops);
	}
	return drops->is_busy;
}

/* Sooner while a flood would pay for the counting until it is noticed. */
uint64_t link_drops_period_ns(const struct link_drops *drops)
{
	return drops->unwanted.is_open && !drops->is_busy && !drops->rx_dropped ? BUSY_PERIOD_MIN_NS
										: NS_PER_S;
}

void link_drops_close(struct link_drops *drops)
{
	unwanted_close(&drops->unwanted);
	stop_counting_unwanted(drops);
}

/* A bond's own counts are its members' again, so only the lowest devices are read. */
void link_drops_update(struct link_drops *drops, unsigned interface_index)
{
	struct link_counters devices[LINK_DEVICES_MAX];
	struct device_list list = { 0 };
	char name[IF_NAMESIZE];
	uint64_t unwanted_before = unwanted_take(&drops->unwanted);
	unsigned count = 0;
	struct error ignored;
	/* A list of all the links costs more than a look into /sys, where that shows them. */
	struct topology *topology = sysfs_shows_network() ? NULL : topology_read(&ignored);

	if (interface_index)
		list_add(&list, interface_index);
	else
		list_add_all(&list);
	for (unsigned i = 0; i < list.count; i++) {
		if (topology ? list_add_lowers_in(&list, list.indexes[i], topology)
			     : list_add_lowers(&list, list.indexes[i]))
			continue;
		if (read_device(drops, list.indexes[i], &devices[count]))
			count++;
		else if (if_indextoname(list.indexes[i], name))
			drops->missed.hides_drops = true;
	}
	drops->missed.hides_drops |= list.is_short;
	memcpy(drops->devices, devices, count * sizeof(*devices));
	drops->device_count = count;
	note_mixed(drops, unwanted_before, topology);
	topology_free(topology);
	if (!pause_if_busy(drops))
		start_counting_unwanted(
			drops, count && devices[0].index == interface_index ? interface_index : 0);
}
