#include "capture/netdev/ethtool_stats.h"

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

struct query {
	int fd;
	struct ifreq request;
	const char *const *names;
	size_t count;
	uint64_t *values;
};

static int ask(struct query *query, void *command)
{
	query->request.ifr_data = command;
	return ioctl(query->fd, SIOCETHTOOL, &query->request);
}

static int count_statistics(struct query *query, uint32_t *total)
{
	union {
		struct ethtool_sset_info head;
		uint32_t words[sizeof(struct ethtool_sset_info) / sizeof(uint32_t) + 1];
	} info = { .head = { .cmd = ETHTOOL_GSSET_INFO, .sset_mask = 1 << ETH_SS_STATS } };

	if (ask(query, &info) && errno != EOPNOTSUPP)
		return -1;
	*total = info.words[ARRAY_SIZE(info.words) - 1];
	return 0;
}

/* Fails if there are no longer `total` statistics, as after `ethtool -L`. */
static int look_up(struct query *query, uint32_t total, void *room)
{
	struct ethtool_gstrings *strings = room;
	struct ethtool_stats *stats = room;
	uint64_t *values = query->values;
	int found = 0;

	*strings = (struct ethtool_gstrings){ ETHTOOL_GSTRINGS, ETH_SS_STATS, total };
	if (total && (ask(query, strings) || strings->len != total))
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
	if (found && (ask(query, stats) || stats->n_stats != total))
		return -1;
	for (size_t i = 0; i < query->count; i++)
		if (values[i] != LOSS_UNKNOWN)
			values[i] = stats->data[values[i]];
	return found;
}

/* Older kernels write as many as there are by then, so the room ends in a page that stops them. */
static int read_once(struct query *query)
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
	struct query query = { .fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0),
			       .names = names,
			       .count = count };
	int found = -1;

	if (query.fd < 0)
		return -1;
	query.values = values;
	snprintf(query.request.ifr_name, sizeof(query.request.ifr_name), "%s", interface_name);
	for (int i = 0; i < TRIES && found < 0; i++)
		found = read_once(&query);
	close(query.fd);
	return found;
}

bool ethtool_driver_is(const char *interface_name, const char *driver)
{
	struct query query = { .fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0) };
	struct ethtool_drvinfo info = { .cmd = ETHTOOL_GDRVINFO };

	if (query.fd < 0)
		return false;
	snprintf(query.request.ifr_name, sizeof(query.request.ifr_name), "%s", interface_name);
	ask(&query, &info);
	close(query.fd);
	return !strncmp(info.driver, driver, sizeof(info.driver));
}
