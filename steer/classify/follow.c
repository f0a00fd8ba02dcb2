/*
 * Gives the fragments of a datagram the verdict of its first, on the worker's thread.
 *
 * A later fragment has no ports, so the rules cannot judge it. They are shown a stand-in as well:
 * the fragment's own link header and direction, followed by the saved first fragment, rewritten as
 * if it were a whole packet. A rule that follows fragments gets this one if it matches the
 * stand-in. So libpcap stays the judge, and no verdict has to be remembered for each rule.
 */
#include <errno.h>
#include <netinet/ip.h>
#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "steer/classify/scratch.h"

/*
 * An IPv4 stand-in must match with More Fragments set too, or a filter that asks for unfragmented
 * packets would get fragments. So there may be two.
 */
enum { STAND_INS_MAX = 2 };

/* Rule n has bit n % 64 of a datagram's `wanted`. A shared bit can only keep too much. */
enum { WANTED_BITS = 64 };

int follow_init(struct classifier_scratch *scratch, uint32_t reach)
{
	scratch->datagrams = datagrams_new(reach);
	if (!scratch->datagrams)
		return -ENOMEM;
	scratch->stand_in_head_bytes = datagrams_head_bytes(scratch->datagrams);
	scratch->stand_ins =
		calloc(STAND_INS_MAX,
		       FRAGMENT_LINK_BYTES_MAX + scratch->stand_in_head_bytes + PACKET_SLACK);
	return scratch->stand_ins ? 0 : -ENOMEM;
}

static struct packet stand_in(uint8_t *room, const struct packet *packet, uint32_t link_bytes,
			      const struct datagram *datagram, uint32_t head_bytes)
{
	struct packet copy = *packet;

	memcpy(room, packet->data, link_bytes);
	memcpy(room + link_bytes, datagram->head, head_bytes);
	copy.data = room;
	copy.caplen = link_bytes + head_bytes;
	copy.wirelen = link_bytes + datagram->wirelen;
	return copy;
}

static void add_stand_ins(struct batch *trial, const struct classifier *classifier,
			  struct classifier_scratch *scratch, const struct packet *packet,
			  const struct fragment *fragment, const struct datagram *datagram)
{
	uint32_t link_bytes = fragment->link_bytes;
	/* A table from before a reload may keep more than these rules read. */
	uint32_t head_bytes = MIN(datagram->bytes, scratch->stand_in_head_bytes);
	uint8_t *room = scratch->stand_ins;

	trial->packets[trial->count++] = stand_in(room, packet, link_bytes, datagram, head_bytes);
	if (fragment->key.family != FAMILY_IPV4 || !classifier->follower_reads_bytes)
		return;
	room += link_bytes + head_bytes + PACKET_SLACK;
	trial->packets[trial->count++] = stand_in(room, packet, link_bytes, datagram, head_bytes);
	store_be16(room + link_bytes + 6, load_be16(datagram->head + 6) | IP_MF);
}

/*
 * Gives the fragment in `row` to the rules that match all its stand-ins, or the trial's other
 * packet. Returns the rule that stops it, or the number of rules.
 */
static uint32_t act(const struct classifier *classifier, struct classifier_scratch *scratch,
		    const struct batch *trial, uint64_t stand_ins, unsigned row, uint64_t *wanted)
{
	uint32_t stopper = (uint32_t)classifier->rules->rule_count;

	if (!trial->count)
		return stopper;
	classifier_match(classifier, scratch, trial, batch_mask(trial->count), 0, &scratch->spare);
	for (size_t i = 0; i < scratch->spare.count; i++) {
		const struct rule_hit *hit = &scratch->spare.hits[i];
		unsigned flags = classifier->flags[hit->rule];
		bool follows = flags & FLAG_FOLLOWS && stand_ins &&
			       (hit->packets & stand_ins) == stand_ins;

		/* What stops this fragment need not stop the next. */
		if (follows && flags & FLAG_CAPTURES)
			*wanted |= KEY_BIT(hit->rule % WANTED_BITS);
		if (hit->rule > stopper || !(follows || hit->packets & ~stand_ins))
			continue;
		hit_list_add(&scratch->result, hit->rule, KEY_BIT(row));
		if (flags & FLAG_STOPS)
			stopper = hit->rule;
	}
	return stopper;
}

/*
 * The fragment's datagram is unknown, but a wanted one was evicted from its bucket lately. Rather
 * than lose the fragment, give it to each rule that wanted such a datagram and whose cover has
 * these addresses.
 */
static void keep_in_doubt(const struct classifier *classifier, struct classifier_scratch *scratch,
			  const struct fragment *fragment, unsigned row, uint64_t wanted,
			  uint32_t stopper)
{
	const struct finds *finds = &scratch->finds;
	struct keys *keys = &scratch->keys;

	if (!wanted || !classifier->followed)
		return;
	keys->of[0] = (struct key){ 0 };
	memcpy(&keys->of[0].words[WORD_ADDRESSES], fragment->key.addresses,
	       sizeof(fragment->key.addresses));
	memset(keys->families, 0, sizeof(keys->families));
	keys->families[fragment->key.family] = 1;
	index_search(classifier->followed, keys, 1, finds);
	for (size_t i = 0; i < scratch->summary_words; i++) {
		for (uint64_t *words = &finds->summary[i]; *words; *words &= *words - 1) {
			size_t word = i * 64 + __builtin_ctzll(*words);

			for (uint64_t *marks = &finds->marks[word]; *marks; *marks &= *marks - 1) {
				uint32_t rule = word * 64 + __builtin_ctzll(*marks);

				finds->by_id[rule] = (struct find){ 0 };
				if (rule < stopper && wanted & KEY_BIT(rule % WANTED_BITS))
					hit_list_add(&scratch->result, rule, KEY_BIT(row));
			}
		}
	}
}

/* Takes a packet out of the hits, before it is judged again. */
static void forget_row(struct hit_list *list, unsigned row)
{
	size_t kept = 0;

	for (size_t i = 0; i < list->count; i++) {
		list->hits[kept] = list->hits[i];
		list->hits[kept].packets &= ~KEY_BIT(row);
		kept += list->hits[kept].packets != 0;
	}
	list->count = kept;
}

static void follow(const struct classifier *classifier, struct classifier_scratch *scratch,
		   const struct packet *packet, const struct fragment *fragment, unsigned row)
{
	uint64_t doubted = 0, wanted = 0, stand_ins;
	struct datagram *datagram = fragment->start
					    ? datagrams_continue(scratch->datagrams, fragment,
								 packet->time_ns, &doubted)
					    : datagrams_begin(scratch->datagrams, fragment, packet);
	struct batch trial;
	uint32_t stopper;

	if (!datagram && !doubted)
		return;
	if (classifier->sent && packet->direction == DIRECTION_OUT)
		classifier = classifier->sent;
	trial.linktype = classifier->options.linktype;
	trial.count = 0;
	if (datagram)
		add_stand_ins(&trial, classifier, scratch, packet, fragment, datagram);
	stand_ins = batch_mask(trial.count);
	/* A stand-in can only add to the fragment's own hits, unless a rule stops it. */
	if (classifier->stops) {
		trial.packets[trial.count++] = *packet;
		forget_row(&scratch->result, row);
	}
	stopper = act(classifier, scratch, &trial, stand_ins, row, &wanted);
	if (datagram)
		datagram->wanted |= wanted;
	keep_in_doubt(classifier, scratch, fragment, row, doubted, stopper);
}

void follow_fragments(const struct classifier *classifier, struct classifier_scratch *scratch,
		      const struct batch *batch, uint64_t packets)
{
	for (; packets; packets &= packets - 1) {
		unsigned row = __builtin_ctzll(packets);
		const struct packet *packet = &batch->packets[row];
		struct fragment fragment;

		if (fragment_find(&fragment, packet, classifier->options.linktype,
				  &classifier->layout))
			follow(classifier, scratch, packet, &fragment, row);
	}
}
