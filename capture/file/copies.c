/*
 * The queue is a ring of entries, each followed by its packet's bytes. Entries with the same stamp
 * are "ties", and only ties can be copies. A hash table by stamp links each new entry to its ties.
 *
 * When the oldest entry leaves, all its ties are picked with it. They are sorted by content, so
 * that copies become neighbours. The copies are dropped, and the rest are sorted back into their
 * order.
 */
#include "capture/file/copies.h"

#include <stdlib.h>
#include <string.h>

#include "base/macros.h"

/* An entry runs on past the queue's end rather than wrap. This is more than the largest. */
#define OVERRUN_BYTES MIB

enum { BUCKET_BITS = 18 };

/* Positions count the bytes that have ever been queued. 0 is no position. */
struct copies_entry {
	struct packet packet;	       /* its data and options follow the entry */
	uint64_t position;	       /* once it is picked, where it belongs in the order */
	uint64_t bucket_earlier;       /* the position of the entry before it in its bucket */
	struct copies_entry *next_tie; /* with the same stamp */
	uint32_t bytes;
	uint32_t output;
	uint32_t last_copy_output;
	uint32_t position_ties; /* the ties of the output that gave the position */
	bool picked, is_copy;
};

struct copies {
	const struct link_table *links;
	uint8_t *queue;
	size_t queue_bytes;
	uint64_t held, head, tail; /* from `held` to `head`, ties may still wait to be taken */
	uint64_t newest_ns;
	uint64_t passed_ns; /* later than every stamp that has been picked */
	bool may_have_missed, keeps_recordings_apart;
	uint32_t *ties_by_output;
	struct copies_entry **ties;
	size_t tie_count, next_tie;
	uint64_t buckets[1 << BUCKET_BITS]; /* by stamp: the position of the latest entry */
};

struct copies *copies_new(size_t queue_bytes, unsigned outputs, const struct link_table *links)
{
	struct copies *copies = calloc(1, sizeof(*copies));

	if (!copies)
		return NULL;
	copies->links = links;
	copies->queue_bytes = queue_bytes;
	copies->held = copies->head = copies->tail = queue_bytes;
	copies->queue = malloc(queue_bytes + OVERRUN_BYTES);
	copies->ties =
		calloc(queue_bytes / sizeof(struct copies_entry), sizeof(struct copies_entry *));
	copies->ties_by_output = calloc(outputs + 1, sizeof(*copies->ties_by_output));
	if (copies->queue && copies->ties && copies->ties_by_output)
		return copies;
	copies_free(copies);
	return NULL;
}

void copies_free(struct copies *copies)
{
	if (!copies)
		return;
	free(copies->queue);
	free(copies->ties);
	free(copies->ties_by_output);
	free(copies);
}

void copies_keep_recordings_apart(struct copies *copies)
{
	copies->keeps_recordings_apart = true;
}

static struct copies_entry *entry_at(const struct copies *copies, uint64_t position)
{
	return (struct copies_entry *)(copies->queue + (position & (copies->queue_bytes - 1)));
}

static const struct link *link_of(const struct copies *copies, const struct copies_entry *entry)
{
	return &copies->links->links[entry->packet.link];
}

/* Links the entry to the last with its stamp. A stamp later than all before it needs no search. */
static void join_ties(struct copies *copies, struct copies_entry *entry)
{
	uint64_t time_ns = entry->packet.time_ns;
	uint64_t *bucket =
		&copies->buckets[time_ns * UINT64_C(0x9e3779b97f4a7c15) >> (64 - BUCKET_BITS)];

	entry->bucket_earlier = *bucket;
	*bucket = entry->position;
	copies->may_have_missed |= time_ns < copies->passed_ns;
	if (time_ns > copies->newest_ns) {
		copies->newest_ns = time_ns;
		return;
	}
	for (uint64_t position = entry->bucket_earlier; position >= copies->head;) {
		struct copies_entry *earlier = entry_at(copies, position);

		if (earlier->packet.time_ns == time_ns &&
		    (!copies->keeps_recordings_apart ||
		     link_of(copies, earlier)->recording == link_of(copies, entry)->recording)) {
			earlier->next_tie = entry;
			return;
		}
		position = earlier->bucket_earlier;
	}
}

bool copies_add(struct copies *copies, const struct packet *packet, unsigned output)
{
	size_t data_bytes = ROUND_UP(packet->caplen, 4) + 4 * (size_t)packet->option_words;
	size_t bytes = ROUND_UP(sizeof(struct copies_entry) + data_bytes, sizeof(uint64_t));
	struct copies_entry *entry = entry_at(copies, copies->tail);

	if (copies->next_tie == copies->tie_count)
		copies->held = copies->head;
	if (copies->tail + bytes > copies->held + copies->queue_bytes)
		return false;
	*entry = (struct copies_entry){ .packet = *packet,
					.position = copies->tail,
					.bytes = (uint32_t)bytes,
					.output = output };
	entry->packet.data = memcpy(entry + 1, packet->data, data_bytes);
	copies->tail += bytes;
	if (output != NO_OUTPUT)
		join_ties(copies, entry);
	return true;
}

/* 0 if the one's bytes begin with the other's. */
static int compare_contents(const struct copies *copies, const struct copies_entry *a,
			    const struct copies_entry *b)
{
	return COMPARE(a->packet.wirelen, b->packet.wirelen)
		       ?: COMPARE(link_of(copies, a)->linktype, link_of(copies, b)->linktype)
		       ?: COMPARE(link_of(copies, a)->swapped, link_of(copies, b)->swapped)
		       ?: memcmp(a->packet.data, b->packet.data,
				 MIN(a->packet.caplen, b->packet.caplen));
}

static int compare_origins(const struct copies_entry *a, const struct copies_entry *b)
{
	return COMPARE(b->packet.caplen, a->packet.caplen) ?: COMPARE(a->output, b->output)
		       ?: COMPARE(a->packet.link, b->packet.link)
		       ?: COMPARE(a->packet.direction, b->packet.direction);
}

/* In this order, a packet comes straight after all those that it could be a copy of. */
static int by_content(const void *left, const void *right, void *copies)
{
	const struct copies_entry *a = *(struct copies_entry *const *)left,
				  *b = *(struct copies_entry *const *)right;
	int order = compare_contents(copies, a, b) ?: compare_origins(a, b);

	return order ?: COMPARE(a->position, b->position);
}

static int by_position(const void *left, const void *right)
{
	return COMPARE((*(struct copies_entry *const *)left)->position,
		       (*(struct copies_entry *const *)right)->position);
}

/* For two of the same content. A packet absorbs at most one copy from each other output. */
static bool can_absorb(const struct copies *copies, const struct copies_entry *kept,
		       const struct copies_entry *copy)
{
	const char *name = link_of(copies, kept)->name, *other = link_of(copies, copy)->name;

	return !kept->is_copy && kept->output != copy->output &&
	       kept->last_copy_output != copy->output &&
	       (!*name || !*other || !strcmp(name, other)) &&
	       (!kept->packet.direction || !copy->packet.direction ||
		kept->packet.direction == copy->packet.direction);
}

/*
 * Drops the copy. The kept packet takes its interface and direction if it has none, and its
 * position if the copy's output holds more of the ties, since that output knows their order best.
 */
static void absorb(const struct copies *copies, struct copies_entry *kept,
		   struct copies_entry *copy)
{
	copy->is_copy = true;
	kept->last_copy_output = copy->output;
	if (copy->position_ties > kept->position_ties) {
		kept->position = copy->position;
		kept->position_ties = copy->position_ties;
	}
	if (!*link_of(copies, kept)->name && *link_of(copies, copy)->name)
		kept->packet.link = copy->packet.link;
	if (!kept->packet.direction)
		kept->packet.direction = copy->packet.direction;
}

/* Equal packets of one output share one walk back, so that many ties cost no more than sorting. */
static void mark_copies(struct copies *copies)
{
	struct copies_entry **ties = copies->ties, before = { 0 };
	size_t candidates = 0;

	for (size_t i = 0; i < copies->tie_count; i++) {
		struct copies_entry *entry = ties[i];

		if (!i || compare_origins(&before, entry) ||
		    compare_contents(copies, &before, entry))
			candidates = i;
		before = *entry;
		while (candidates && !entry->is_copy &&
		       !compare_contents(copies, ties[candidates - 1], entry))
			if (can_absorb(copies, ties[--candidates], entry))
				absorb(copies, ties[candidates], entry);
	}
}

static void drop_copies(struct copies *copies)
{
	struct copies_entry **ties = copies->ties;
	size_t count = copies->tie_count;

	for (size_t i = 0; i < count; i++)
		copies->ties_by_output[ties[i]->output]++;
	for (size_t i = 0; i < count; i++)
		ties[i]->position_ties = copies->ties_by_output[ties[i]->output];
	for (size_t i = 0; i < count; i++)
		copies->ties_by_output[ties[i]->output] = 0;
	if (ties[0]->position_ties == count) /* all are from one output */
		return;
	qsort_r(ties, count, sizeof(struct copies_entry *), by_content, copies);
	mark_copies(copies);
	copies->tie_count = 0;
	for (size_t i = 0; i < count; i++)
		if (!ties[i]->is_copy)
			ties[copies->tie_count++] = ties[i];
	qsort(ties, copies->tie_count, sizeof(struct copies_entry *), by_position);
}

/* Picks the oldest entry, and all with its stamp. False if there is none. */
static bool pick_ties(struct copies *copies)
{
	struct copies_entry *entry;

	do {
		if (copies->head == copies->tail)
			return false;
		copies->held = copies->head;
		entry = entry_at(copies, copies->head);
		copies->head += entry->bytes;
	} while (entry->picked);
	if (entry->output != NO_OUTPUT)
		copies->passed_ns = MAX(copies->passed_ns, entry->packet.time_ns + 1);
	for (copies->tie_count = copies->next_tie = 0; entry; entry = entry->next_tie) {
		entry->picked = true;
		copies->ties[copies->tie_count++] = entry;
	}
	if (copies->tie_count > 1)
		drop_copies(copies);
	return true;
}

void copies_take(struct copies *copies, struct batch *batch)
{
	bool swapped = false;

	batch->count = 0;
	while (batch->count < BATCH_MAX &&
	       (copies->next_tie < copies->tie_count || pick_ties(copies))) {
		const struct copies_entry *entry = copies->ties[copies->next_tie];
		const struct link *link = link_of(copies, entry);

		if (batch->count && (link->linktype != batch->linktype || link->swapped != swapped))
			break;
		batch->linktype = link->linktype;
		swapped = link->swapped;
		batch->packets[batch->count++] = entry->packet;
		copies->next_tie++;
	}
}

bool copies_may_have_missed(const struct copies *copies)
{
	return copies->may_have_missed;
}
