#include "tests/tools/support/roce_capture.h"

#include <arpa/inet.h>
#include <err.h>
#include <string.h>

enum { SNAPLEN = 128, ETHERNET_MIN = 60, UDP_BYTES = 8, BTH_BYTES = 12, ICRC_BYTES = 4 };
enum { BLOCK_INTERFACE = 1, BLOCK_STATISTICS = 5, BLOCK_PACKET = 6, BLOCK_SECTION = 0x0a0d0d0a };
enum { EPB_DROPCOUNT = 4, ISB_OSDROP = 7, IF_SPEED = 8, IF_TSRESOL = 9 };

/* A block's body, in this machine's byte order. */
struct block {
	uint32_t words[16 + SNAPLEN / 4];
	unsigned count;
};

static void block_add(struct block *block, const void *data, unsigned bytes)
{
	memcpy(block->words + block->count, data, bytes);
	block->count += (bytes + 3) / 4;
}

static void block_add_option(struct block *block, uint16_t code, const void *value, uint16_t bytes)
{
	block_add(block, (uint16_t[]){ code, bytes }, 4);
	block_add(block, value, bytes);
}

static void block_write(FILE *file, uint32_t kind, struct block *block)
{
	uint32_t head[] = { kind, 12 + 4 * block->count };

	block->words[block->count] = head[1];
	fwrite(head, sizeof(head), 1, file);
	fwrite(block->words, 4, block->count + 1, file);
}

/* Packets and statistics both start with the interface and the time. */
static struct block block_stamped(const struct roce_capture *capture)
{
	uint64_t ticks = capture->last_ns / (capture->in_microseconds ? 1000 : 1);

	return (struct block){ { 0, ticks >> 32, (uint32_t)ticks }, 3 };
}

void roce_capture_begin(struct roce_capture *capture)
{
	struct block section = { { 0x1a2b3c4d }, 1 }, interface = { 0 };

	block_add(&section, (uint16_t[]){ 1, 0 }, 4);
	block_add(&section, &(int64_t){ -1 }, 8);
	block_write(capture->file, BLOCK_SECTION, &section);
	block_add(&interface, (uint16_t[]){ 1, 0 }, 4);
	block_add(&interface, &(uint32_t){ SNAPLEN }, 4);
	block_add_option(&interface, IF_SPEED, &capture->bits_per_s, 8);
	block_add_option(&interface, IF_TSRESOL, &(uint8_t){ capture->in_microseconds ? 6 : 9 }, 1);
	interface.count++;
	block_write(capture->file, BLOCK_INTERFACE, &interface);
}

static void write_frame(struct roce_capture *capture, uint64_t time_ns, const uint8_t *frame,
			uint32_t wirelen)
{
	uint32_t caplen = wirelen < SNAPLEN ? wirelen : SNAPLEN;
	uint64_t untold = capture->lost - capture->lost_stated;
	struct block block;

	capture->last_ns = time_ns;
	block = block_stamped(capture);
	block_add(&block, (uint32_t[]){ caplen, wirelen }, 8);
	block_add(&block, frame, caplen);
	if (untold && capture->statement == STATES_IN_DROPCOUNTS) {
		block_add_option(&block, EPB_DROPCOUNT, &untold, 8);
		block.count++;
		capture->lost_stated = capture->lost;
	}
	block_write(capture->file, BLOCK_PACKET, &block);
}

void roce_capture_end(struct roce_capture *capture)
{
	struct block block = block_stamped(capture);

	if (capture->statement == STATES_IN_STATISTICS) {
		block_add_option(&block, ISB_OSDROP, &capture->lost, 8);
		block.count++;
		block_write(capture->file, BLOCK_STATISTICS, &block);
		capture->lost_stated = capture->lost;
	}
	if (ferror(capture->file) || fclose(capture->file))
		err(2, "cannot write the capture");
}

/* In network order. */
static uint8_t *put(uint8_t *at, uint64_t value, unsigned bytes)
{
	while (bytes--)
		*at++ = value >> 8 * bytes;
	return at;
}

static uint8_t *put_mac(uint8_t *at, unsigned host, bool of_switch)
{
	return put(at, 0x020000000001 + ((uint64_t)of_switch << 32) + host, 6);
}

static uint8_t *put_address(uint8_t *at, bool is_ipv6, unsigned host)
{
	if (is_ipv6)
		return put(put(at, 0x20010db800000000, 8), 1 + host, 8);
	return put(at, 0x0a000001 + host, 4);
}

const char *roce_capture_address(const struct roce_capture *capture, unsigned host,
				 char text[HOST_ADDRESS_MAX])
{
	uint8_t address[16];

	put_address(address, capture->is_ipv6, host);
	return inet_ntop(capture->is_ipv6 ? AF_INET6 : AF_INET, address, text, HOST_ADDRESS_MAX);
}

/* From the ethertype on. */
static uint8_t *put_ip(uint8_t *at, bool is_ipv6, const struct roce_packet *packet,
		       unsigned udp_bytes)
{
	unsigned tos = packet->dscp << 2 | (packet->is_marked ? 3 : 2), sum = 0;
	uint8_t *header = put(at, is_ipv6 ? 0x86dd : 0x0800, 2);

	if (is_ipv6) {
		at = put(put(header, 6 << 28 | tos << 20, 4), udp_bytes, 2);
		at = put(at, IPPROTO_UDP << 8 | packet->ttl, 2);
	} else {
		at = put(put(put(header, 0x4500 | tos, 2), 20 + udp_bytes, 2), 0x4000, 4);
		at = put(at, packet->ttl << 8 | IPPROTO_UDP, 2) + 2;
	}
	at = put_address(put_address(at, is_ipv6, packet->from), is_ipv6, packet->to);
	if (!is_ipv6) {
		for (unsigned i = 0; i < 20; i += 2)
			sum += header[i] << 8 | header[i + 1];
		put(header + 10, 0xffff - sum % 0xffff, 2);
	}
	return at;
}

/* What follows the BTH. */
static uint8_t *put_extensions(uint8_t *at, const struct roce_packet *packet)
{
	unsigned opcode = packet->opcode;

	if (opcode == WRITE_FIRST || opcode == WRITE_ONLY || opcode == WRITE_ONLY_IMMEDIATE)
		at = put(put(put(at, 1ULL << 40, 8), 0x1234, 4), packet->message_bytes, 4);
	if (opcode == WRITE_LAST_IMMEDIATE || opcode == WRITE_ONLY_IMMEDIATE)
		at += 4;
	if (opcode == ACKNOWLEDGE)
		at = put(put(at, packet->syndrome, 1), packet->msn, 3);
	return opcode == CONGESTION_NOTICE ? at + 16 : at;
}

void roce_capture_packet(struct roce_capture *capture, uint64_t time_ns,
			 const struct roce_packet *packet)
{
	uint8_t frame[SNAPLEN] = { 0 }, extensions[20] = { 0 }, *at, *udp;
	unsigned extension_bytes = put_extensions(extensions, packet) - extensions;
	unsigned udp_bytes =
		UDP_BYTES + BTH_BYTES + extension_bytes + packet->payload_bytes + ICRC_BYTES;

	/* Each router puts its own address in. */
	if (packet->ttl == FIRST_TTL) {
		at = put_mac(put_mac(frame, packet->from, true), packet->from, false);
	} else {
		at = put_mac(put_mac(frame, packet->to, false), packet->to, true);
		frame[8] = packet->ttl;
	}
	if (capture->is_tagged)
		at = put(put(at, 0x8100, 2), packet->dscp / 8 << 13 | 100, 2);
	udp = put_ip(at, capture->is_ipv6, packet, udp_bytes);
	at = put(put(put(udp, packet->port, 2), 4791, 2), udp_bytes, 2) + 2;
	at = put(put(put(at, packet->opcode, 1), 0x40ffff, 3), packet->qp, 4);
	at = put(put(at, packet->wants_ack << 7, 1), packet->psn, 3);
	memcpy(at, extensions, extension_bytes);
	write_frame(capture, time_ns, frame, udp - frame + udp_bytes);
}

void roce_capture_pause(struct roce_capture *capture, uint64_t time_ns, unsigned host,
			bool from_switch, unsigned priority, unsigned quanta)
{
	uint8_t frame[SNAPLEN] = { 0 }, *at;

	at = put_mac(put(frame, 0x0180c2000001, 6), host, from_switch);
	at = put(put(at, 0x88080101, 4), 1 << priority, 2);
	put(at + 2 * (size_t)priority, quanta, 2);
	write_frame(capture, time_ns, frame, ETHERNET_MIN);
}
