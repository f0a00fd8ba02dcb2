/* Linux Documentation/networking/timestamping.rst describes the two ioctls. */
#include "capture/stamps/setting.h"

#include <errno.h>
#include <linux/net_tstamp.h>
#include <linux/sockios.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "capture/netdev/ethtool.h"
#include "capture/netdev/interface.h"

struct change {
	unsigned index; /* of the interface, which may be renamed; 0 if nothing is changed */
	struct hwtstamp_config before, after;
};

int stamp_setting_switch_on(const char *interface_name, int keeper_fd, struct error *err)
{
	struct hwtstamp_config now = { 0 };
	int code = driver_ask(interface_name, SIOCGHWTSTAMP, &now);

	/* Setting it blind might take away the stamps that ptp4l needs. */
	if (code)
		return fail(err, code, "use the host's clock",
			    "%s: cannot read which frames the adapter stamps", interface_name);
	if (now.rx_filter == HWTSTAMP_FILTER_ALL)
		return 0;
	if (!keeper_fd)
		return fail(err, 0,
			    "start rcap as root, or switch them on first: hwstamp_ctl -i INTERFACE "
			    "-r 1",
			    "%s: switching on the adapter's timestamps needs CAP_NET_ADMIN",
			    interface_name);
	if (send(keeper_fd, "", 1, MSG_NOSIGNAL) != 1 ||
	    TEMP_FAILURE_RETRY(recv(keeper_fd, &code, sizeof(code), 0)) != sizeof(code))
		code = EPIPE;
	if (code)
		return fail(err, code, "use the host's clock",
			    "%s: cannot switch on the adapter's timestamps", interface_name);
	return 0;
}

/* Only the receive filter changes, and it only widens. Returns 0 or errno. */
static int switch_on(struct change *last, const char *interface_name)
{
	struct change change = { 0 };
	struct interface interface;
	struct error ignored;
	int code;

	if (interface_find(&interface, interface_name, &ignored))
		return ENODEV;
	code = driver_ask(interface.name, SIOCGHWTSTAMP, &change.before);
	if (code)
		return code;
	change.index = interface.index;
	change.after = change.before;
	change.after.rx_filter = HWTSTAMP_FILTER_ALL;
	code = driver_ask(interface.name, SIOCSHWTSTAMP, &change.after);
	if (!code)
		*last = change;
	return code;
}

/* If another program has set it meanwhile, the setting is now that program's. */
static void put_back(struct change *change)
{
	struct hwtstamp_config now = { 0 };
	char name[IF_NAMESIZE];

	if (change->index && if_indextoname(change->index, name) &&
	    !driver_ask(name, SIOCGHWTSTAMP, &now) && !memcmp(&now, &change->after, sizeof(now)))
		driver_ask(name, SIOCSHWTSTAMP, &change->before);
}

/* A request is one byte, and its answer an errno. */
void stamp_setting_keep(const char *interface_name, int fd)
{
	struct change change = { 0 };
	char request;

	while (recv(fd, &request, 1, 0) == 1) {
		int code = switch_on(&change, interface_name);

		send(fd, &code, sizeof(code), MSG_NOSIGNAL);
	}
	put_back(&change);
}
