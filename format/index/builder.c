/*
 * The bit matrix of the open segment is in memory, and each packet sets bits in the column of the
 * open block. That allocates nothing and makes no system call. When the segment is full, its matrix
 * is transposed into rows and written out in pages, each with a checksum.
 *
 * A write error removes the index and is kept for index_builder_finish() to report, so that the
 * capture itself goes on.
 */
#include "format/index/builder.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/guard/guard.h"
#include "base/guard/mode.h"
#include "base/net/bpf_fields.h"
#include "base/net/layout.h"
#include "base/net/tunnel.h"
#include "format/content.h"
#include "format/index/keys.h"
#include "format/index/pieces.h"

/* A search must scan all that no written segment covers yet, so this bounds that scan. */
#define SEGMENT_BYTES_MAX (128 * MIB)

enum {
	/* A block costs 142 bytes of index. It ends at this size, or before so many of its rows
	 * are set that it would be a candidate for everything. */
	BLOCK_BYTES = 16000,
	BLOCK_ROWS_SET = 352,
	BLOCK_PACKETS_MIN =
		10, /* however many rows they set, which only nested tunnels do sooner */
	KEYED_TAGS_MAX = 2,
	PAGES_PER_WRITE = 64,
};

/* What is known of the capture so far. */
struct progress {
	uint64_t written_bytes;
	uint32_t checksum;
	struct entry_point next_entry; /* may lie past the head's end */
	struct segment_head head;
	bool block_is_open, follows_structure;
	uint64_t block_start, block_first_packet;
	unsigned rows_set;
	struct pieces pieces;
};

/* A bit for each protocol and UDP port that may lead to a tunnel, modulo 64. */
struct tunnel_hints {
	uint64_t protocols, ports;
};

struct index_builder {
	int fd, failure; /* -1 with no index open; errno */
	char path[PATH_MAX];
	struct progress at;
	uint32_t linktype;
	struct layout layout;
	struct tunnel_hints hints;

	size_t out_pages, out_fill, page_number;
	uint8_t out[PAGES_PER_WRITE][INDEX_PAGE_STORED];

	struct index_group groups[SEGMENT_GROUPS];
	struct index_block blocks[SEGMENT_BLOCKS];
	/* Group by group, so that the words being set stay in the nearest cache. */
	uint64_t words[SEGMENT_GROUPS][INDEX_ROWS];
};

/* The open block's bits. */
struct builder_column {
	uint64_t *words, bit;
	unsigned rows_set;
	const struct tunnel_hints *hints;
	bool may_be_tunnel; /* the packet just keyed, or a part of one */
};

static struct tunnel_hints tunnel_hints_of(const struct tunnel_set *set)
{
	struct tunnel_hints hints = { 0 };

	for (unsigned i = 0; i < set->port_count; i++)
		hints.ports |= UINT64_C(1) << set->ports[i].number % 64;
	for (unsigned i = 0; i <= UINT8_MAX; i++)
		if (tunnel_set_uses_protocol(set, (uint8_t)i) ||
		    ipv6_extensions[i] & EXTENSION_PARSED)
			hints.protocols |= UINT64_C(1) << i % 64;
	return hints;
}

struct index_builder *index_builder_new(struct error *err)
{
	struct index_builder *builder = calloc(1, sizeof(*builder));

	if (!builder) {
		fail(err, errno, NULL, "cannot allocate an index");
		return NULL;
	}
	builder->fd = -1;
	builder->hints = tunnel_hints_of(&tunnel_set_all);
	return builder;
}

static int remove_index(const char *path, struct error *err)
{
	return guard_remove(path, (struct guard_cause){ .kind = FILE_INDEX }, err);
}

void index_builder_discard(struct index_builder *builder)
{
	if (builder->fd < 0)
		return;
	remove_index(builder->path, NULL);
	close(builder->fd);
	builder->fd = -1;
}

void index_builder_free(struct index_builder *builder)
{
	if (builder)
		index_builder_discard(builder);
	free(builder);
}

static void put(struct index_builder *builder, const void *data, size_t bytes)
{
	errno = ENOSPC; /* for a short write */
	if (builder->fd >= 0 && write(builder->fd, data, bytes) != (ssize_t)bytes) {
		builder->failure = errno;
		index_builder_discard(builder);
	}
	builder->at.written_bytes += bytes;
}

static int report(struct index_builder *builder, struct error *err)
{
	int code = builder->failure;

	builder->failure = 0;
	return code ? fail(err, code, NULL, "cannot write %s", builder->path) : 0;
}

/* The guard's lock tells readers that the index is unfinished for a good reason. */
static int create(struct index_builder *builder, const char *capture, int capture_fd,
		  struct error *err)
{
	const char *path = builder->path;

	if (!index_path(builder->path, capture))
		return fail(err, errno, NULL, "cannot write %s", path);
	if (file_content_of(path) == CONTENT_CAPTURE)
		return fail(err, 0, "rename it", "%s is a capture, and not an index", path);
	if (!remove_index(path, err) || err->code == ENOENT)
		builder->fd = guard_open(path, FILE_INDEX, GUARD_NEW, 0600, err);
	if (builder->fd < 0)
		return err->code ? fail(err, err->code, NULL, "cannot write %s", path) : -1;
	guard_mode_copy(builder->fd, capture_fd);
	return 0;
}

int index_builder_start(struct index_builder *builder, const char *capture, int capture_fd,
			struct error *err)
{
	struct index_header header = { .version = INDEX_VERSION };
	int result;

	index_builder_discard(builder);
	builder->at = (struct progress){ 0 };
	builder->failure = 0;
	result = create(builder, capture, capture_fd, err);
	memcpy(header.magic, INDEX_MAGIC, sizeof(header.magic));
	put(builder, &header, sizeof(header));
	return result ? -1 : report(builder, err);
}

static void put_part(struct index_builder *builder, struct index_part *part)
{
	builder->at.checksum = part->checksum = part_checksum(builder->at.checksum, part);
	put(builder, part, sizeof(*part));
}

static void flush_pages(struct index_builder *builder)
{
	put(builder, builder->out, builder->out_pages * INDEX_PAGE_STORED);
	builder->out_pages = 0;
}

/* Appends to the segment's body, and puts a checksum after each page that this fills. */
static void put_body(struct index_builder *builder, const struct index_part *part, const void *data,
		     size_t bytes)
{
	for (size_t done = 0, step; done < bytes; done += step) {
		uint8_t *page = builder->out[builder->out_pages];

		step = MIN(bytes - done, INDEX_PAGE - builder->out_fill);
		memcpy(page + builder->out_fill, (const uint8_t *)data + done, step);
		builder->out_fill = (builder->out_fill + step) % INDEX_PAGE;
		if (builder->out_fill)
			continue;
		store32(page + INDEX_PAGE, page_checksum(part, builder->page_number++, page));
		if (++builder->out_pages == PAGES_PER_WRITE)
			flush_pages(builder);
	}
}

/* An entry point may be noted ahead of the records. It counts once they have reached it. */
static void adopt_entry(struct progress *at)
{
	if (at->next_entry.offset <= at->head.end)
		at->head.end_entry = at->next_entry;
}

static void put_segment(struct index_builder *builder)
{
	static const uint8_t zeros[INDEX_PAGE];
	struct segment_head *head = &builder->at.head;
	struct body_layout layout = body_layout_of(INDEX_VERSION, head->blocks);
	struct index_part part = { .kind = PART_SEGMENT };

	adopt_entry(&builder->at);
	part.segment = *head;
	put_part(builder, &part);
	builder->page_number = 0;
	for (unsigned row = 0; row < INDEX_ROWS; row++) {
		uint64_t words[SEGMENT_GROUPS];

		for (size_t group = 0; group < layout.groups; group++)
			words[group] = builder->words[group][row];
		put_body(builder, &part, words, layout.row_bytes);
	}
	put_body(builder, &part, builder->groups, layout.groups * sizeof(struct index_group));
	put_body(builder, &part, builder->blocks, head->blocks * sizeof(struct index_block));
	put_body(builder, &part, zeros, -builder->out_fill % INDEX_PAGE);
	flush_pages(builder);
	head->blocks = 0;
}

static void open_block(struct index_builder *builder)
{
	struct progress *at = &builder->at;
	struct segment_head *head = &at->head;

	if (head->blocks == SEGMENT_BLOCKS || head->end - head->start >= SEGMENT_BYTES_MAX)
		put_segment(builder);
	if (!head->blocks) {
		head->start = head->end;
		head->packets = head->link_kinds = 0;
		head->oldest_ns = TIME_NEVER;
		head->content_samples[0] = head->content_samples[1];
	}
	if (head->blocks % GROUP_BLOCKS == 0) {
		adopt_entry(at);
		builder->groups[head->blocks / GROUP_BLOCKS] =
			(struct index_group){ TIME_NEVER, 0, head->end_entry };
		memset(builder->words[head->blocks / GROUP_BLOCKS], 0, sizeof(builder->words[0]));
	}
	builder->blocks[head->blocks++] =
		(struct index_block){ head->newest_ns, (uint32_t)(head->end - head->start) };
	at->block_is_open = true;
	at->block_start = head->end;
	at->block_first_packet = head->packets;
	at->rows_set = 0;
	at->pieces.count = at->pieces.open = 0;
}

static ALWAYS_INLINE void set_row(struct builder_column *column, unsigned row)
{
	uint64_t word = column->words[row];

	column->rows_set += !(word & column->bit);
	column->words[row] = word | column->bit;
}

static ALWAYS_INLINE void set_key(struct builder_column *column, enum key_kind kind, uint64_t value)
{
	uint64_t hash = key_hash(kind, value);

	set_row(column, key_row(hash, 0));
	if (key_row_count(kind) > 1)
		set_row(column, key_row(hash, 1));
	if (key_row_count(kind) > 2)
		set_row(column, key_row(hash, 2));
}

static ALWAYS_INLINE void set_port(struct builder_column *column, const uint8_t *at)
{
	set_key(column, KEY_PORT_HIGH, *at);
	set_key(column, KEY_PORT, load_be16(at));
}

static ALWAYS_INLINE void set_ipv4_address(struct builder_column *column, const uint8_t *at)
{
	uint32_t address = load_be32(at);

	set_key(column, KEY_IPV4_8, address >> 24);
	set_key(column, KEY_IPV4_16, address >> 16);
	set_key(column, KEY_IPV4_24, address >> 8);
	set_key(column, KEY_IPV4, address);
}

static ALWAYS_INLINE void set_ipv6_address(struct builder_column *column, const uint8_t *at)
{
	uint64_t network = be64toh(load64(at));

	set_key(column, KEY_IPV6_32, network >> 32);
	set_key(column, KEY_IPV6_48, network >> 16);
	set_key(column, KEY_IPV6_64, network);
	set_key(column, KEY_IPV6, ipv6_key(at));
}

/*
 * Reads each field where a filter program does: the ports are the four bytes after the IP header,
 * whatever the protocol and in any fragment. Returns the row of the packet's family.
 */
static ALWAYS_INLINE unsigned set_ip(struct builder_column *column, bool ipv4, const uint8_t *ip,
				     uint32_t bytes)
{
	struct ip_fields fields;

	if (bytes < IPV4_BYTES + PORTS_BYTES)
		return ROW_UNKEYED;
	fields = ipv4 ? ipv4_fields(ip) : ipv6_fields(ip);
	if (fields.header_bytes < IPV4_BYTES || bytes < fields.header_bytes + PORTS_BYTES)
		return ROW_UNKEYED;
	column->may_be_tunnel =
		fields.protocol == IPPROTO_UDP
			? column->hints->ports >> ip[fields.header_bytes + 3] % 64 & 1
			: column->hints->protocols >> fields.protocol % 64 & 1;
	if (UNLIKELY(ipv4 ? fields.fragment & IPV4_FRAGMENT_BITS : ipv6_may_be_fragment(ip))) {
		set_row(column, ROW_FRAGMENT);
		column->may_be_tunnel = true;
	}
	set_key(column, KEY_PROTOCOL, fields.protocol);
	set_port(column, ip + fields.header_bytes);
	set_port(column, ip + fields.header_bytes + 2);
	if (ipv4) {
		set_ipv4_address(column, fields.addresses);
		set_ipv4_address(column, fields.addresses + 4);
		return ROW_IPV4;
	}
	set_ipv6_address(column, fields.addresses);
	set_ipv6_address(column, fields.addresses + 16);
	return ROW_IPV6;
}

static ALWAYS_INLINE unsigned set_packet(struct builder_column *column, const struct layout *layout,
					 const struct packet *packet)
{
	const uint8_t *data = packet->data;
	struct frame_cursor at;

	if (!layout->known || packet->caplen <= layout->header_bytes)
		return ROW_UNKEYED;
	at = frame_start(layout, data);
	if (!layout->has_type && !at.type)
		return ROW_UNKEYED;
	for (unsigned tags = 0; frame_at_tag(at); tags++) {
		if (tags == KEYED_TAGS_MAX || packet->caplen < at.offset + TAG_BYTES)
			return ROW_UNKEYED;
		set_key(column, KEY_VLAN, frame_pass_tag(&at, data));
	}
	if (at.type == ETH_P_IP || at.type == ETH_P_IPV6)
		return set_ip(column, at.type == ETH_P_IP, data + at.offset,
			      packet->caplen - at.offset);
	set_key(column, KEY_ETHERTYPE, at.type);
	return ROW_NOT_IP;
}

/* Whether the rest of a first fragment's datagram could show a tunnel that this part does not. */
static bool ends_too_soon(const struct tunnels *tunnels)
{
	return tunnels->end != TUNNEL_NONE || tunnels->headers.flaw ||
	       tunnels->headers.rest.captured < UDP_BYTES;
}

/* Sets the keys of each layer, since decap may strip only some. Returns whether they tell all. */
static bool set_layers(struct builder_column *column, const struct tunnels *tunnels)
{
	bool is_clear = tunnels->end != TUNNEL_TOO_DEEP;

	for (unsigned i = 0; i < tunnels->depth; i++) {
		const struct tunnel *tunnel = &tunnels->levels[i];
		struct packet inner = { .data = tunnel->inner.data,
					.caplen = tunnel->inner.captured };
		struct layout layout = layout_of(tunnel->linktype);
		unsigned row = set_packet(column, &layout, &inner);

		set_row(column, row == ROW_UNKEYED ? ROW_OPAQUE : row);
		set_row(column, ROW_TUNNEL);
		if (tunnel->has_id)
			set_key(column, KEY_TUNNEL_ID, tunnel->id);
		is_clear &= !i || !tunnel->is_partial;
	}
	/* Inner fragments get the verdict of a packet that may be in another block. */
	return is_clear && (!tunnels->depth || !tunnels->headers.is_fragment);
}

/* The column goes by value, so that it can stay in registers for all other packets. */
static __attribute__((noinline)) unsigned set_tunnel(struct builder_column column,
						     struct pieces *pieces,
						     const struct packet *packet, uint32_t linktype)
{
	struct tunnels tunnels;
	struct headers outer;
	bool is_clear;

	tunnels_walk(&tunnels, &tunnel_set_all, linktype, packet);
	is_clear = set_layers(&column, &tunnels) && (tunnels.depth || tunnels.headers.ip);
	if (tunnels.depth ? tunnels.levels[0].is_partial : tunnels.headers.is_fragment) {
		headers_parse(&outer, linktype, packet);
		is_clear &= pieces_add(pieces, &outer, tunnels.depth) &&
			    (outer.fragment_offset || !ends_too_soon(&tunnels));
	}
	if (!is_clear)
		set_row(&column, ROW_OPAQUE);
	return column.rows_set;
}

/* A full block stays open a little longer for the rest of a fragmented tunnel. */
static void end_block_if_due(struct progress *at, struct builder_column *column)
{
	uint64_t bytes = at->head.end - at->block_start;

	if (LIKELY(bytes < BLOCK_BYTES &&
		   (at->rows_set < BLOCK_ROWS_SET ||
		    at->head.packets - at->block_first_packet < BLOCK_PACKETS_MIN)))
		return;
	at->block_is_open = at->pieces.open && bytes / 2 < BLOCK_BYTES;
	if (at->pieces.open && !at->block_is_open)
		set_row(column, ROW_OPAQUE);
}

void index_builder_add(struct index_builder *builder, const struct packet *packet,
		       uint32_t linktype, uint64_t end)
{
	struct progress *at = &builder->at;
	struct segment_head *head = &at->head;
	struct index_group *group;
	struct builder_column column;
	unsigned block;

	if (UNLIKELY(builder->fd < 0))
		return;
	if (!at->block_is_open)
		open_block(builder);
	if (UNLIKELY(linktype != builder->linktype)) {
		builder->linktype = linktype;
		builder->layout = layout_of(linktype);
	}
	block = head->blocks - 1;
	column = (struct builder_column){ builder->words[block / GROUP_BLOCKS],
					  UINT64_C(1) << block % GROUP_BLOCKS, at->rows_set,
					  &builder->hints, false };
	set_row(&column, set_packet(&column, &builder->layout, packet));
	if (UNLIKELY(column.may_be_tunnel))
		column.rows_set = set_tunnel(column, &at->pieces, packet, linktype);
	if (UNLIKELY(at->follows_structure))
		set_row(&column, ROW_STRUCTURE);
	at->follows_structure = false;
	at->rows_set = column.rows_set;

	group = &builder->groups[block / GROUP_BLOCKS];
	group->oldest_ns = MIN(group->oldest_ns, packet->time_ns);
	group->newest_ns = MAX(group->newest_ns, packet->time_ns);
	head->oldest_ns = MIN(head->oldest_ns, packet->time_ns);
	head->newest_ns = MAX(head->newest_ns, packet->time_ns);
	head->link_kinds |= link_kind_bit(linktype);
	head->packets++;
	head->end = end;
	end_block_if_due(at, &column);
}

void index_builder_note_structure(struct index_builder *builder)
{
	builder->at.follows_structure = true;
}

void index_builder_note_entry(struct index_builder *builder, struct entry_point entry)
{
	adopt_entry(&builder->at);
	builder->at.next_entry = entry;
}

void index_builder_note_content_sample(struct index_builder *builder,
				       struct content_sample content_sample)
{
	builder->at.head.content_samples[1] = content_sample;
}

uint64_t index_builder_bytes_max(const struct index_builder *builder, uint64_t packets,
				 uint64_t bytes)
{
	uint64_t blocks = builder->at.head.blocks, parts = 2 + bytes / SEGMENT_BYTES_MAX;

	if (builder->fd < 0)
		return 0;
	if (packets) /* each segment that they end is rounded up */
		blocks += 16 + bytes / BLOCK_BYTES + packets / BLOCK_PACKETS_MIN;
	parts += blocks / SEGMENT_BLOCKS + !!packets;
	return builder->at.written_bytes + parts * sizeof(struct index_part) +
	       body_layout_of(INDEX_VERSION, blocks).pages * INDEX_PAGE_STORED;
}

int index_builder_finish(struct index_builder *builder, const struct stat *status, bool complete,
			 struct error *err)
{
	struct index_part part;

	memset(&part, 0, sizeof(part));
	part.kind = PART_SEAL;
	part.seal = (struct index_seal){ status->st_ino, (uint64_t)status->st_size,
					 modified_ns(status), complete };
	if (builder->at.head.blocks)
		put_segment(builder);
	put_part(builder, &part);
	if (builder->fd >= 0 && close(builder->fd)) {
		builder->failure = errno;
		remove_index(builder->path, NULL);
	}
	builder->fd = -1;
	return report(builder, err);
}
