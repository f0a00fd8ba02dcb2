/*
 * Statistics take three commands: their number, their names and their values (Linux
 * net/ethtool/ioctl.c). The number can change in between, so a reading may have to start again.
 */
#include "capture/netdev/ethtool.h"

#include <errno.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/macros.h"

enum { TRIES = 3 };

int driver_ask(const char *interface_name, unsigned long number, void *command)
{
	/* The kernel takes an interface's ioctls on a socket of any family (netdevice(7)). */
	int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0), code;
	struct ifreq request = { .ifr_data = command };

	if (fd < 0)
		return errno;
	snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", interface_name);
	code = ioctl(fd, number, &request) ? errno : 0;
	close(fd);
	return code;
}

int ethtool_ask(const char *interface_name, void *command)
{
	return driver_ask(interface_name, SIOCETHTOOL, command);
}

struct stats_query {
	const char *interface_name;
	const char *const *names;
	size_t count;
	uint64_t *values;
};

static int count_statistics(const struct stats_query *query, uint32_t *total)
{
	union {
		struct ethtool_sset_info head;
		uint32_t words[sizeof(struct ethtool_sset_info) / sizeof(uint32_t) + 1];
	} info = { .head = { .cmd = ETHTOOL_GSSET_INFO, .sset_mask = 1 << ETH_SS_STATS } };
	int code = ethtool_ask(query->interface_name, &info);

	if (code && code != EOPNOTSUPP)
		return -1;
	*total = info.words[ARRAY_SIZE(info.words) - 1];
	return 0;
}

/*
 * Finds each name's position, keeping that in `values` for now, and then fetches the values into
 * the same room. Fails if there are no longer `total` statistics, as after `ethtool -L`.
 */
static int look_up(const struct stats_query *query, uint32_t total, void *room)
{
	struct ethtool_gstrings *strings = room;
	struct ethtool_stats *stats = room;
	uint64_t *values = query->values;
	int found = 0;

	*strings = (struct ethtool_gstrings){ ETHTOOL_GSTRINGS, ETH_SS_STATS, total };
	if (total && (ethtool_ask(query->interface_name, strings) || strings->len != total))
		return -1;
	for (size_t i = 0; i < query->count; i++) {
		values[i] = LOSS_UNKNOWN;
		for (size_t at = 0; at < total; at++)
			if (!strncmp((char *)strings->data + at * ETH_GSTRING_LEN, query->names[i],
				     ETH_GSTRING_LEN))
				values[i] = at;
		found += values[i] != LOSS_UNKNOWN;
	}
	*stats = (struct ethtool_stats){ ETHTOOL_GSTATS, total };
	if (found && (ethtool_ask(query->interface_name, stats) || stats->n_stats != total))
		return -1;
	for (size_t i = 0; i < query->count; i++)
		if (values[i] != LOSS_UNKNOWN)
			values[i] = stats->data[values[i]];
	return found;
}

/*
 * Older kernels ignore the size that we give, and write as many statistics as there are by then. So
 * the room ends in an inaccessible page, which turns an overflow into EFAULT.
 */
static int read_once(const struct stats_query *query)
{
	size_t page_bytes = (size_t)getpagesize(), bytes;
	uint32_t total;
	void *room;
	int found = -1;

	if (count_statistics(query, &total))
		return -1;
	bytes = ROUND_UP(sizeof(struct ethtool_gstrings) + (size_t)total * ETH_GSTRING_LEN,
			 page_bytes);
	room = mmap(NULL, bytes + page_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (room == MAP_FAILED)
		return -1;
	if (!mprotect(room, bytes, PROT_READ | PROT_WRITE))
		found = look_up(query, total, room);
	munmap(room, bytes + page_bytes);
	return found;
}

int ethtool_stats_read(const char *interface_name, const char *const *names, size_t count,
		       uint64_t *values)
{
	struct stats_query query = { interface_name, names, count, NULL };
	int found = -1;

	query.values = values;
	for (int i = 0; i < TRIES && found < 0; i++)
		found = read_once(&query);
	return found;
}

uint64_t ethtool_bits_per_s(const char *interface_name)
{
	struct ethtool_cmd settings = { .cmd = ETHTOOL_GSET };
	uint32_t mbit_per_s;

	if (ethtool_ask(interface_name, &settings))
		return 0;
	mbit_per_s = (uint32_t)settings.speed_hi << 16 | settings.speed;
	return mbit_per_s == (uint32_t)SPEED_UNKNOWN ? 0 : mbit_per_s * UINT64_C(1000000);
}

bool ethtool_driver_is(const char *interface_name, const char *driver)
{
	struct ethtool_drvinfo info = { .cmd = ETHTOOL_GDRVINFO };

	return !ethtool_ask(interface_name, &info) &&
	       !strncmp(info.driver, driver, sizeof(info.driver));
}
