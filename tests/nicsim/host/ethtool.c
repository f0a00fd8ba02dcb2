#include "tests/nicsim/host/ethtool.h"

#include <linux/ethtool.h>
#include <linux/if_tun.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>

#include "tests/nicsim/host/stamping.h"
#include "tests/nicsim/verbs/context.h"

enum { COUNTERS_MAX = 128 };

struct statistics {
	uint32_t count;
	char names[COUNTERS_MAX][ETH_GSTRING_LEN];
	uint64_t values[COUNTERS_MAX];
};

static void counter_add(struct statistics *list, const char *name, uint64_t value)
{
	snprintf(list->names[list->count], ETH_GSTRING_LEN, "%s", name);
	list->values[list->count++] = value;
}

/* A priority is listed only while PFC is on for it (en_stats.c:mlx5e_query_pfc_combined). */
static void pause_times_list(const struct nic *nic, struct statistics *list)
{
	bool is_hidden = switches_say_virtual(nic->switches);
	char name[ETH_GSTRING_LEN];

	for (int priority = 0; priority < 8; priority++) {
		if (!(nic->switches[SW_PFC] >> priority & 1))
			continue;
		snprintf(name, sizeof(name), "rx_prio%d_pause_duration", priority);
		counter_add(list, name, is_hidden ? 0 : nic->switches[SW_RX_PAUSED_US]);
		snprintf(name, sizeof(name), "tx_prio%d_pause_duration", priority);
		counter_add(list, name, is_hidden ? 0 : nic->switches[SW_TX_PAUSED_US]);
	}
}

/* The names are those of Linux's en_stats.c. A virtual function has the port's too, all 0. */
static void counters_list(const struct nic *nic, struct statistics *list)
{
	static const struct port_counters hidden;
	const struct port_counters *own = &nic->port;
	const struct port_counters *port = switches_say_virtual(nic->switches) ? &hidden : own;
	char name[ETH_GSTRING_LEN];

	counter_add(list, "rx_packets", own->to_host);
	for (int i = 0; i < nic->switches[SW_CHANNELS]; i++) {
		snprintf(name, sizeof(name), "rx%d_packets", i);
		counter_add(list, name, i ? 0 : own->to_host);
	}
	counter_add(list, "rx_out_of_buffer", own->host_full);
	counter_add(list, "rx_steer_missed_packets", own->foreign);
	counter_add(list, "rx_vport_rdma_unicast_packets", own->roce);
	counter_add(list, "tx_vport_rdma_unicast_packets", own->roce_sent);
	counter_add(list, "rx_vport_rdma_multicast_packets", 0);
	counter_add(list, "tx_vport_rdma_multicast_packets", 0);
	counter_add(list, "rx_packets_phy", port->received - port->down - port->crc);
	counter_add(list, "rx_crc_errors_phy", port->crc);
	counter_add(list, "rx_oversize_pkts_phy", port->oversize);
	counter_add(list, "rx_discards_phy", port->discards);
	/* The same frames again, in detail. */
	counter_add(list, "rx_prio0_discards", port->discards);
	counter_add(list, "rx_prio0_buf_discard", port->discards);
	/* A port whose buffer fills asks the sender to wait, if it may. */
	counter_add(list, "tx_pause_ctrl_phy", nic->switches[SW_TX_PAUSE] ? port->discards : 0);
	pause_times_list(nic, list);
}

static int set_info_give(int pid, uint64_t at, const struct statistics *list)
{
	struct ethtool_sset_info info = { .cmd = ETHTOOL_GSSET_INFO,
					  .sset_mask = 1 << ETH_SS_STATS };
	int result = memory_write(pid, at, &info, sizeof(info));

	return result ?: memory_write(pid, at + sizeof(info), &list->count, sizeof(uint32_t));
}

static int strings_give(int pid, uint64_t at, const struct statistics *list)
{
	struct ethtool_gstrings head = { ETHTOOL_GSTRINGS, ETH_SS_STATS, list->count };
	int result = memory_write(pid, at, &head, sizeof(head));

	return result
		       ?: memory_write(pid, at + sizeof(head), list->names,
				       (size_t)list->count * ETH_GSTRING_LEN);
}

/* A caller that expects another number of them gets none (ethtool/ioctl.c:ethtool_get_stats). */
static int values_give(int pid, uint64_t at, const struct statistics *list, uint32_t expected)
{
	struct ethtool_stats head = { ETHTOOL_GSTATS, list->count };
	int result;

	if (expected && expected != list->count)
		head.n_stats = 0;
	result = memory_write(pid, at, &head, sizeof(head));
	return result
		       ?: memory_write(pid, at + sizeof(head), list->values,
				       head.n_stats * sizeof(uint64_t));
}

static int pause_give(int pid, uint64_t at, const struct nic *nic)
{
	struct ethtool_pauseparam pause = { .cmd = ETHTOOL_GPAUSEPARAM,
					    .rx_pause = 1,
					    .tx_pause = nic->switches[SW_TX_PAUSE] };

	return memory_write(pid, at, &pause, sizeof(pause));
}

/* 100 Gbit/s, as verbs says of the port. */
static int settings_give(int pid, uint64_t at)
{
	struct ethtool_cmd settings = { .cmd = ETHTOOL_GSET, .duplex = DUPLEX_FULL };

	ethtool_cmd_speed_set(&settings, 100000);
	return memory_write(pid, at, &settings, sizeof(settings));
}

static bool is_about_us(const struct nic *nic, const struct ifreq *request)
{
	struct ifreq own;

	return !ioctl(nic->netdev.fd, TUNGETIFF, &own) &&
	       !strncmp(own.ifr_name, request->ifr_name, IFNAMSIZ);
}

void ethtool_serve(struct nic *nic, const struct caller *caller)
{
	struct statistics list = { 0 };
	struct ifreq request;
	uint32_t words[2]; /* the command, and for most its first argument */
	uint64_t at, sets;
	int pid = caller->tid;

	if (memory_read(pid, &request, caller->argument, sizeof(request)) ||
	    !is_about_us(nic, &request) ||
	    memory_read(pid, words, at = (uintptr_t)request.ifr_data, sizeof(words))) {
		caller_pass_on(caller);
		return;
	}
	counters_list(nic, &list);
	if (words[0] == ETHTOOL_GSSET_INFO &&
	    !memory_read(pid, &sets, at + sizeof(words), sizeof(sets)) && sets == 1 << ETH_SS_STATS)
		caller_answer(caller, set_info_give(pid, at, &list));
	else if (words[0] == ETHTOOL_GSTRINGS && words[1] == ETH_SS_STATS)
		caller_answer(caller, strings_give(pid, at, &list));
	else if (words[0] == ETHTOOL_GPAUSEPARAM)
		caller_answer(caller, pause_give(pid, at, nic));
	else if (words[0] == ETHTOOL_GSET)
		caller_answer(caller, settings_give(pid, at));
	else if (words[0] == ETHTOOL_GET_TS_INFO)
		caller_answer(caller, stamping_give_info(nic, pid, at));
	else if (words[0] == ETHTOOL_GSTATS)
		caller_answer(caller, values_give(pid, at, &list, words[1]));
	else
		caller_pass_on(caller);
}
