#include "format/pcap/host_order.h"

#include <linux/if_ether.h>
#include <stdbool.h>

#include "base/bytes.h"
#include "base/macros.h"

enum { LINK_PFLOG = 117, LINK_USB = 189, LINK_USB_MAPPED = 220, LINK_NFLOG = 239 };

void reverse_fields(uint8_t *at, size_t bytes, size_t count)
{
	for (; count--; at += bytes) {
		for (size_t i = 0; i < bytes / 2; i++) {
			uint8_t first = at[i];

			at[i] = at[bytes - 1 - i];
			at[bytes - 1 - i] = first;
		}
	}
}

/* Reverses those of the fields that lie wholly before the end. */
static void swap_fields(uint8_t *data, size_t end, size_t at, size_t bytes, size_t count)
{
	if (at < end)
		reverse_fields(data + at, bytes, MIN(count, (end - at) / bytes));
}

static void swap_can_id(uint8_t *data, size_t end, size_t protocol_at, size_t header_bytes)
{
	unsigned protocol = end > header_bytes ? load_be16(data + protocol_at) : 0;

	if (protocol == ETH_P_CAN || protocol == ETH_P_CANFD)
		swap_fields(data, end, header_bytes, 4, 1);
}

/* The layout is that of struct mon_bin_hdr, in Linux's usbmon. */
static void swap_usb(uint8_t *data, size_t end, bool mapped)
{
	enum { TRANSFER_TYPE = 9, DESCRIPTOR_COUNT = 60, DESCRIPTORS = 64, DESCRIPTOR_BYTES = 16 };
	bool isochronous = end > TRANSFER_TYPE && !data[TRANSFER_TYPE];

	swap_fields(data, end, 0, 8, 1);  /* URB */
	swap_fields(data, end, 12, 2, 1); /* bus */
	swap_fields(data, end, 16, 8, 1); /* seconds */
	swap_fields(data, end, 24, 4, isochronous ? 6 : 4);
	if (!mapped)
		return;
	swap_fields(data, end, 48, 4, 4);
	for (size_t i = 0, at = DESCRIPTORS;
	     isochronous && at < end && i < load32(data + DESCRIPTOR_COUNT);
	     i++, at += DESCRIPTOR_BYTES)
		swap_fields(data, end, at, 4, 3);
}

/* After the family, a version of zero and the group come attributes: a length, a type, a value. */
static void swap_nflog(uint8_t *data, size_t end, size_t wirelen)
{
	for (size_t at = 4, bytes = 4; bytes >= 4 && at + 4 <= end && at <= wirelen && !data[1];
	     at += bytes) {
		swap_fields(data, end, at, 2, 2);
		bytes = ROUND_UP((size_t)load16(data + at), 4);
	}
}

void batch_to_host_order(const struct batch *batch)
{
	for (unsigned i = 0; i < batch->count; i++) {
		uint8_t *data = (uint8_t *)batch->packets[i].data;
		/* Where a record holds more than was on the wire, each case follows libpcap. */
		size_t caplen = batch->packets[i].caplen;
		size_t end = MIN(caplen, batch->packets[i].wirelen);

		switch (batch->linktype) {
		case LINK_SLL:
			swap_can_id(data, end, 14, 16);
			break;
		case LINK_SLL2:
			swap_can_id(data, end, 0, 20);
			break;
		case LINK_PFLOG: /* users and processes; the first byte is the header's length */
			swap_fields(data, end ? MIN(end, *data) : 0, 44, 4, 4);
			break;
		case LINK_USB:
		case LINK_USB_MAPPED:
			swap_usb(data, caplen, batch->linktype == LINK_USB_MAPPED);
			break;
		case LINK_NFLOG:
			swap_nflog(data, caplen, batch->packets[i].wirelen);
			break;
		default:
			return;
		}
	}
}
