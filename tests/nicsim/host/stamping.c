#include "tests/nicsim/host/stamping.h"

#include <errno.h>
#include <linux/capability.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <string.h>

#include "tests/nicsim/host/view.h"
#include "tests/nicsim/verbs/context.h"

/* As Linux en_ethtool.c:mlx5e_ethtool_get_ts_info. */
int stamping_give_info(const struct nic *nic, int pid, uint64_t at)
{
	int widest = nic->switches[SW_STAMPS_ONLY_PTP] ? HWTSTAMP_FILTER_PTP_V2_EVENT
						       : HWTSTAMP_FILTER_ALL;
	struct ethtool_ts_info info = {
		.cmd = ETHTOOL_GET_TS_INFO,
		.so_timestamping = SOF_TIMESTAMPING_TX_HARDWARE | SOF_TIMESTAMPING_RX_HARDWARE |
				   SOF_TIMESTAMPING_RAW_HARDWARE,
		.phc_index = nic->switches[SW_NO_PHC] ? -1 : 0,
		.tx_types = 1 << HWTSTAMP_TX_OFF | 1 << HWTSTAMP_TX_ON,
		.rx_filters = 1 << HWTSTAMP_FILTER_NONE | 1 << widest,
	};

	return memory_write(pid, at, &info, sizeof(info));
}

/* The host's time, the card's, and the host's again. */
static void sample_take(const struct nic *nic, struct ptp_clock_time times[3])
{
	uint64_t ns[3];

	clock_sample(&nic->clock, ns);
	ns[1] += nic->switches[SW_PHC_OFFSET_MS] * 1000000;
	for (int i = 0; i < 3; i++)
		times[i] = (struct ptp_clock_time){ .sec = (int64_t)(ns[i] / 1000000000),
						    .nsec = ns[i] % 1000000000 };
}

/* As Linux drivers/ptp/ptp_chardev.c:ptp_ioctl. In the plain form, samples share a host's time. */
static int samples_give(const struct nic *nic, const struct caller *caller)
{
	struct offset_extended reply = { 0 };
	struct ptp_clock_time *times = (void *)&reply.times;
	bool is_extended = caller->request == OFFSET_EXTENDED;
	size_t bytes = _IOC_SIZE(caller->request), step = is_extended ? 3 : 2;

	if (nic->netdev.fd < 0)
		return -ENODEV;
	if (is_extended && nic->switches[SW_NO_PTP_EXTENDED])
		return -ENOTTY;
	if (memory_read(caller->tid, &reply, caller->argument, bytes))
		return -EFAULT;
	if (reply.count > PTP_MAX_SAMPLES)
		return -EINVAL;
	for (size_t i = 0; i < reply.count; i++)
		sample_take(nic, times + i * step);
	return memory_write(caller->tid, caller->argument, &reply, bytes);
}

void stamping_serve_clock(const struct nic *nic, const struct caller *caller)
{
	struct stat status;

	if (caller_stat_fd(caller, caller->fd, &status) && status.st_rdev == CLOCK_NODE_NUMBER)
		caller_answer(caller, samples_give(nic, caller));
	else
		caller_pass_on(caller);
}

/* Linux net/core/dev_ioctl.c. The filter stays as it was asked for, as with many cards. */
static int setting_change(struct nic *nic, const struct caller *caller, uint64_t at)
{
	struct hwtstamp_config wanted;

	if (!caller_is_capable(caller, CAP_NET_ADMIN))
		return -EPERM;
	if (memory_read(caller->tid, &wanted, at, sizeof(wanted)))
		return -EFAULT;
	if (wanted.rx_filter == HWTSTAMP_FILTER_ALL && nic->switches[SW_STAMPS_ONLY_PTP])
		return -ERANGE;
	nic->device.stamping = wanted;
	return 0;
}

void stamping_serve_setting(struct nic *nic, const struct caller *caller)
{
	const struct hwtstamp_config *setting = &nic->device.stamping;
	struct ifreq request;

	if (memory_read(caller->tid, &request, caller->argument, sizeof(request)) ||
	    strncmp(request.ifr_name, nic->device.netdev_name, IFNAMSIZ) != 0)
		caller_pass_on(caller);
	else if (caller->request == SIOCSHWTSTAMP)
		caller_answer(caller, setting_change(nic, caller, (uintptr_t)request.ifr_data));
	else
		caller_answer(caller, memory_write(caller->tid, (uintptr_t)request.ifr_data,
						   setting, sizeof(*setting)));
}
