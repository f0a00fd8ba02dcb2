/*
 * Gives the fragments of a datagram the verdict of its first, on the worker's thread.
 *
 * A later fragment has no ports, so the rules cannot judge it. They are shown a stand-in as well:
 * the fragment's own link header and direction, followed by the saved first fragment, rewritten as
 * if it were a whole packet. A rule that follows fragments gets this one if it matches the
 * stand-in. So libpcap stays the judge, and no verdict has to be remembered for each rule.
 *
 * The packet inside a tunnel may be a fragment too, whether or not the outer one is. Its stand-in
 * takes the place of the innermost packet, behind the same outer headers.
 */
#include <errno.h>
#include <netinet/ip.h>
#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "base/net/link.h"
#include "steer/classify/scratch.h"

/*
 * An IPv4 stand-in must match with More Fragments set too, or a filter that asks for unfragmented
 * packets would get fragments. So there may be two.
 */
enum { STAND_INS_MAX = 2 };

/* Rule n has bit n % 64 of a datagram's `wanted`. A shared bit can only keep too much. */
enum { WANTED_BITS = 64 };

enum depth { DEPTH_OUTER, DEPTH_INNER, DEPTH_COUNT };

enum { TRIAL_PACKETS_MAX = DEPTH_COUNT * STAND_INS_MAX + 1 };

/* A packet at one depth. If it is no fragment, the rest is zero. */
struct followed {
	const struct packet *packet;
	struct fragment fragment;
	struct datagram *datagram; /* NULL if it is not known */
	uint64_t doubted;	   /* as from datagrams_continue() */
	uint64_t stand_ins;	   /* rows of the trial */
};

/* What the rules are shown for one packet. */
struct follow_trial {
	struct batch batch;
	struct packet inner[TRIAL_PACKETS_MAX];
	struct stripped stripped[TRIAL_PACKETS_MAX];
	struct followed followed[DEPTH_COUNT];
};

static uint32_t room_for(const struct classifier_scratch *scratch)
{
	return FRAGMENT_LINK_BYTES_MAX + scratch->stand_in_head_bytes + PACKET_SLACK;
}

int follow_init(struct classifier_scratch *scratch, uint32_t reach)
{
	scratch->datagrams = datagrams_new(reach);
	if (!scratch->datagrams)
		return -ENOMEM;
	scratch->stand_in_head_bytes = datagrams_head_bytes(scratch->datagrams);
	scratch->stand_ins = calloc((size_t)DEPTH_COUNT * STAND_INS_MAX, room_for(scratch));
	return scratch->stand_ins ? 0 : -ENOMEM;
}

void classifier_scratch_keep_apart(struct classifier_scratch *scratch,
				   const struct link_table *recorders)
{
	scratch->recorders = recorders;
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

/* Puts them in `packets`, and returns how many there are. */
static unsigned make_stand_ins(struct packet *packets, const struct classifier *classifier,
			       const struct classifier_scratch *scratch,
			       const struct followed *followed, enum depth depth)
{
	const struct datagram *datagram = followed->datagram;
	uint32_t link_bytes = followed->fragment.link_bytes, room_bytes = room_for(scratch);
	/* A table from before a reload may keep more than these rules read. */
	uint32_t head_bytes = MIN(datagram->bytes, scratch->stand_in_head_bytes);
	uint8_t *room = scratch->stand_ins + (size_t)depth * STAND_INS_MAX * room_bytes;

	packets[0] = stand_in(room, followed->packet, link_bytes, datagram, head_bytes);
	if (followed->fragment.key.family != FAMILY_IPV4 || !classifier->follower_reads_bytes)
		return 1;
	room += room_bytes;
	packets[1] = stand_in(room, followed->packet, link_bytes, datagram, head_bytes);
	store_be16(room + link_bytes + 6, load_be16(datagram->head + 6) | IP_MF);
	return 2;
}

static bool matches_stand_ins(const struct rule_hit *hit, unsigned flags,
			      const struct followed *followed, enum depth depth)
{
	return flags & (depth == DEPTH_OUTER ? FLAG_FOLLOWS : FLAG_FOLLOWS_INNER) &&
	       followed[depth].stand_ins &&
	       (hit->packets & followed[depth].stand_ins) == followed[depth].stand_ins;
}

/*
 * Gives the fragment in `row` to the rules that match all its stand-ins of one depth, or the
 * trial's other packet. Returns the rule that stops it, or the number of rules.
 */
static uint32_t act(const struct classifier *classifier, struct classifier_scratch *scratch,
		    const struct follow_trial *trial, unsigned row, uint64_t *wanted)
{
	const struct followed *followed = trial->followed;
	uint64_t stand_ins = followed[DEPTH_OUTER].stand_ins | followed[DEPTH_INNER].stand_ins;
	uint32_t stopper = (uint32_t)classifier->rules->rule_count;

	if (!trial->batch.count)
		return stopper;
	scratch->inner_stand_ins = trial->inner;
	scratch->inner_stand_in_rows = followed[DEPTH_INNER].stand_ins;
	classifier_match(classifier, scratch, &trial->batch, batch_mask(trial->batch.count), 0,
			 &scratch->spare);
	scratch->inner_stand_in_rows = 0;
	for (size_t i = 0; i < scratch->spare.count; i++) {
		const struct rule_hit *hit = &scratch->spare.hits[i];
		unsigned flags = classifier->flags[hit->rule];
		bool follows = matches_stand_ins(hit, flags, followed, DEPTH_OUTER) ||
			       matches_stand_ins(hit, flags, followed, DEPTH_INNER);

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

/* Tenants reuse addresses, so the IDs of a fragment's tunnels set it apart as its VLANs do. */
static void add_tunnel_id(struct fragment *fragment, uint32_t id)
{
	fragment->key.vlans = (fragment->key.vlans + id + 1) * UINT32_C(0x9e3779b1);
}

/* Two recorders may have seen one datagram, and each a different part of it. */
static void add_recorder(struct fragment *fragment, const struct classifier_scratch *scratch,
			 const struct packet *packet)
{
	if (scratch->recorders)
		add_tunnel_id(fragment, scratch->recorders->links[packet->link].recording);
}

/* `is_known` says that the packet is a saved one, which the table has been told of already. */
static void look_up(struct followed *followed, struct datagrams *table, bool is_known)
{
	const struct fragment *fragment = &followed->fragment;

	followed->datagram =
		fragment->start || is_known
			? datagrams_continue(table, fragment, followed->packet->time_ns,
					     &followed->doubted)
			: datagrams_begin(table, fragment, followed->packet);
}

static void follow_outer(struct follow_trial *trial, const struct classifier *classifier,
			 struct classifier_scratch *scratch)
{
	struct followed *outer = &trial->followed[DEPTH_OUTER];
	const struct stripped *stripped = trial->batch.stripped;

	if (!fragment_find(&outer->fragment, outer->packet, trial->batch.linktype,
			   &classifier->layout))
		return;
	for (unsigned i = 0; stripped && i < stripped->id_count; i++)
		add_tunnel_id(&outer->fragment, stripped->ids[i]);
	add_recorder(&outer->fragment, scratch, outer->packet);
	look_up(outer, scratch->datagrams, false);
	if (!outer->datagram)
		return;
	trial->batch.count =
		make_stand_ins(trial->batch.packets, classifier, scratch, outer, DEPTH_OUTER);
	outer->stand_ins = batch_mask(trial->batch.count);
}

/* A later outer fragment has no inner headers, so this looks into its stand-in. */
static void follow_inner(struct follow_trial *trial, const struct classifier *classifier,
			 struct classifier_scratch *scratch)
{
	const struct followed *outer = &trial->followed[DEPTH_OUTER];
	struct followed *inner = &trial->followed[DEPTH_INNER];
	struct tunnel_view *view = &scratch->tunnels->view;
	struct layout layout = layout_of(LINK_ETHERNET);
	struct batch *batch = &trial->batch;
	unsigned count;

	if (!outer->stand_ins)
		batch->packets[0] = *outer->packet;
	tunnel_view_gather(view, batch, 1);
	inner->packet = view->inner.packets;
	if (!view->tunnels ||
	    !fragment_find(&inner->fragment, inner->packet, LINK_ETHERNET, &layout))
		return;
	for (unsigned i = 0; i < TUNNEL_IDS_MAX && view->has_id[i]; i++)
		add_tunnel_id(&inner->fragment, view->ids[i][0]);
	add_recorder(&inner->fragment, scratch, outer->packet);
	look_up(inner, scratch->datagrams, outer->stand_ins && outer->fragment.start);
	if (!inner->datagram)
		return;
	count = make_stand_ins(trial->inner + batch->count, classifier, scratch, inner,
			       DEPTH_INNER);
	inner->stand_ins = batch_mask(count) << batch->count;
	while (count--)
		batch->packets[batch->count++] = batch->packets[0];
}

static void start_trial(struct follow_trial *trial, const struct classifier *classifier,
			const struct batch *batch, unsigned row)
{
	trial->batch.linktype = classifier->options.linktype;
	trial->batch.count = 0;
	trial->batch.stripped = batch->stripped ? trial->stripped : NULL;
	for (unsigned i = 0; batch->stripped && i < TRIAL_PACKETS_MAX; i++)
		trial->stripped[i] = batch->stripped[row];
	trial->followed[DEPTH_OUTER] = (struct followed){ .packet = &batch->packets[row] };
	trial->followed[DEPTH_INNER] = (struct followed){ 0 };
}

static void follow(const struct classifier *classifier, struct classifier_scratch *scratch,
		   const struct batch *batch, unsigned row)
{
	const struct packet *packet = &batch->packets[row];
	struct follow_trial trial;
	const struct followed *outer = trial.followed, *inner = outer + DEPTH_INNER;
	uint64_t wanted = 0;
	uint32_t stopper;

	if (classifier->sent && packet->direction == DIRECTION_OUT)
		classifier = classifier->sent;
	start_trial(&trial, classifier, batch, row);
	follow_outer(&trial, classifier, scratch);
	if (classifier->follows_inner_fragments)
		follow_inner(&trial, classifier, scratch);
	if (!trial.batch.count && !outer->doubted && !inner->doubted)
		return;
	/* A stand-in can only add to the fragment's own hits, unless a rule stops it. */
	if (classifier->stops) {
		trial.batch.packets[trial.batch.count++] = *packet;
		forget_row(&scratch->result, row);
	}
	stopper = act(classifier, scratch, &trial, row, &wanted);
	for (const struct followed *it = outer; it <= inner; it++) {
		if (it->datagram)
			it->datagram->wanted |= wanted;
		keep_in_doubt(classifier, scratch, &it->fragment, row, it->doubted, stopper);
	}
}

void follow_fragments(const struct classifier *classifier, struct classifier_scratch *scratch,
		      const struct batch *batch, uint64_t packets)
{
	for (; packets; packets &= packets - 1)
		follow(classifier, scratch, batch, __builtin_ctzll(packets));
}
