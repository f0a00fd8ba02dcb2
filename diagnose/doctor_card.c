/*
 * The doctor's findings on the cards under an interface, whatever their driver: what the bus and
 * the port would lose, or make others wait for, before any capture has a say. For the main thread.
 */
#include <inttypes.h>
#include <linux/ethtool.h>
#include <stdio.h>
#include <string.h>

#include "base/sysfs.h"
#include "base/units.h"
#include "capture/mlx5/discover.h"
#include "capture/netdev/ethtool.h"
#include "capture/netdev/link_counters.h"
#include "capture/netdev/netlink.h"
#include "diagnose/doctor.h"
#include "diagnose/pcie.h"

/* Bus bytes for each byte of a long frame, with the writes' headers and the completion. */
#define BUS_OVERHEAD 1.15

enum { HEADER_AND_TAG_BYTES = 18, JUMBO_MTU = 9000, LINK_TEXT_MAX = 64 };

struct port {
	struct findings *findings;
	struct netlink_link link;
	struct pcie_card card;
	char lead[IF_NAMESIZE + 2]; /* its name, if it lies under the interface that was named */
	char name[QUOTED_MAX];	    /* for commands */
};

static const char *link_text(const struct pcie_link *link, char text[LINK_TEXT_MAX])
{
	snprintf(text, LINK_TEXT_MAX, "%g GT/s x%u (%.0f Gb/s)", link->gt_per_s, link->lanes,
		 pcie_link_gbit_per_s(link));
	return text;
}

static void examine_pcie_link(const struct port *port)
{
	const struct pcie_card *card = &port->card;
	char slowest[LINK_TEXT_MAX], best[LINK_TEXT_MAX];

	link_text(&card->slowest, slowest);
	if (!card->slowest.lanes)
		findings_add(port->findings, "PCIe link", FINDING_NOT_CHECKED,
			     "%sits speed and width are unknown; for a guest, look on the host",
			     port->lead);
	else if (!card->best.lanes)
		findings_add(port->findings, "PCIe link", FINDING_NOT_CHECKED,
			     "%s%s; what the card can do is unknown", port->lead, slowest);
	else if (pcie_link_gbit_per_s(&card->slowest) >= pcie_link_gbit_per_s(&card->best))
		findings_add(port->findings, "PCIe link", FINDING_OK,
			     "%s%s, the most that the card can do", port->lead, slowest);
	else
		findings_add(port->findings, "PCIe link", FINDING_WARNING,
			     "%s%s at %s%s, and the card can do %s; move it to a slot that can, or "
			     "check this one's speed and bifurcation in the BIOS",
			     port->lead, slowest,
			     strcmp(card->slowest.address, card->own.address) ? "the bridge " : "",
			     card->slowest.address, link_text(&card->best, best));
}

static void examine_pcie_load(const struct port *port, unsigned copies)
{
	const struct pcie_card *card = &port->card;
	double one_copy = BUS_OVERHEAD * card->ports_gbit_per_s;
	double carried = pcie_link_gbit_per_s(&card->slowest);
	const char *remedy = "";

	if (!card->slowest.lanes || !card->ports) {
		findings_add(port->findings, "PCIe load", FINDING_NOT_CHECKED,
			     "%sthe speed of the %s is unknown", port->lead,
			     card->ports ? "bus" : "ports");
		return;
	}
	if (one_copy > carried)
		remedy = ", so a busy link loses frames; use a faster slot or card, or fewer ports";
	else if (copies * one_copy > carried)
		remedy = ", so a busy link loses frames, the host's too; use a narrow filter, a "
			 "faster slot or card, or --tap take if the host needs none of them";
	findings_add(port->findings, "PCIe load", *remedy ? FINDING_WARNING : FINDING_OK,
		     "%s%g Gb/s on %u port%s needs %.0f Gb/s%s, and the bus carries %.0f%s",
		     port->lead, card->ports_gbit_per_s, card->ports, plural(card->ports),
		     copies * one_copy,
		     copies > 1 ? " with a copy each for the host and the capture" : "", carried,
		     remedy);
}

/* By the names of mlx5; of igb, ixgbe and e1000e; of i40e; of ice; and of bnxt_en. */
static uint64_t count_pause_frames(const char *name)
{
	static const char *const names[] = { "tx_pause_ctrl_phy", "tx_flow_control_xoff",
					     "port.link_xoff_tx", "link_xoff_tx.nic",
					     "tx_pause_frames" };
	uint64_t counts[ARRAY_SIZE(names)];

	if (netdev_is_virtual_function(name) ||
	    ethtool_stats_read(name, names, ARRAY_SIZE(names), counts) <= 0)
		return LOSS_UNKNOWN;
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (counts[i] != LOSS_UNKNOWN)
			return counts[i];
	return LOSS_UNKNOWN;
}

static void examine_pause(const struct port *port)
{
	struct ethtool_pauseparam pause = { .cmd = ETHTOOL_GPAUSEPARAM };
	bool is_virtual = netdev_is_virtual_function(port->link.name);
	char sent[48] = "how many it has sent is unknown";
	uint64_t count;

	if (ethtool_ask(port->link.name, &pause)) {
		findings_add(port->findings, "pause frames", FINDING_NOT_CHECKED,
			     "%swhether the port sends them is unknown: its driver does not say",
			     port->lead);
		return;
	}
	if (!pause.tx_pause) {
		findings_add(port->findings, "pause frames", FINDING_OK, "%sthe port sends none",
			     port->lead);
		return;
	}
	count = count_pause_frames(port->link.name);
	if (count != LOSS_UNKNOWN)
		snprintf(sent, sizeof(sent), "it has sent %" PRIu64, count);
	findings_add(port->findings, "pause frames", FINDING_WARNING,
		     "%sa congested card stops the sender (%s), so a capture can slow the host's "
		     "traffic, or move loss to a switch, where rcap cannot count it; unless RDMA "
		     "needs them, turn them off%s",
		     port->lead, sent, is_virtual ? " on the physical function" : "");
	if (!is_virtual)
		findings_fix(port->findings, "sudo ethtool -A %s %stx off", port->name,
			     pause.autoneg ? "autoneg off " : "");
}

static void examine_mtu(const struct port *port)
{
	struct link_counters counters = { .index = port->link.index };
	unsigned mtu = port->link.mtu, largest = port->link.max_mtu ?: MAX(mtu, JUMBO_MTU);
	uint64_t oversize =
		link_counters_read(&counters) ? counters.values[CAUSE_OVERSIZE] : LOSS_UNKNOWN;
	enum finding_level level = oversize ? FINDING_WARNING : FINDING_OK;
	const char *remedy = "";
	char count[48] = "how many it has dropped is unknown";

	if (oversize == LOSS_UNKNOWN)
		level = FINDING_NOT_CHECKED;
	else
		snprintf(count, sizeof(count), "it has dropped %" PRIu64, oversize);
	if (mtu < largest)
		remedy = "; a port fed by a network tap wants its largest MTU";
	else if (level == FINDING_WARNING)
		remedy = "; the MTU can go no higher, so if that count rises, lower the sender's";
	findings_add(port->findings, "MTU", level,
		     "%s%u, so the port may drop frames over %u bytes (%s)%s", port->lead, mtu,
		     mtu + HEADER_AND_TAG_BYTES, count, remedy);
	if (level == FINDING_WARNING && mtu < largest)
		findings_fix(port->findings, "sudo ip link set dev %s mtu %u", port->name, largest);
}

static bool examine_port(struct findings *findings, const char *name, bool is_lower,
			 unsigned copies)
{
	struct port port = { .findings = findings };

	if (!pcie_card_read(&port.card, name) || netlink_get_link(&port.link, 0, name))
		return false;
	if (is_lower)
		snprintf(port.lead, sizeof(port.lead), "%s: ", port.link.name);
	shell_quote(name, port.name);
	examine_pcie_link(&port);
	examine_pcie_load(&port, copies);
	examine_pause(&port);
	examine_mtu(&port);
	return true;
}

/* Linux stacks devices at most eight deep, and never in a loop. */
static void examine_lowers(struct findings *findings, const char *name, unsigned copies)
{
	DIR *directory = sysfs_list("/sys/class/net/%s", name);
	const char *lower;

	while ((lower = sysfs_next(directory, "lower_")))
		if (!examine_port(findings, lower, true, copies))
			examine_lowers(findings, lower, copies);
	sysfs_end(directory);
}

void doctor_examine_cards(struct findings *findings, const char *name, unsigned copies)
{
	if (!examine_port(findings, name, false, copies))
		examine_lowers(findings, name, copies);
}
