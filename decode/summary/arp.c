/* The summary of ARP. */
#include <linux/if_ether.h>
#include <net/if_arp.h>

#include "base/bytes.h"
#include "decode/summary/labels.h"

enum { ARP_FIXED_BYTES = 8, ARP_HARDWARE_MAX = 20 /* InfiniBand's */ };

static const struct name hardware_types[] = {
	{ ARPHRD_ETHER, "Ethernet" },
	{ ARPHRD_IEEE802, "TokenRing" },
	{ ARPHRD_INFINIBAND, "InfiniBand" },
	{ 0 },
};

static char *show_kinds(char *at, const uint8_t *arp)
{
	const char *name = name_find(hardware_types, load_be16(arp));

	at = name ? text_put(at, name) : show_format(at, "Unknown Hardware (%u)", load_be16(arp));
	return show_format(at, " (len %u), IPv4 (len 4), ", arp[4]);
}

static char *show_request(char *at, const uint8_t *sender_ip, unsigned hardware_bytes)
{
	static const uint8_t unknown[ARP_HARDWARE_MAX];
	const uint8_t *target = sender_ip + 4;

	at = text_ipv4(text_put(at, "Request who-has "), target + hardware_bytes);
	if (memcmp(target, unknown, hardware_bytes) != 0)
		at = text_put(text_hardware_address(text_put(at, " ("), target, hardware_bytes),
			      ")");
	return text_ipv4(text_put(at, " tell "), sender_ip);
}

char *show_arp(char *at, const struct subject *subject)
{
	const struct slice *rest = &subject->network;
	const uint8_t *arp = rest->data, *sender;
	enum flaw flaw = slice_check(rest, ARP_FIXED_BYTES);
	unsigned operation, hardware_bytes;

	if (flaw || (flaw = slice_check(rest, ARP_FIXED_BYTES + 2U * (arp[4] + arp[5]))))
		return show_flaw_in(flaw == FLAW_TRUNCATED ? at : text_put(at, "ARP"), flaw, "arp");
	operation = load_be16(arp + 6);
	hardware_bytes = arp[4];
	if (load_be16(arp + 2) != ETH_P_IP || arp[5] != 4 || hardware_bytes > ARP_HARDWARE_MAX ||
	    (operation != ARPOP_REQUEST && operation != ARPOP_REPLY))
		return NULL;
	sender = arp + ARP_FIXED_BYTES;
	if (!subject->style->link_header)
		at = text_put(at, "ARP, ");
	if (subject->style->verbosity)
		at = show_kinds(at, arp);
	if (operation == ARPOP_REQUEST)
		return show_length(show_request(at, sender + hardware_bytes, hardware_bytes),
				   rest->length);
	at = text_put(text_ipv4(text_put(at, "Reply "), sender + hardware_bytes), " is-at ");
	return show_length(text_hardware_address(at, sender, hardware_bytes), rest->length);
}
