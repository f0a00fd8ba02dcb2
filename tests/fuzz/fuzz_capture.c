/*
 * The reader gives the packets that libpcap gives, and the same again from the file compressed.
 * What mending keeps of a file, the reader finds there.
 *
 * The input: which of these to check; the size of a compressed piece; the file.
 */
#include <pcap/pcap.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "base/bytes.h"
#include "base/clock.h"
#include "format/compress/decompress.h"
#include "format/pcap/pcap.h"
#include "format/pcap/pcapng.h"
#include "format/pcap/reader.h"
#include "tests/fuzz/support/mending.h"
#include "tests/fuzz/support/packing.h"

/* A small file can unpack to gigabytes. */
enum { PACKETS_MAX = 10000 };

struct reading {
	uint64_t packets;
	uint32_t checksum; /* of the packets, with all that describes them */
	enum read_result end;
};

static bool starts_with(struct bytes file, uint32_t magic)
{
	return file.count >= sizeof(magic) &&
	       (load32(file.data) == magic || load32(file.data) == __builtin_bswap32(magic));
}

/* NULL for what libpcap refuses, and for the old variants of Linux and DG/UX. */
static pcap_t *libpcap_open(struct bytes file)
{
	bool is_pcapng = starts_with(file, PCAPNG_SECTION);
	char message[PCAP_ERRBUF_SIZE];
	FILE *stream;
	pcap_t *pcap;

	if (!is_pcapng && !starts_with(file, PCAP_MAGIC_MICRO) &&
	    !starts_with(file, PCAP_MAGIC_NANO))
		return NULL;
	stream = fmemopen((void *)file.data, file.count, "r");
	require(stream);
	pcap = pcap_fopen_offline_with_tstamp_precision(stream, PCAP_TSTAMP_PRECISION_NANO,
							message);
	if (!pcap)
		fclose(stream);
	else if (is_pcapng || pcap_major_version(pcap) == PCAP_MAJOR)
		return pcap;
	else
		pcap_close(pcap);
	return NULL;
}

/* libpcap's arithmetic overflows at finer resolutions. */
static bool libpcap_can_time(const struct reader *reader)
{
	for (unsigned i = 0; i < reader->file_link_count; i++)
		if (reader->file_links[i].ticks_per_s > UINT32_MAX)
			return false;
	return true;
}

/* False once libpcap, which accepts less, has given up. */
static bool compare_with_libpcap(pcap_t *pcap, const struct reader *reader,
				 const struct packet *packet)
{
	struct pcap_pkthdr *header;
	const uint8_t *data;
	int result = pcap_next_ex(pcap, &header, &data);
	uint64_t seconds;

	if (result == PCAP_ERROR)
		return false;
	/* It cuts packets to the snapshot length, and converts only the headers within that. */
	require(result == 1 &&
		MIN(packet->caplen, (uint32_t)pcap_snapshot(pcap)) == header->caplen);
	require(!memcmp(packet->data, data, header->caplen) ||
		(reader->swapped && packet->caplen > header->caplen));
	/* There it works the length out afresh. */
	require(packet->wirelen == header->len || pcap_datalink(pcap) == DLT_USB_LINUX_MMAPPED);
	/* It takes pcap's seconds and fractions for signed. */
	seconds = pcap_major_version(pcap) == 2 ? (uint32_t)header->ts.tv_sec : header->ts.tv_sec;
	if (header->ts.tv_usec >= 0 && libpcap_can_time(reader))
		require(packet->time_ns == seconds * NS_PER_S + header->ts.tv_usec);
	return true;
}

static void note_packet(struct reading *reading, const struct reader *reader, uint32_t linktype,
			const struct packet *packet)
{
	const uint64_t facts[] = { packet->time_ns, packet->caplen, packet->wirelen,
				   packet->link,    linktype,	    packet->direction };

	/* The window is part of a larger buffer, so ASan would not see this. */
	require(packet->data >= reader->input.buffer &&
		packet->data + packet->caplen + 4 * packet->option_words <= reader->input.end);
	require(packet->link < reader->links->count);
	require(reader->links->links[packet->link].linktype == linktype);
	require(packet->caplen <= reader->links->links[packet->link].snaplen ||
		reader->has_overlong);
	reading->checksum = crc32(reading->checksum, (const uint8_t *)facts, sizeof(facts));
	reading->checksum = crc32(reading->checksum, packet->data, packet->caplen);
	reading->packets++;
}

/* Beside libpcap, if `pcap` is not NULL. */
static struct reading read_capture(const char *path, unsigned manner, pcap_t *pcap)
{
	static struct link_table links;
	struct reading reading = { .end = READ_MORE };
	struct error err = { 0 };
	struct reader reader = { .links = &links,
				 .annotations = calloc(1, sizeof(struct annotations)) };
	struct batch batch;

	links.count = 0;
	require(reader.annotations);
	reader.annotations->wants_blocks = true;
	if (reader_start(&reader, path, manner, &err))
		reading.end = READ_FAILED;
	while (reading.end == READ_MORE && reading.packets < PACKETS_MAX) {
		batch.count = 0;
		reading.end = reader_read(&reader, &batch, &err);
		require((reading.end == READ_MORE) == (batch.count > 0));
		for (unsigned i = 0; i < batch.count; i++) {
			note_packet(&reading, &reader, batch.linktype, &batch.packets[i]);
			if (pcap && !compare_with_libpcap(pcap, &reader, &batch.packets[i]))
				pcap = NULL;
		}
	}
	require(reading.end != READ_FAILED || is_explained(&err));
	if (pcap && reading.end == READ_ENDED)
		require(pcap_next(pcap, &(struct pcap_pkthdr){ 0 }) == NULL);
	reader_close(&reader);
	annotations_free(reader.annotations);
	return reading;
}

/* Mending looks for tears and holes, so the reader may still find other damage. */
static void check_mending(const char *path, enum packing packing, bool pcapng)
{
	struct salvage_hint hint = { .compressed = packing,
				     .encoding = encoding_for(pcapng, true) };
	struct mended mended = mend_scratch(path, hint);
	struct reading reading;

	if (!mended.sidecar.packets)
		return;
	reading = read_capture(path, INPUT_FRUGAL, NULL);
	require(reading.end != READ_ENDED ||
		reading.packets >= MIN(mended.sidecar.packets, PACKETS_MAX));
	require(mend_scratch(path, hint).sidecar.packets <= mended.sidecar.packets);
}

void fuzz_one(struct bytes input)
{
	unsigned mode = take_number(&input, 1);
	size_t piece_bytes = 1 + input.count / 32 + take_number(&input, 1);
	enum packing packing = mode % PACKINGS;
	struct reading plain, packed;
	char path[PATH_MAX];
	pcap_t *pcap;

	scratch_path(path, "capture");
	if (input.count < COMPRESSION_MAGIC_BYTES || compression_of(input.data))
		packing = PACKING_NONE;
	if (mode / PACKINGS % 4 == 1) {
		scratch_write_packed(path, input, packing, piece_bytes);
		check_mending(path, packing, piece_bytes & 1);
		return;
	}
	scratch_write(path, input);
	pcap = libpcap_open(input);
	plain = read_capture(path, INPUT_FAST, pcap);
	if (pcap)
		pcap_close(pcap);
	if (!packing)
		return;
	scratch_write_packed(path, input, packing, piece_bytes);
	packed = read_capture(path, INPUT_FRUGAL | INPUT_GROWING, NULL);
	require(packed.packets == plain.packets && packed.checksum == plain.checksum);
	require(packed.end == plain.end);
}
