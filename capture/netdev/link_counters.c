#include "capture/netdev/link_counters.h"

#include <net/if.h>
#include <string.h>

#include "base/macros.h"
#include "capture/mlx5/discover.h"
#include "capture/netdev/ethtool.h"
#include "capture/netdev/netlink.h"
#include "capture/source.h"

/* By netlink, since /sys may belong to another network namespace. */
static bool read_standard(unsigned index, uint64_t values[LINK_COUNTERS])
{
	struct rtnl_link_stats64 stats;

	if (netlink_get_stats(&stats, index))
		return false;
	values[CAUSE_DISCARDS] = values[COUNTER_ROCE_RECEIVED] = values[COUNTER_ROCE_SENT] =
		LOSS_UNKNOWN;
	values[CAUSE_OVERSIZE] = stats.rx_length_errors;
	/* A bad frame that does not end on a whole byte is in the second (IEEE 802.3, 30.3.1.1). */
	values[CAUSE_CRC] = stats.rx_crc_errors + stats.rx_frame_errors;
	values[CAUSE_MISSED] = stats.rx_missed_errors;
	values[COUNTER_FIFO] = stats.rx_fifo_errors;
	values[COUNTER_OVERRUN] = stats.rx_over_errors;
	values[COUNTER_RX_DROPPED] = stats.rx_dropped;
	values[COUNTER_RX_PACKETS] = stats.rx_packets;
	return true;
}

/*
 * mlx5's standard counters are a stale copy of these, without the discards (Linux
 * en_main.c:mlx5e_get_stats). Returns as ethtool_stats_read() does, but 0 for any other driver.
 */
static int read_mlx5(const char *name, uint64_t values[LINK_COUNTERS])
{
	enum { RX_UNICAST = DROP_CAUSES, RX_MULTICAST, TX_UNICAST, TX_MULTICAST };
	static const char *const names[] = {
		[CAUSE_DISCARDS] = "rx_discards_phy",
		[CAUSE_OVERSIZE] = "rx_oversize_pkts_phy",
		[CAUSE_CRC] = "rx_crc_errors_phy",
		[CAUSE_MISSED] = "rx_out_of_buffer",
		[RX_UNICAST] = "rx_vport_rdma_unicast_packets",
		[RX_MULTICAST] = "rx_vport_rdma_multicast_packets",
		[TX_UNICAST] = "tx_vport_rdma_unicast_packets",
		[TX_MULTICAST] = "tx_vport_rdma_multicast_packets",
	};
	uint64_t read[ARRAY_SIZE(names)];
	int found = ethtool_stats_read(name, names, ARRAY_SIZE(names), read);

	if (found <= 0)
		return found;
	/* Another driver may happen to use one of the other names. */
	if (read[CAUSE_DISCARDS] == LOSS_UNKNOWN && read[RX_UNICAST] == LOSS_UNKNOWN)
		return 0;
	memcpy(values, read, DROP_CAUSES * sizeof(*read));
	values[COUNTER_ROCE_RECEIVED] = read[RX_UNICAST];
	loss_add(&values[COUNTER_ROCE_RECEIVED], read[RX_MULTICAST]);
	values[COUNTER_ROCE_SENT] = read[TX_UNICAST];
	loss_add(&values[COUNTER_ROCE_SENT], read[TX_MULTICAST]);
	return found;
}

/*
 * Two drivers count real drops only in rx_dropped (Linux veth.c:veth_forward_skb,
 * ena_netdev.c:ena_get_stats64).
 */
static void identify_plain(struct link_counters *counters, const char *name)
{
	bool is_veth = ethtool_driver_is(name, "veth");

	counters->kind = DEVICE_PLAIN;
	counters->drops_in_rx_dropped = is_veth || ethtool_driver_is(name, "ena");
	counters->rx_dropped_cause = is_veth ? CAUSE_OVERSIZE : CAUSE_MISSED;
}

bool link_counters_read(struct link_counters *counters)
{
	uint64_t values[LINK_COUNTERS];
	char name[IF_NAMESIZE];
	int found = 0;

	if (!read_standard(counters->index, values))
		return false;
	/*
	 * A device that was mlx5 must answer as one again: its standard counters are not
	 * comparable.
	 */
	if (counters->kind != DEVICE_PLAIN &&
	    (!if_indextoname(counters->index, name) || (found = read_mlx5(name, values)) < 0 ||
	     (!found && counters->kind != DEVICE_UNASKED)))
		return false;
	if (counters->kind == DEVICE_UNASKED && !found)
		identify_plain(counters, name);
	else if (counters->kind == DEVICE_UNASKED)
		counters->kind =
			netdev_is_virtual_function(name) ? DEVICE_MLX5_VIRTUAL : DEVICE_MLX5;
	/* A virtual function lists the port's counters, but they read 0 whatever the port drops. */
	if (counters->kind == DEVICE_MLX5_VIRTUAL)
		values[CAUSE_DISCARDS] = values[CAUSE_OVERSIZE] = values[CAUSE_CRC] = LOSS_UNKNOWN;
	memcpy(counters->values, values, sizeof(values));
	return true;
}

bool link_counters_hide_drops(const struct link_counters *counters)
{
	for (enum drop_cause cause = 0; cause < DROP_CAUSES; cause++)
		if (counters->kind != DEVICE_PLAIN && counters->values[cause] == LOSS_UNKNOWN)
			return true;
	return false;
}
