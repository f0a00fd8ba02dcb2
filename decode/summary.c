#include "decode/summary.h"

#include <linux/if_ether.h>
#include <net/if_arp.h>

#include "base/bytes.h"
#include "decode/wording.h"

enum { ARP_FIXED_BYTES = 8, ARP_HARDWARE_MAX = 20 /* InfiniBand's */ };

static const struct name ethertypes[] = {
	{ ETH_P_IP, "IP" },
	{ ETH_P_IPV6, "IP6" },
	{ ETH_P_ARP, "ARP" },
	{ ETH_P_RARP, "RARP" },
	{ ETH_P_MPLS_UC, "MPLS" },
	{ ETH_P_MPLS_MC, "MPLS" },
	{ ETH_P_1588, "PTP" },
	{ ETH_P_SLOW, "slow protocol" },
	{ ETH_P_PAUSE, "MAC control" },
	{ ETH_P_PAE, "EAPOL" },
	{ ETH_P_MACSEC, "MACsec" },
	{ ETH_P_PPP_DISC, "PPPoE" },
	{ ETH_P_PPP_SES, "PPPoE" },
	{ 0x88cc, "LLDP" },
	{ 0 },
};

static char *word_frame(char *at, const struct headers *headers)
{
	const char *name = name_find(ethertypes, headers->ethertype);
	struct pause pause;
	struct roce roce;

	if (roce_parse(&roce, headers))
		return word_roce(at, &roce);
	if (headers->macs) {
		at = text_hardware_address(at, headers->macs + ETH_ALEN, ETH_ALEN);
		at = text_hardware_address(text_put(at, " > "), headers->macs, ETH_ALEN);
		at = text_put(at, ": ");
	}
	if (pause_parse(&pause, headers))
		return word_pause(at, &pause);
	if (name)
		at = text_put(at, name);
	else if (headers->ethertype >= ETH_P_802_3_MIN)
		at = text_hex(text_put(at, "ethertype 0x"), headers->ethertype, 4);
	else
		at = text_put(at, headers->macs ? "802.3" : "frame");
	return headers->flaw ? word_flaw(at, headers->flaw) : word_length(at, headers->rest.length);
}

static char *word_arp(char *at, const struct headers *headers)
{
	const uint8_t *arp = headers->rest.data, *sender_ip;
	enum flaw flaw = slice_check(&headers->rest, ARP_FIXED_BYTES);
	unsigned operation, hardware_bytes;

	if (flaw || (flaw = slice_check(&headers->rest, ARP_FIXED_BYTES + 2U * (arp[4] + arp[5]))))
		return word_flaw(text_put(at, "ARP"), flaw);
	operation = load_be16(arp + 6);
	hardware_bytes = arp[4];
	if (load_be16(arp + 2) != ETH_P_IP || arp[5] != 4 || hardware_bytes > ARP_HARDWARE_MAX ||
	    (operation != ARPOP_REQUEST && operation != ARPOP_REPLY))
		return word_frame(at, headers);
	sender_ip = arp + ARP_FIXED_BYTES + hardware_bytes;
	if (operation == ARPOP_REQUEST) {
		at = text_ipv4(text_put(at, "ARP who-has "), sender_ip + 4 + hardware_bytes);
		return text_ipv4(text_put(at, " tell "), sender_ip);
	}
	at = text_ipv4(text_put(at, "ARP "), sender_ip);
	return text_hardware_address(text_put(at, " is-at "), arp + ARP_FIXED_BYTES,
				     hardware_bytes);
}

char *summary_write(char *at, uint32_t linktype, const struct headers *headers)
{
	if (!headers->link_is_known)
		return word_length(word_number(at, "link-type ", linktype), headers->rest.length);
	for (unsigned i = 0; i < headers->tag_count; i++)
		at = text_put(word_number(at, "vlan ", headers->vlans[i]), " ");
	if (headers->ip_version)
		return word_ip(at, headers);
	return headers->ethertype == ETH_P_ARP ? word_arp(at, headers) : word_frame(at, headers);
}
