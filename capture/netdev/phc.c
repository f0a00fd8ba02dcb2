#include "capture/netdev/phc.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/ethtool.h>
#include <linux/net_tstamp.h>
#include <linux/ptp_clock.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "capture/netdev/ethtool.h"

enum { SAMPLES = 5 };

/* PTP_SYS_OFFSET_EXTENDED, which headers before Linux 5.0 lack. */
struct offset_extended {
	uint32_t count, reserved[3];
	struct ptp_clock_time times[3 * PTP_MAX_SAMPLES];
};

#define OFFSET_EXTENDED _IOWR(PTP_CLK_MAGIC, 9, struct offset_extended)

static struct ethtool_ts_info ask_driver(const char *interface_name)
{
	struct ethtool_ts_info info = { .cmd = ETHTOOL_GET_TS_INFO };

	return ethtool_ask(interface_name, &info) ? (struct ethtool_ts_info){ .phc_index = -1 }
						  : info;
}

bool phc_stamps_all_frames(const char *interface_name)
{
	struct ethtool_ts_info info = ask_driver(interface_name);

	return info.phc_index >= 0 && info.so_timestamping & SOF_TIMESTAMPING_RAW_HARDWARE &&
	       info.rx_filters & 1 << HWTSTAMP_FILTER_ALL;
}

void phc_open(struct phc *phc, const char *interface_name)
{
	int index = ask_driver(interface_name).phc_index;
	struct phc_reading reading;
	char path[32];

	if (index == phc->index && phc_read(phc, &reading))
		return;
	phc_close(phc);
	if (index < 0)
		return;
	snprintf(path, sizeof(path), "/dev/ptp%d", index);
	phc->index = index;
	phc->fd = open(path, O_RDONLY | O_CLOEXEC);
	phc->is_open = phc->fd >= 0;
	phc->code = phc->is_open ? 0 : errno;
}

void phc_close(struct phc *phc)
{
	if (phc->is_open)
		close(phc->fd);
	*phc = (struct phc){ 0 };
}

int phc_check(const struct phc *phc, struct error *err)
{
	if (phc->is_open)
		return 0;
	if (!phc->code)
		return fail(err, 0, NULL, "it has no PTP clock");
	return fail(err, phc->code, "start rcap as root, or let its user read that device",
		    "cannot open /dev/ptp%d", phc->index);
}

static uint64_t time_to_ns(const struct ptp_clock_time *time)
{
	return (uint64_t)time->sec * NS_PER_S + time->nsec;
}

/* A sample is the host's time, the card's and the host's again. One starts every `step` times. */
static void pick_narrowest(struct phc_reading *reading, const struct ptp_clock_time *times,
			   size_t step)
{
	*reading = (struct phc_reading){ .doubt_ns = UINT64_MAX };
	for (const struct ptp_clock_time *at = times; at < times + SAMPLES * step; at += step) {
		uint64_t after_ns = time_to_ns(at + 2), doubt_ns = after_ns - time_to_ns(at);

		if (doubt_ns <= reading->doubt_ns)
			*reading = (struct phc_reading){ time_to_ns(at + 1), after_ns, doubt_ns };
	}
}

/* The extended form times just the read of the register, but not every kernel or driver has it. */
bool phc_read(const struct phc *phc, struct phc_reading *reading)
{
	struct offset_extended extended = { .count = SAMPLES };
	struct ptp_sys_offset plain = { .n_samples = SAMPLES };

	if (!phc->is_open)
		return false;
	if (!ioctl(phc->fd, OFFSET_EXTENDED, &extended))
		pick_narrowest(reading, extended.times, 3);
	else if (!ioctl(phc->fd, PTP_SYS_OFFSET, &plain))
		pick_narrowest(reading, plain.ts, 2);
	else
		return false;
	return true;
}
