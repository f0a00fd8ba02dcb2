#include "cli/args/interfaces.h"

#include <errno.h>
#include <pcap/pcap.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/escape.h"
#include "base/units.h"
#include "capture/mlx5/mlx5.h"
#include "cli/term/console.h"

/* libpcap's list gives tcpdump's order and numbers. It also has USB, D-Bus and the like. */
static int find_all(pcap_if_t **devices, struct error *err)
{
	char text[PCAP_ERRBUF_SIZE];

	return pcap_findalldevs(devices, text) ? fail(err, 0, NULL, "%s", text) : 0;
}

static bool is_network_interface(const pcap_if_t *device)
{
	return !strcmp(device->name, "any") || if_nametoindex(device->name);
}

static int name_by_number(char **name, uint64_t number, struct error *err)
{
	pcap_if_t *devices, *device;
	char *found = NULL;

	if (find_all(&devices, err))
		return -1;
	for (device = devices; device && --number; device = device->next)
		;
	if (!device)
		fail(err, 0, "rcap -D lists the interfaces", "Invalid adapter index");
	else if (!(found = strdup(device->name)))
		fail(err, errno, NULL, "%s", device->name);
	pcap_freealldevs(devices);
	if (!found)
		return -1;
	free(*name);
	*name = found;
	return 0;
}

static int name_first(void *names, struct error *err)
{
	return string_list_add(names, "", err)
		       ?: name_by_number(((struct string_list *)names)->items, 1, err);
}

static int resolve(void *context, struct error *err)
{
	char **name = context;
	uint64_t number;

	if (if_nametoindex(*name) || !parse_count(*name, 0, UINT32_MAX, &number))
		return 0;
	return name_by_number(name, number, err);
}

int interfaces_resolve(struct string_list *names, struct error *err)
{
	if (!names->count)
		return name_first(names, err);
	for (unsigned i = 0; i < names->count; i++)
		if (resolve(&names->items[i], err))
			return -1;
	return 0;
}

int interfaces_resolve_options(struct options *options, struct error *err)
{
	struct string_list *names = &options->interfaces;

	if (!names->count)
		return netns_visit(options_netns(options, 0), name_first, names, err);
	for (unsigned i = 0; i < names->count; i++)
		if (netns_visit(options_netns(options, i), resolve, &names->items[i], err))
			return -1;
	return 0;
}

/* The link types whose number in a file is not libpcap's own. */
static const struct {
	uint32_t linktype;
	int dlt;
} renumbered[] = {
	{ 100, DLT_ATM_RFC1483 }, { LINK_RAW, DLT_RAW }, { 102, DLT_SLIP_BSDOS },
	{ 103, DLT_PPP_BSDOS },	  { 106, DLT_ATM_CLIP },
};

const char *link_type_text(uint32_t linktype, char text[LINK_TYPE_TEXT_MAX])
{
	int dlt = (int)linktype;
	const char *name;

	for (size_t i = 0; i < ARRAY_SIZE(renumbered); i++)
		if (renumbered[i].linktype == linktype)
			dlt = renumbered[i].dlt;
	name = pcap_datalink_val_to_name(dlt);
	if (name)
		snprintf(text, LINK_TYPE_TEXT_MAX, "%s (%s)", name,
			 pcap_datalink_val_to_description(dlt));
	else
		snprintf(text, LINK_TYPE_TEXT_MAX, "%u", linktype);
	return text;
}

int link_type_by_name(const char *name, struct error *err)
{
	int dlt = pcap_datalink_name_to_val(name);

	for (size_t i = 0; i < ARRAY_SIZE(renumbered); i++)
		if (renumbered[i].dlt == dlt)
			return (int)renumbered[i].linktype;
	return dlt >= 0 ? dlt
			: fail(err, 0, "rcap -L lists them", "invalid data link type %s", name);
}

/* Returns how many link types -y can choose from: a cooked interface has two. */
static unsigned link_types_of(const struct interface *interface, uint32_t linktypes[2])
{
	bool cooked = interface->linktype == LINK_SLL || interface->linktype == LINK_SLL2;

	linktypes[0] = cooked ? LINK_SLL : interface->linktype;
	linktypes[1] = LINK_SLL2;
	return cooked ? 2 : 1;
}

static int choose_link_type(struct interface_config *config, const struct interface *interface,
			    const char *name, struct error *err)
{
	int wanted = link_type_by_name(name, err);
	uint32_t linktypes[2];

	if (wanted < 0)
		return -1;
	for (unsigned i = link_types_of(interface, linktypes); i--;) {
		if (linktypes[i] == (uint32_t)wanted) {
			config->linktype = linktypes[i];
			return 0;
		}
	}
	return fail(err, 0, "rcap -L lists them",
		    "%s is not one of the DLTs supported by this device", name);
}

static int choose_clock(struct interface_config *config, const struct interface *interface,
			const char *name, struct error *err)
{
	int clock = pcap_tstamp_type_name_to_val(name);
	bool adapter = config->backend != BACKEND_KERNEL && mlx5_source_possible(interface);

	if (clock < 0)
		return fail(err, 0, "rcap -J lists them", "invalid time stamp type %s", name);
	if ((clock == PCAP_TSTAMP_ADAPTER || clock == PCAP_TSTAMP_ADAPTER_UNSYNCED) &&
	    (adapter || phc_stamps_all_frames(interface->name))) {
		config->clock =
			clock == PCAP_TSTAMP_ADAPTER ? CLOCK_OF_ADAPTER : CLOCK_OF_ADAPTER_UNSYNCED;
		return 0;
	}
	config->clock = clock == PCAP_TSTAMP_HOST || !adapter ? CLOCK_OF_HOST : CLOCK_BY_DEFAULT;
	if (clock == PCAP_TSTAMP_HOST && adapter) {
		if (config->backend == BACKEND_MLX5 || config->tap != TAP_DEFAULT)
			return fail(err, 0, "leave out -j host, or use --backend kernel",
				    "the mlx5 back end stamps packets in the adapter");
		console_say("using the kernel path: -j host asks for the host's stamps");
		config->backend = BACKEND_KERNEL;
	} else if (clock != PCAP_TSTAMP_HOST) {
		console_warn("%s: That type of time stamp is not supported by that device; "
			     "using %s time",
			     interface->name, adapter ? "adapter" : "host");
	}
	return 0;
}

struct configuring {
	struct interface_config *config;
	const struct options *options;
};

static int configure(void *context, struct error *err)
{
	struct interface_config *config = ((struct configuring *)context)->config;
	const struct options *options = ((struct configuring *)context)->options;
	struct interface interface;

	if (config->tap != TAP_DEFAULT && config->backend == BACKEND_KERNEL)
		return fail(err, 0, "leave out one of the two",
			    "a tap is for an adapter, and the kernel back end uses none");
	if (config->bus.cqe_compression && config->backend == BACKEND_KERNEL)
		return fail(err, 0, "leave out one of the two",
			    "CQE compression is for an adapter, and the kernel back end uses none");
	if (config->tap == TAP_SNIFF && config->direction != DIRECTION_ANY)
		return fail(err, 0, "leave out -Q, or use --tap mirror",
			    "the sniff tap cannot tell sent frames from received ones");
	if (interface_find(&interface, config->name, err) ||
	    (options->link_type && choose_link_type(config, &interface, options->link_type, err)))
		return -1;
	if (options->clock && choose_clock(config, &interface, options->clock, err))
		return -1;
	return 0;
}

int interface_configure(struct interface_config *config, const struct options *options,
			struct error *err)
{
	return netns_visit(config->netns, configure, &(struct configuring){ config, options }, err);
}

static void print_flags(unsigned flags)
{
	enum { STATUS = 0x30 }; /* PCAP_IF_CONNECTION_STATUS */
	static const struct {
		unsigned mask, value;
		const char *name;
	} names[] = {
		{ PCAP_IF_UP, PCAP_IF_UP, "Up" },
		{ PCAP_IF_RUNNING, PCAP_IF_RUNNING, "Running" },
		{ PCAP_IF_LOOPBACK, PCAP_IF_LOOPBACK, "Loopback" },
		{ PCAP_IF_WIRELESS, PCAP_IF_WIRELESS, "Wireless" },
		{ STATUS, PCAP_IF_CONNECTION_STATUS_UNKNOWN, "Connection status unknown" },
		{ STATUS, PCAP_IF_CONNECTION_STATUS_CONNECTED, "Connected" },
		{ STATUS, PCAP_IF_CONNECTION_STATUS_DISCONNECTED, "Disconnected" },
	};
	unsigned printed = !(flags & ~STATUS);

	printf(" [%s", printed ? "none" : "");
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if ((flags & names[i].mask) == names[i].value)
			printf("%s%s", printed++ ? ", " : "", names[i].name);
	printf("]\n");
}

int list_interfaces(struct error *err)
{
	pcap_if_t *devices;
	unsigned number = 1;

	if (find_all(&devices, err))
		return -1;
	for (const pcap_if_t *device = devices; device; device = device->next, number++) {
		if (!is_network_interface(device))
			continue;
		printf("%u.%s", number, ESCAPED(device->name));
		if (device->description)
			printf(" (%s)", ESCAPED(device->description));
		print_flags(device->flags);
	}
	pcap_freealldevs(devices);
	return 0;
}

int list_link_types(const char *name, struct error *err)
{
	char text[LINK_TYPE_TEXT_MAX];
	struct interface interface;
	uint32_t linktypes[2];

	if (interface_find(&interface, name, err))
		return -1;
	printf("Data link types for %s (use option -y to set):\n", ESCAPED(name));
	for (unsigned i = 0, count = link_types_of(&interface, linktypes); i < count; i++)
		printf("  %s\n", link_type_text(linktypes[i], text));
	return 0;
}

int list_clocks(const char *name, struct error *err)
{
	struct interface interface;

	if (interface_find(&interface, name, err))
		return -1;
	printf("Time stamp types for %s (use option -j to set):\n  host (Host)\n", ESCAPED(name));
	if (mlx5_source_possible(&interface) || phc_stamps_all_frames(interface.name))
		printf("  adapter (Adapter)\n  adapter_unsynced (Adapter, not synced with system "
		       "time)\n");
	return 0;
}
