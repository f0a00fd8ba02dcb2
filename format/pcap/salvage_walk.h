/*
 * What the plain and the zstd salvage share: a window on the file, the checks that tell an item
 * from garbage, and the tally of what was found. Each walk belongs to the one call that made it.
 */
#ifndef RCAP_FORMAT_PCAP_SALVAGE_WALK_H
#define RCAP_FORMAT_PCAP_SALVAGE_WALK_H

#include <stdatomic.h>
#include <sys/types.h>

#include "format/compress/compress.h"
#include "format/pcap/salvage_result.h"

#define ITEM_MAX FRAME_INPUT_MAX
#define WINDOW_SIGHT (ITEM_MAX + 2 * RECORD_MAX)
#define WINDOW_BYTES (4 * WINDOW_SIGHT)

/* A disk loses whole sectors, and the page cache whole pages. */
enum { SECTOR_BYTES = 512, PAGE_BYTES = 4096 };
enum { ITEM_INVALID = -1, ITEM_CUT_SHORT = 0 };

struct salvage_window {
	int fd;
	const atomic_bool *stop;
	int result;	     /* after a failure, the file seems to have ended */
	uint64_t file_bytes; /* nothing past this is read */
	uint64_t start;
	size_t bytes;
	uint8_t data[WINDOW_BYTES];
};

/* It may be copied, to try something and go back, as long as no hole is noted in between. */
struct walk {
	struct salvage_window *window;
	const struct salvage_visitor *visitor; /* or NULL */
	struct salvage found;
	bool has_begun;	      /* it is past the header, or where that should have been */
	bool has_fine_stamps; /* some can only be nanoseconds */
	unsigned interfaces;
	uint64_t latest_ns; /* the last packet's stamp, or at first the hint */
	size_t largest_bytes, hole_capacity;
};

static inline bool walk_is_pcapng(const struct walk *walk)
{
	return encoding_is_pcapng(walk->found.kind.encoding);
}

/* Gives WINDOW_SIGHT bytes or more, or all the rest. They last until the next call. */
const uint8_t *window_look(struct salvage_window *window, uint64_t offset, size_t *bytes);

/* The size of the item at the front, ITEM_CUT_SHORT or ITEM_INVALID. */
ssize_t walk_measure(const struct walk *walk, const uint8_t *at, size_t bytes);
enum item_kind walk_kind(const struct walk *walk, const uint8_t *item);
uint64_t walk_time_ns(const struct walk *walk, const uint8_t *packet);
void walk_take(struct walk *walk, const uint8_t *item, size_t bytes);
void walk_note_hole(struct walk *walk, uint64_t start, uint64_t end);

/* How many bytes equal `value`, from the front or from the end. */
size_t run_from_front(const uint8_t *at, size_t bytes, uint8_t value);
size_t run_from_end(const uint8_t *at, size_t bytes, uint8_t value);

/*
 * Something ends in `zeros` zero bytes at this file offset, and a hole may follow it. True if they
 * are its own, and not the start of the hole: there is none, or there is one and the hole fits the
 * sectors without it.
 */
bool zeros_are_chance(const uint8_t *after, size_t bytes, uint64_t offset, size_t zeros);

/* For walk_measure() and walk_take(), in a flow file. */
ssize_t walk_measure_line(const uint8_t *at, size_t bytes);
void walk_count_line(struct walk *walk, const uint8_t *line, size_t bytes);

/* Each goes through a whole file. */
void walk_plain_lines(struct walk *walk);
void walk_plain(struct walk *walk);
void walk_compressed(struct walk *walk);

#endif
