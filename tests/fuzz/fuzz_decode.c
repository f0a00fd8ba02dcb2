/*
 * Any frame gets a short printable summary, and RoCE is what libpcap takes for it. The RDMA
 * analysis counts each frame once, and its report is JSON that a parser accepts. A frame's headers
 * end inside it, and its flow is the same by the quick way as by the general one.
 *
 * Pieces: the link type and the analysis's settings; then frames, each after its gap in time and
 * the number of bytes that were not captured. The settings also say before which frame the capture
 * states a loss, and before which a report is made on the way, as for --watch. With several capture
 * points, a frame's first byte chooses its point.
 */
#include <arpa/inet.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/net/flow_key.h"
#include "cli/commands.h"
#include "cli/rdma/counters.h"
#include "cli/rdma/report.h"
#include "decode/payload.h"
#include "decode/rdma/points/points.h"
#include "decode/summary/summary.h"
#include "decode/summary/text.h"
#include "tests/fuzz/support/judge.h"

/*
 * The linker sends these calls here. ASan would spend most of each run marking the analysis's huge
 * blocks, of which a run touches little. A page that faults follows each, and UBSan bounds the
 * arrays inside.
 */
__typeof__(calloc) __real_calloc, __wrap_calloc;
__typeof__(free) __real_free, __wrap_free;
__typeof__(memory_populate) __wrap_memory_populate;

static struct huge_block {
	uint8_t *memory, *mapping;
	size_t mapped_bytes;
} huge_blocks[32];

static struct huge_block *find_huge_block(const void *memory)
{
	for (size_t i = 0; i < ARRAY_SIZE(huge_blocks); i++)
		if (huge_blocks[i].memory == memory)
			return &huge_blocks[i];
	return NULL;
}

void *__wrap_calloc(size_t count, size_t each_bytes)
{
	size_t page = (size_t)getpagesize(), bytes = ROUND_UP(count * each_bytes, 16);
	struct huge_block *block = find_huge_block(NULL);
	uint8_t *end;

	if (bytes < 256 * KIB || !block)
		return __real_calloc(count, each_bytes);
	block->mapped_bytes = ROUND_UP(bytes, page) + page;
	block->mapping = mmap(NULL, block->mapped_bytes, PROT_READ | PROT_WRITE,
			      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	require(block->mapping != MAP_FAILED);
	end = block->mapping + block->mapped_bytes - page;
	require(!mprotect(end, page, PROT_NONE));
	madvise(block->mapping, block->mapped_bytes, MADV_NOHUGEPAGE);
	return block->memory = end - bytes;
}

void __wrap_free(void *memory)
{
	struct huge_block *block = memory ? find_huge_block(memory) : NULL;

	if (!block) {
		__real_free(memory);
		return;
	}
	require(!munmap(block->mapping, block->mapped_bytes));
	block->memory = NULL;
}

void __wrap_memory_populate(void *memory, size_t bytes)
{
	(void)memory;
	(void)bytes;
}

/* All of cli/ is linked but main.c, which lists the commands. */
const char *command_name(unsigned index)
{
	(void)index;
	return NULL;
}

static void check_address(const struct headers *headers)
{
	bool is_ipv4 = headers->ip_version == 4;
	char text[INET6_ADDRSTRLEN];
	uint8_t again[16];

	*(is_ipv4 ? text_ipv4 : text_ipv6)(text, headers->source) = '\0';
	require(inet_pton(is_ipv4 ? AF_INET : AF_INET6, text, again) == 1);
	require(!memcmp(again, headers->source, is_ipv4 ? 4 : 16));
}

/* For whole, sound, untagged IPv4, since libpcap looks no further into a frame than it must. */
static void compare_with_libpcap(const struct headers *headers, const struct packet *packet)
{
	static struct bpf_program judge;
	struct roce roce;

	if (headers->flaw || headers->tag_count || headers->ip_version != 4 ||
	    headers->more_fragments || headers->rest.captured < 8)
		return;
	if (!judge.bf_insns)
		require(judge_compile(&judge, "udp dst port 4791", LINK_ETHERNET, true));
	require(roce_parse(&roce, headers) ==
		(bpf_filter(judge.bf_insns, packet->data, packet->wirelen, packet->caplen) ==
		 VERDICT_ACCEPTED));
}

static void check_summary(uint32_t linktype, const struct packet *packet)
{
	char line[SUMMARY_MAX], *end;
	struct headers headers;

	headers_parse(&headers, linktype, packet);
	require(headers.rest.captured <= headers.rest.length);
	require(!headers.rest.captured ||
		(headers.rest.data >= packet->data &&
		 headers.rest.data + headers.rest.captured <= packet->data + packet->caplen));
	for (unsigned level = 0; level <= 2; level++) {
		struct summary_style style = { .verbosity = level, .link_header = level };

		end = summary_write(line, &style, linktype, packet, &headers);
		require(end > line);
		for (const char *at = line; at < end; at++)
			require((*at >= ' ' && *at <= '~') ||
				(level && (*at == '\n' || *at == '\t')));
	}
	if (headers.ip_version)
		check_address(&headers);
	if (linktype == LINK_ETHERNET)
		compare_with_libpcap(&headers, packet);
}

/* Bare IP never takes the quick way. */
static void check_flow(uint32_t linktype, const struct packet *packet)
{
	static struct batch_flows *flows;
	struct batch batch = { .packets = { *packet, *packet }, .count = 2, .linktype = linktype };
	struct headers headers;
	bool is_known;

	require(flows || (flows = batch_flows_new()));
	flows->parsed = 0;
	is_known = batch_flows_read(flows, &batch, 1);
	headers_parse(&headers, linktype, packet);
	if (!is_known || !headers.macs || headers.tag_count || flows->packets[0].datagram)
		return;
	batch.linktype = LINK_RAW;
	batch.packets[1].data += ETH_HLEN;
	batch.packets[1].caplen -= ETH_HLEN;
	batch.packets[1].wirelen = MAX(packet->wirelen, packet->caplen) - ETH_HLEN;
	require(batch_flows_read(flows, &batch, 2) &&
		flows->packets[0].hash == flows->packets[1].hash &&
		flows->packets[0].tcp_flags == flows->packets[1].tcp_flags);
}

struct analysis {
	struct rdma *rdma;
	struct points *points; /* NULL for one point */
	unsigned point_count;
};

/* In memory of just its size, so that ASan sees a read past its end. */
static void add_frame(const struct analysis *analysis, uint32_t linktype, struct bytes piece,
		      uint64_t *now_ns)
{
	unsigned gap = take_number(&piece, 1), uncaptured = take_number(&piece, 2);
	uint8_t *data = malloc(piece.count ?: 1);
	struct packet packet = { .data = data, .caplen = piece.count };
	struct error err;

	require(data);
	memcpy(data, piece.data, piece.count);
	/* A file can hold any stamps, and a length on the wire that is less than was captured. */
	packet.time_ns = *now_ns += (uint64_t)(gap / 64) << gap % 64;
	packet.wirelen = uncaptured == UINT16_MAX ? piece.count / 2 : piece.count + uncaptured;
	check_summary(linktype, &packet);
	check_flow(linktype, &packet);
	require(payload_offset(linktype, &packet) <= packet.caplen);
	if (analysis->points)
		require(!points_add(analysis->points,
				    piece.count ? *data % analysis->point_count : 0, linktype,
				    &packet, &err));
	else
		rdma_add(analysis->rdma, linktype, &packet);
	free(data);
}

static void check_sums(const struct rdma *rdma, uint64_t packets, uint32_t connections_max)
{
	const struct rdma_totals *totals = rdma_totals(rdma);
	const struct rdma_timeline *timeline = rdma_timeline(rdma);
	struct rdma_connection connection;
	uint64_t listed = 0, bytes = 0;

	require(totals->connections <= connections_max);
	require(totals->packets == totals->roce + totals->iwarp + totals->pfc_frames +
					   totals->pause_frames + totals->truncated +
					   totals->malformed + totals->other);
	for (size_t rank = 0; rank < totals->connections; rank++) {
		rdma_connection(rdma, rank, &connection);
		listed += connection.counts.packets;
		require(connection.first_ns <= connection.last_ns);
		require(connection.counts.gaps <= packets);
		require(connection.counts.retransmits <= packets);
		require(connection.counts.reordered <= packets);
		require(connection.counts.capture_gaps <= 4 * packets);
	}
	require(listed + totals->left_out == totals->roce + totals->iwarp);
	for (unsigned i = 0; i < timeline->count; i++)
		bytes += timeline->intervals[i][SERIES_BYTES];
	require(bytes == totals->counts.bytes);
}

static void write_page(FILE *out, const struct rdma_report *report)
{
	struct error err;

	require(!rdma_write_html(out, report, &err));
}

static void compare_points(const struct analysis *analysis, uint64_t packets)
{
	struct error err;
	struct point_comparison *comparison = points_finish(analysis->points, analysis->rdma, &err);

	require(comparison);
	for (unsigned i = 0; i < comparison->segment_count; i++) {
		const struct path_segment *segment = &comparison->segments[i];

		require(segment->from < analysis->point_count &&
			segment->to < analysis->point_count);
		require(segment->lost + segment->unconfirmed <= packets);
	}
}

/* Most inputs get no report, which takes longer than all the rest. */
static void check_report(const struct rdma *rdma, unsigned form)
{
	static void (*const writers[])(FILE *, const struct rdma_report *) = { rdma_write_json,
									       rdma_write_table,
									       write_page };
	static const struct options options = { .capture.filter = "" };
	static const struct rdma_readings readings;
	struct rdma_diagnosis *diagnosis;
	json_t *root = NULL;
	struct error err;
	size_t bytes;
	char *text;
	FILE *out;

	if (form >= ARRAY_SIZE(writers))
		return;
	out = open_memstream(&text, &bytes);
	diagnosis = rdma_diagnose(rdma, &err);
	require(out && diagnosis);
	writers[form](out, &(struct rdma_report){ .rdma = rdma,
						  .diagnosis = diagnosis,
						  .options = &options,
						  .readings = &readings });
	rdma_diagnosis_free(diagnosis);
	require(!fclose(out) && strlen(text) == bytes && !strstr(text, "nan "));
	if (writers[form] == rdma_write_json) {
		root = json_loads(text, JSON_REJECT_DUPLICATES | JSON_DECODE_INT_AS_REAL, NULL);
		require(root && json_array_size(json_object_get(root, "connections")) ==
					rdma_totals(rdma)->connections);
	}
	json_decref(root);
	free(text);
}

void fuzz_one(struct bytes input)
{
	enum { ERF = 197, INFINIBAND = 247 };
	static const uint32_t linktypes[] = { LINK_ETHERNET, LINK_RAW,	 LINK_SLL,  LINK_SLL2,
					      LINK_NULL,     LINK_LOOP,	 LINK_IPV4, LINK_IPV6,
					      LINK_IPOIB,    UINT16_MAX, ERF,	    INFINIBAND };
	static const uint64_t families[] = { 1, 2, 3, 3 };
	struct bytes settings = take_piece(&input);
	uint32_t linktype = TAKE_PICK(&settings, linktypes);
	uint32_t connections_max = 1 + take_number(&settings, 1) % 64;
	unsigned form = take_number(&settings, 1) % 16;
	bool lossy = take_number(&settings, 1) % 2;
	unsigned lost = take_number(&settings, 1), lost_at = take_number(&settings, 1);
	unsigned watched_at = take_number(&settings, 1);
	unsigned point_count = take_number(&settings, 1);
	uint64_t packets = 0, now_ns = 0, counted;
	struct error err;
	struct rdma *rdma = rdma_new(connections_max, 0, &err);
	struct analysis analysis = { rdma, NULL, point_count };

	require(rdma);
	if (point_count >= 2 && point_count <= ARRAY_SIZE(families))
		require((analysis.points = points_new(point_count, families, 0, &err)));
	rdma_set_link_speed(rdma, take_number(&settings, 1) * 1000000000ULL);
	for (; input.count; packets++) {
		if (lost && packets == lost_at)
			rdma_note_loss(rdma, lost, now_ns,
				       lost_at ? now_ns + NS_PER_MS : UINT64_MAX);
		if (watched_at && packets == watched_at)
			rdma_finish(rdma, now_ns, lossy);
		add_frame(&analysis, linktype, take_piece(&input), &now_ns);
	}
	if (analysis.points)
		compare_points(&analysis, packets);
	rdma_finish(rdma, 0, lossy);
	counted = rdma_totals(rdma)->packets + rdma_totals(rdma)->duplicates;
	require(analysis.points ? counted <= packets : counted == packets);
	check_sums(rdma, packets, connections_max);
	check_report(rdma, form);
	points_free(analysis.points);
	rdma_free(rdma);
}
