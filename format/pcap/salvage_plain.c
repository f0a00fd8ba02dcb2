/*
 * Salvage of an uncompressed file. It has no checksums, so only the shape of its records can tell.
 *
 * The walk takes one item after another, and judge() looks at what follows each for signs that
 * damage began inside it. After damage, find_resumption() tries every offset until it finds a chain
 * of records that is too long, or too close in time, to be chance.
 */
#include <linux/if_ether.h>

#include "format/pcap/salvage_walk.h"

#define NEAR_NS (24 * 3600 * NS_PER_S)

enum {
	CHANCE_ZEROS = 1, /* how many zeros beside a hole may be the data's own */
	/* The same, if both edges of the hole are that close to the edges of pages. */
	PAGE_EDGE_ZEROS = PCAP_RECORD_HEAD - 1,
	USUAL_PACKET_MAX = 2048,
};

enum item_verdict { INTACT, TOUCHED, BEFORE_GARBAGE };

/* A whole item, and what follows it in the window. */
struct item_view {
	const uint8_t *at;
	uint64_t offset;
	size_t size, bytes;
};

/* How the last packet ended. Traffic that ends in zeros tends to do so again. */
struct ending {
	size_t size, zeros;
};

static bool is_near(uint64_t a_ns, uint64_t b_ns)
{
	return MAX(a_ns, b_ns) - MIN(a_ns, b_ns) < NEAR_NS;
}

/*
 * Whether zeros begin in it just where a page does, and end just where a page or the file does.
 * A packet's own zeros take no notice of the file's pages.
 */
static bool has_lost_page(const struct walk *walk, const struct item_view *item)
{
	size_t page = ROUND_UP(item->offset + PCAP_RECORD_HEAD, PAGE_BYTES) - item->offset;

	for (; page < item->size; page += PAGE_BYTES) {
		size_t lead = run_from_end(item->at + page - PCAP_RECORD_HEAD, PCAP_RECORD_HEAD, 0),
		       zeros;

		if (lead > PAGE_EDGE_ZEROS)
			continue;
		zeros = run_from_front(item->at + page, item->bytes - page, 0);
		if (item->offset + page + zeros == walk->window->file_bytes
			    ? lead <= CHANCE_ZEROS
			    : zeros >= PAGE_BYTES && zeros % PAGE_BYTES <= PAGE_EDGE_ZEROS)
			return true;
	}
	return false;
}

/*
 * The record ends in zeros, and a hole follows. Are they its own? Yes if the last packet ended
 * alike, if they can be chance, or if it is a minimal Ethernet frame, whose padding is zeros, and
 * no sector begins among them.
 */
static bool owns_its_zeros(const struct item_view *record, struct ending last)
{
	size_t zeros = run_from_end(record->at, record->size, 0);
	uint64_t end = record->offset + record->size;

	if (last.size == record->size && last.zeros == zeros)
		return true;
	return zeros_are_chance(record->at + record->size, record->bytes - record->size, end,
				zeros) ||
	       (record->size <= PCAP_RECORD_HEAD + ETH_ZLEN &&
		ROUND_UP(end - zeros, SECTOR_BYTES) >= end);
}

/* Nothing marks a pcap record's end, so damage to the next one's head may have begun in it. */
static enum item_verdict judge(const struct walk *walk, const struct item_view *item,
			       struct ending last)
{
	const uint8_t *next = item->at + item->size;
	size_t head = MIN(item->bytes - item->size, PCAP_RECORD_HEAD);
	bool is_fill;

	if (has_lost_page(walk, item))
		return TOUCHED;
	if (!walk->has_begun || walk_is_pcapng(walk) || !head)
		return INTACT;
	if (head < PCAP_RECORD_HEAD)
		return run_from_front(next, head, 0) < head || owns_its_zeros(item, last) ? INTACT
											  : TOUCHED;
	if (walk_measure(walk, next, item->bytes - item->size) != ITEM_INVALID ||
	    (load32(next) && is_near(load32(next) * NS_PER_S, load32(item->at) * NS_PER_S)))
		return INTACT;
	is_fill = run_from_end(next, head, next[head - 1]) > head - sizeof(uint32_t);
	if (!is_fill)
		return BEFORE_GARBAGE;
	if (next[0] != next[head - 1] || next[-1] != next[0])
		return INTACT;
	return !next[0] && owns_its_zeros(item, last) ? INTACT : TOUCHED;
}

/* The items that follow each other from some offset on, until they are too long for one packet. */
struct chain {
	size_t bytes, packets;
	uint64_t first_ns, second_ns;
};

static struct chain follow_chain(const struct walk *walk, const uint8_t *at, size_t bytes)
{
	struct chain chain = { 0 };
	ssize_t size;

	while (chain.bytes <= RECORD_MAX &&
	       (size = walk_measure(walk, at + chain.bytes, bytes - chain.bytes)) > 0) {
		if (walk_kind(walk, at + chain.bytes) == ITEM_PACKET) {
			uint64_t time_ns = walk_time_ns(walk, at + chain.bytes);

			chain.first_ns = chain.packets ? chain.first_ns : time_ns;
			chain.second_ns = ++chain.packets == 2 ? time_ns : chain.second_ns;
		}
		chain.bytes += (size_t)size;
	}
	return chain;
}

/* Whether the chain ends with the file, or where zeros begin. */
static bool ends_for_a_reason(const struct walk *walk, const uint8_t *at, size_t bytes)
{
	uint32_t size;

	if (walk_measure(walk, at, bytes) == ITEM_CUT_SHORT ||
	    run_from_end(at, MIN(bytes, PCAP_RECORD_HEAD), 0) >= sizeof(uint32_t))
		return true;
	/* In pcapng, zeros that begin inside a block leave its head standing. */
	size = load32(at + 4);
	return walk_is_pcapng(walk) && size >= 4 && size <= bytes && !load32(at + size - 4);
}

/*
 * Whether the file's records go on here: the chain must be too long, or too close in time, to be
 * chance. `early` says that its first stamp is older than the last packet taken.
 */
static bool resumes_at(const struct walk *walk, const uint8_t *at, size_t bytes, bool early)
{
	struct chain chain = follow_chain(walk, at, bytes);
	bool has_company = chain.packets > 1 && is_near(chain.first_ns, chain.second_ns);
	bool is_timely = is_near(chain.first_ns, walk->latest_ns);

	/* Four bytes into each pcap record, the two lengths pass for a fraction and a length. */
	if (load32(at + 4) == load32(at + 8) && !is_timely)
		return false;
	/* A hole that ended inside a pcap stamp took its low bytes. */
	if (!at[0] && has_company && (!walk->found.packets || early) &&
	    load32(at) < chain.second_ns / NS_PER_S)
		return false;
	/* Garbage that ended there may have put it ahead of the next. */
	if (has_company && !walk_is_pcapng(walk) && chain.first_ns > chain.second_ns + NS_PER_S)
		return false;
	if (has_company && (chain.bytes > MAX(walk->largest_bytes, USUAL_PACKET_MAX) ||
			    (chain.bytes == bytes && !walk->found.packets)))
		return true;
	return !early && (has_company || is_timely) &&
	       ends_for_a_reason(walk, at + chain.bytes, bytes - chain.bytes);
}

/*
 * Where the file's own packets go on, from the offset on; or its end. A packet may carry part of a
 * capture, but that is older than the packets around it. Packets after a step of the clock are
 * older too, so older ones count if no newer follow within the length of any packet.
 */
static uint64_t find_resumption(const struct walk *walk, uint64_t offset, bool clock_may_step)
{
	uint64_t file_bytes = walk->window->file_bytes, older = file_bytes;
	struct walk begun = *walk;

	begun.has_begun = true;
	for (; offset <= older + RECORD_MAX; offset++) {
		size_t bytes;
		const uint8_t *at = window_look(walk->window, offset, &bytes);
		bool early;

		if (!bytes)
			break;
		if (walk_measure(&begun, at, bytes) <= 0 || walk_kind(&begun, at) != ITEM_PACKET)
			continue;
		early = walk_time_ns(walk, at) < walk->latest_ns;
		if ((early && (!clock_may_step || older < file_bytes)) ||
		    !resumes_at(&begun, at, bytes, early))
			continue;
		if (!early)
			return offset;
		older = offset;
	}
	return older;
}

static void take(struct walk *walk, const struct item_view *item, struct ending *last)
{
	walk_take(walk, item->at, item->size);
	*last = (struct ending){ item->size, run_from_end(item->at, item->size, 0) };
	if (!walk->found.hole_count)
		walk->found.whole_bytes = item->offset + item->size;
}

/* Deals with the item, or the hole, at this offset, and returns its end. */
static uint64_t step(struct walk *walk, uint64_t offset, struct ending *last)
{
	struct item_view item = { .offset = offset };
	enum item_verdict verdict = TOUCHED;
	uint64_t next;
	ssize_t size;

	item.at = window_look(walk->window, offset, &item.bytes);
	size = walk_measure(walk, item.at, item.bytes);
	item.size = (size_t)MAX(size, 1);
	if (size > 0 && (verdict = judge(walk, &item, *last)) == INTACT) {
		take(walk, &item, last);
		return offset + item.size;
	}
	next = find_resumption(walk, offset + item.size, size != ITEM_CUT_SHORT);
	if (next == walk->window->file_bytes && size == ITEM_CUT_SHORT)
		return next; /* a torn record */
	/* Garbage at the end most likely begins where the file once ended, after a whole record. */
	if (next == walk->window->file_bytes && verdict == BEFORE_GARBAGE) {
		item.at = window_look(walk->window, offset, &item.bytes);
		if (item.bytes)
			take(walk, &item, last);
		offset += item.size;
	}
	walk_note_hole(walk, offset, next);
	return next;
}

void walk_plain(struct walk *walk)
{
	struct ending last = { 0 };

	for (uint64_t offset = 0; offset < walk->window->file_bytes && !walk->window->result;)
		offset = step(walk, offset, &last);
}
