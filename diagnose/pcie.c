/* In /sys/devices a function's directory lies in its bridge's, and so on up to the root port. */
#include "diagnose/pcie.h"

#include <glob.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sysfs.h"

enum { LANES_MAX = 32 };

/* Generations 1 and 2 use 8b/10b, 3 to 5 use 128b/130b (Linux pci.h:PCIE_SPEED2MBS_ENC). */
double pcie_link_gbit_per_s(const struct pcie_link *link)
{
	double gt_per_s = link->gt_per_s * link->lanes;

	if (link->gt_per_s < 8)
		return gt_per_s * 8 / 10;
	return link->gt_per_s < 64 ? gt_per_s * 128 / 130 : gt_per_s;
}

static const char *last_name(const char *path)
{
	return strrchr(path, '/') + 1;
}

static bool go_up(char *path)
{
	*strrchr(path, '/') = '\0';
	return *path;
}

/* By its address, such as 0000:03:00.1. */
static bool is_function(const char *path)
{
	int length = 0;

	return sscanf(last_name(path), "%*x:%*x:%*x.%*x%n", &length) != EOF && length &&
	       !last_name(path)[length];
}

/* 0 if there is none. */
static double read_number(const char *directory, const char *prefix, const char *name)
{
	char text[SYSFS_TEXT_MAX];

	return sysfs_read(text, "%s/%s%s", directory, prefix, name) ? strtod(text, NULL) : 0;
}

/* A speed may read "Unknown", and a width 0, 63 or 255. */
static struct pcie_link read_link(const char *function, const char *which)
{
	double lanes = read_number(function, which, "_link_width");
	struct pcie_link link = { .gt_per_s = read_number(function, which, "_link_speed") };

	if (link.gt_per_s <= 0 || lanes < 1 || lanes > LANES_MAX)
		return (struct pcie_link){ 0 };
	link.lanes = (unsigned)lanes;
	snprintf(link.address, sizeof(link.address), "%s", last_name(function));
	return link;
}

/* The device of a sub-function or of a virtio interface lies in its function's directory. */
static bool find_physical_function(char function[PATH_MAX], const char *interface)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/device/physfn", interface);
	if (realpath(path, function))
		return true;
	go_up(path);
	return realpath(path, function) &&
	       (is_function(function) || (go_up(function) && is_function(function)));
}

/* A representor ("pf0vf1") shares its uplink's function, and shows a speed too. */
static bool add_port(struct pcie_card *card, const char *interface)
{
	double mbit_per_s = read_number(interface, "", "speed");
	char name[SYSFS_TEXT_MAX];

	if (mbit_per_s <= 0 || read_number(interface, "", "carrier") <= 0 ||
	    (sysfs_read(name, "%s/phys_port_name", interface) && strstr(name, "pf")))
		return false;
	card->ports++;
	card->ports_gbit_per_s += mbit_per_s / 1000;
	return true;
}

/* Interfaces with one dev_port, such as IPoIB's children, are on one port. */
static void add_ports_of(struct pcie_card *card, const char *function)
{
	DIR *directory = sysfs_list("%s/net", function);
	bool is_counted[UINT8_MAX + 1] = { false };
	char interface[PATH_MAX];
	const char *name;

	while ((name = sysfs_next(directory, ""))) {
		uint8_t port;

		snprintf(interface, sizeof(interface), "%s/net/%s", function, name);
		port = (uint8_t)(unsigned)read_number(interface, "", "dev_port");
		is_counted[port] = is_counted[port] || add_port(card, interface);
	}
	sysfs_end(directory);
}

/* The addresses of one card's functions differ in their last digit. */
static void add_ports(struct pcie_card *card, const char *function)
{
	char pattern[PATH_MAX];
	glob_t functions;

	snprintf(pattern, sizeof(pattern), "%.*s?", (int)strlen(function) - 1, function);
	if (glob(pattern, 0, NULL, &functions))
		return;
	for (size_t i = 0; i < functions.gl_pathc; i++)
		if (!sysfs_exists("%s/physfn", functions.gl_pathv[i]))
			add_ports_of(card, functions.gl_pathv[i]);
	globfree(&functions);
}

bool pcie_card_read(struct pcie_card *card, const char *interface_name)
{
	char interface[SYSFS_TEXT_MAX], path[PATH_MAX];

	snprintf(interface, sizeof(interface), "/sys/class/net/%s", interface_name);
	if (!find_physical_function(path, interface))
		return false;
	*card = (struct pcie_card){ .own = read_link(path, "current"),
				    .best = read_link(path, "max") };
	add_ports(card, path);
	/* The parent's interfaces may be in another network namespace. */
	if (!card->ports)
		add_port(card, interface);
	card->slowest = card->own;
	while (go_up(path) && is_function(path)) {
		struct pcie_link link = read_link(path, "current");

		if (link.lanes &&
		    pcie_link_gbit_per_s(&link) < pcie_link_gbit_per_s(&card->slowest))
			card->slowest = link;
	}
	return true;
}
