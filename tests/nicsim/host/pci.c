#include "tests/nicsim/host/pci.h"

#include <sys/param.h>

#include "tests/nicsim/host/view.h"

enum { CARD_GENERATION = 3, CARD_LANES = 16 };

/* As Linux words them (pci/probe.c:pci_speed_string), by generation. */
static const char *const speeds[] = { "Unknown",       "2.5 GT/s PCIe",	 "5.0 GT/s PCIe",
				      "8.0 GT/s PCIe", "16.0 GT/s PCIe", "32.0 GT/s PCIe" };

/* A link trains to what both of its ends can do, and both show that. */
static void trained_link_show(const char *device, const int64_t switches[SWITCHES])
{
	view_write(device, "current_link_speed", "%s",
		   speeds[MIN(switches[SW_SLOT_GENERATION], CARD_GENERATION)]);
	view_write(device, "current_link_width", "%d",
		   (int)MIN(switches[SW_SLOT_LANES], CARD_LANES));
}

void pci_show_bridge(const char *bridge, const int64_t switches[SWITCHES])
{
	view_write(bridge, "max_link_speed", "%s", speeds[switches[SW_SLOT_GENERATION]]);
	view_write(bridge, "max_link_width", "%d", (int)switches[SW_SLOT_LANES]);
	trained_link_show(bridge, switches);
}

void pci_show_function(const char *function, const int64_t switches[SWITCHES], bool is_virtual)
{
	view_write(function, "max_link_speed", "%s", speeds[CARD_GENERATION]);
	view_write(function, "max_link_width", "%d", CARD_LANES);
	if (!is_virtual) {
		trained_link_show(function, switches);
		return;
	}
	/* A virtual function's Link Status register reads 0. */
	view_write(function, "current_link_speed", "%s", speeds[0]);
	view_write(function, "current_link_width", "0");
}
