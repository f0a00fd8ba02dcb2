/*
 * The generated program has these parts, in the order of assemble():
 *
 * 1. Direction. Drop the directions that are not wanted. Beside an adapter, also drop the received
 *    frames that its flow rules deliver, so that only the "odd" ones go on.
 * 2. Family. Step over the VLAN tags, leave X at the network header, and branch on the EtherType.
 * 3. Fields. Copy the fields that the cover tests into scratch memory, each only once.
 * 4. Cubes. Try each cube of the family as a run of comparisons. The first that holds passes the
 *    frame. Fragments are tried first, against a cover of their own.
 *
 * In BPF a load past the end of the frame rejects it. So every load follows a check of the length,
 * and a frame that is too short passes unexamined: the exact check sees it later.
 *
 * The functions here emit code. Their comments say what that code does when the kernel runs it,
 * with A and X being its two registers.
 */
#include "steer/offload/socket_filter.h"

#include <errno.h>
#include <linux/if_packet.h>
#include <net/if_arp.h>
#include <netinet/in.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "base/macros.h"
#include "base/net/protocols.h"
#include "steer/offload/assembler.h"

enum label {
	LABEL_PASS,
	LABEL_PASS_WHOLE,
	LABEL_DROP,
	LABEL_SENT,
	LABEL_COVER,
	LABEL_ODD,
	LABEL_ODD_TYPED,
	LABEL_ODD_IPV4,
	LABEL_ODD_TRANSPORT,
	LABEL_TYPED,
	LABEL_IPV4,
	LABEL_IPV6,
	LABEL_IPV4_ALONE,
	LABEL_IPV6_ALONE,
	LABEL_IPV6_CHAIN,
	LABEL_IPV6_FRAGMENT,
};

/* Words of scratch memory. */
enum slot {
	SLOT_KEEP,
	SLOT_TYPE,
	SLOT_TAGS,
	SLOT_OUTER_ID,
	SLOT_PROTOCOL,
	SLOT_FRAGMENT,
	SLOT_SRC_PORT,
	SLOT_DST_PORT,
	SLOT_IP_WORDS, /* four of the source address, then four of the destination */
};

/* The fields that the program tests. It takes the others to hold anything. */
static const struct {
	enum field field;
	enum slot slot;
} tested[] = {
	{ FIELD_DST_PORT, SLOT_DST_PORT }, { FIELD_SRC_PORT, SLOT_SRC_PORT },
	{ FIELD_PROTOCOL, SLOT_PROTOCOL }, { FIELD_ETHERTYPE, SLOT_TYPE },
	{ FIELD_OUTER_ID, SLOT_OUTER_ID }, { FIELD_TAGS, SLOT_TAGS },
	{ FIELD_FRAGMENT, SLOT_FRAGMENT },
};

enum { IP_WORDS = 8, MAC_WORDS = 3 };

/* Fragments are rare, so their cubes get little of the room. */
enum { FRAGMENT_CUBES_MAX = 16 };

static void load_metadata(struct assembler *out, int item)
{
	emit(out, BPF_LD | BPF_W | BPF_ABS, SKF_AD_OFF + item);
}

static void load_bytes_after_x(struct assembler *out)
{
	emit(out, BPF_LD | BPF_W | BPF_LEN, 0);
	emit(out, BPF_ALU | BPF_SUB | BPF_X, 0);
}

/* Jumps unless the frame has that many bytes from X on. X must not lie past its end. */
static void require_bytes_after_x(struct assembler *out, uint32_t bytes, enum label otherwise)
{
	load_bytes_after_x(out);
	emit_goto_if(out, BPF_JGE, bytes, false, otherwise);
}

/*
 * Moves X over the IPv4 header, and leaves in A the bytes that follow. If X has passed the end, the
 * subtraction wraps and sets the top bit.
 */
static void step_over_ipv4(struct assembler *out, enum label too_short)
{
	emit(out, BPF_LD | BPF_B | BPF_IND, 0);
	emit(out, BPF_ALU | BPF_AND | BPF_K, 0xf);
	emit(out, BPF_ALU | BPF_LSH | BPF_K, 2);
	emit(out, BPF_ALU | BPF_ADD | BPF_X, 0);
	emit(out, BPF_MISC | BPF_TAX, 0);
	load_bytes_after_x(out);
	emit_goto_if(out, BPF_JSET, UINT32_C(1) << 31, true, too_short);
}

/*
 * Leaves the EtherType in A and the offset of the network header in X. Jumps to `lost` at a third
 * tag in the frame or at one that is cut short; and at a 0x9100 tag too, unless `any_kind`. The
 * loop is unrolled because classic BPF cannot jump back.
 */
static void skip_inline_tags(struct assembler *out, bool any_kind, enum label typed,
			     enum label lost)
{
	for (uint32_t tags = 0; tags < TAGS_DEEP; tags++) {
		uint32_t offset = ETH_HLEN + tags * TAG_BYTES;

		emit(out, BPF_LD | BPF_W | BPF_LEN, 0);
		emit_goto_if(out, BPF_JGE, offset, false, lost);
		emit(out, BPF_LDX | BPF_W | BPF_IMM, offset);
		emit(out, BPF_LD | BPF_H | BPF_ABS, offset - 2);
		if (any_kind)
			emit_skip(out, BPF_JEQ, ETH_P_QINQ1, true, 3);
		else
			emit_goto_if(out, BPF_JEQ, ETH_P_QINQ1, true, lost);
		emit_skip(out, BPF_JEQ, ETH_P_8021Q, true, 2);
		emit_goto_if(out, BPF_JEQ, ETH_P_8021AD, false, typed);
	}
	emit_goto(out, lost);
	emit_label(out, typed);
	emit(out, BPF_ST, SLOT_TYPE);
}

/*
 * Stores the number of tags: the one in the metadata, if any, plus those that X has passed. The
 * outer tag is in the metadata on receipt, and may be in either on sending. Keeps X.
 */
static void count_tags(struct assembler *out, enum label deep)
{
	load_metadata(out, SKF_AD_VLAN_TAG_PRESENT);
	emit(out, BPF_ALU | BPF_LSH | BPF_K, 2);
	emit(out, BPF_ALU | BPF_ADD | BPF_X, 0);
	emit(out, BPF_ALU | BPF_SUB | BPF_K, ETH_HLEN);
	emit(out, BPF_ALU | BPF_RSH | BPF_K, 2);
	emit_goto_if(out, BPF_JGE, TAGS_DEEP, true, deep);
	emit(out, BPF_ST, SLOT_TAGS);
}

/* Takes the number of tags in A. Stores the ID from the metadata or the frame, or 0 if no tag. */
static void store_outer_id(struct assembler *out)
{
	emit_skip(out, BPF_JEQ, 0, true, 5);
	load_metadata(out, SKF_AD_VLAN_TAG_PRESENT);
	emit_skip(out, BPF_JEQ, 0, false, 2);
	emit(out, BPF_LD | BPF_H | BPF_ABS, ETH_HLEN);
	emit_skip(out, BPF_JGE, 0, true, 1); /* always */
	load_metadata(out, SKF_AD_VLAN_TAG);
	emit(out, BPF_ALU | BPF_AND | BPF_K, VLAN_ID_MASK);
	emit(out, BPF_ST, SLOT_OUTER_ID);
}

/*
 * Takes in A the number of bytes after the IP header. A TCP or UDP header that is cut short is odd,
 * since an adapter may not match its ports. Any other frame is dropped.
 */
static void check_transport_header(struct assembler *out)
{
	emit_goto_if(out, BPF_JGE, TCP_BYTES, true, LABEL_DROP);
	emit(out, BPF_MISC | BPF_TAX, 0);
	emit(out, BPF_LD | BPF_MEM, SLOT_PROTOCOL);
	emit_goto_if(out, BPF_JEQ, IPPROTO_TCP, true, LABEL_ODD);
	emit_goto_if(out, BPF_JEQ, IPPROTO_UDP, false, LABEL_DROP);
	emit(out, BPF_MISC | BPF_TXA, 0);
	emit_goto_if(out, BPF_JGE, UDP_BYTES, true, LABEL_DROP);
}

static void copy_to_slot(struct assembler *out, uint16_t size, uint32_t offset, unsigned slot)
{
	emit(out, BPF_LD | size | BPF_IND, offset);
	emit(out, BPF_ST, slot);
}

/* Takes an IPv6 next header in A. */
static void goto_if_leads_to_fragment(struct assembler *out, enum label label)
{
	for (unsigned protocol = 0; protocol <= UINT8_MAX; protocol++)
		if (leads_to_fragment_header(protocol))
			emit_goto_if(out, BPF_JEQ, protocol, true, label);
}

static bool cover_has_family(const struct cover *cover, enum family family)
{
	for (size_t i = 0; i < cover->count; i++)
		if (cover->cubes[i].family == family)
			return true;
	return false;
}

/* Drops every frame that flow rules are sure to see, and falls through with the others. */
static void drop_regular_frames(struct assembler *out, bool fragments, bool ipv6_fragments)
{
	skip_inline_tags(out, false, LABEL_ODD_TYPED, LABEL_ODD);
	count_tags(out, LABEL_ODD);
	emit(out, BPF_LD | BPF_MEM, SLOT_TYPE);
	emit_goto_if(out, BPF_JEQ, ETH_P_IP, true, LABEL_ODD_IPV4);
	emit_goto_if(out, BPF_JEQ, ETH_P_IPV6, false, LABEL_DROP);

	require_bytes_after_x(out, IPV6_BYTES, LABEL_ODD);
	emit(out, BPF_LD | BPF_B | BPF_IND, 0);
	emit(out, BPF_ALU | BPF_RSH | BPF_K, 4);
	emit_goto_if(out, BPF_JEQ, 6, false, LABEL_ODD);
	copy_to_slot(out, BPF_B, 6, SLOT_PROTOCOL);
	if (ipv6_fragments)
		goto_if_leads_to_fragment(out, LABEL_ODD);
	load_bytes_after_x(out);
	emit(out, BPF_ALU | BPF_SUB | BPF_K, IPV6_BYTES);
	emit_goto(out, LABEL_ODD_TRANSPORT);

	emit_label(out, LABEL_ODD_IPV4);
	require_bytes_after_x(out, IPV4_BYTES, LABEL_ODD);
	emit(out, BPF_LD | BPF_B | BPF_IND, 0);
	emit_goto_if(out, BPF_JGE, 0x45, false, LABEL_ODD);
	emit_goto_if(out, BPF_JGT, 0x4f, true, LABEL_ODD);
	if (fragments) {
		emit(out, BPF_LD | BPF_H | BPF_IND, 6);
		emit_goto_if(out, BPF_JSET, IPV4_FRAGMENT_BITS, true, LABEL_ODD);
	}
	copy_to_slot(out, BPF_B, 9, SLOT_PROTOCOL);
	step_over_ipv4(out, LABEL_ODD);

	emit_label(out, LABEL_ODD_TRANSPORT);
	if (fragments)
		check_transport_header(out);
	else
		emit_goto(out, LABEL_DROP);
	emit_label(out, LABEL_ODD);
}

/* Sets how many bytes of the frame LABEL_PASS keeps. */
static void keep(struct assembler *out, uint32_t bytes)
{
	emit(out, BPF_LD | BPF_W | BPF_IMM, bytes);
	emit(out, BPF_ST, SLOT_KEEP);
}

/* Falls through with the frames that the cover is to judge. */
static void sort_by_direction(struct assembler *out, const struct socket_filter_options *options)
{
	keep(out, options->keep_bytes);
	if (options->received == RECEIVED_ALL && options->sent && options->sent_on_loopback)
		return;
	load_metadata(out, SKF_AD_PKTTYPE);
	emit_goto_if(out, BPF_JEQ, PACKET_OUTGOING, true, options->sent ? LABEL_SENT : LABEL_DROP);
	if (options->received == RECEIVED_ODD || options->received == RECEIVED_FRAGMENTS) {
		drop_regular_frames(out, options->received == RECEIVED_FRAGMENTS,
				    cover_has_family(options->fragments, FAMILY_IPV6));
		keep(out, SNAPLEN_MAX);
	}
	emit_goto(out, options->received == RECEIVED_NONE ? LABEL_DROP : LABEL_COVER);

	emit_label(out, LABEL_SENT);
	if (!options->sent_on_loopback) {
		load_metadata(out, SKF_AD_HATYPE);
		emit_goto_if(out, BPF_JEQ, ARPHRD_LOOPBACK, true, LABEL_DROP);
	}
	emit_label(out, LABEL_COVER);
}

/* FAMILY_COUNT stands for any family. */
static bool cover_limits(const struct cover *cover, enum family family, enum field field)
{
	for (size_t i = 0; i < cover->count; i++)
		if ((family == FAMILY_COUNT || cover->cubes[i].family == family) &&
		    cube_limits(&cover->cubes[i], field))
			return true;
	return false;
}

static bool cover_limits_ip_word(const struct cover *cover, enum family family, unsigned word)
{
	for (size_t i = 0; i < cover->count; i++)
		if (cover->cubes[i].family == family &&
		    cube_limits_addresses(&cover->cubes[i], 4 * word, 4))
			return true;
	return false;
}

static bool cover_limits_tags(const struct cover *cover)
{
	return cover_limits(cover, FAMILY_COUNT, FIELD_TAGS) ||
	       cover_limits(cover, FAMILY_COUNT, FIELD_OUTER_ID);
}

/* Leaves X at the network header, and falls through with frames that are not IP. */
static void sort_by_family(struct assembler *out, struct layout layout, bool stores_tags)
{
	if (layout.has_macs) {
		skip_inline_tags(out, true, LABEL_TYPED, LABEL_PASS_WHOLE);
		if (stores_tags) {
			count_tags(out, LABEL_PASS);
			store_outer_id(out);
			emit(out, BPF_LD | BPF_MEM, SLOT_TYPE);
		}
	} else if (layout.has_type) {
		emit(out, BPF_LDX | BPF_W | BPF_IMM, 0);
		load_metadata(out, SKF_AD_PROTOCOL);
		emit(out, BPF_ST, SLOT_TYPE);
		emit_goto_if(out, BPF_JEQ, ETH_P_8021Q, true, LABEL_PASS_WHOLE);
		emit_goto_if(out, BPF_JEQ, ETH_P_8021AD, true, LABEL_PASS_WHOLE);
		emit_goto_if(out, BPF_JEQ, ETH_P_QINQ1, true, LABEL_PASS_WHOLE);
	} else {
		emit(out, BPF_LDX | BPF_W | BPF_IMM, 0);
		require_bytes_after_x(out, 1, LABEL_PASS);
		emit(out, BPF_LD | BPF_B | BPF_IND, 0);
		emit(out, BPF_ALU | BPF_RSH | BPF_K, 4);
	}
	emit_goto_if(out, BPF_JEQ, layout.has_type ? ETH_P_IP : 4, true, LABEL_IPV4);
	emit_goto_if(out, BPF_JEQ, layout.has_type ? ETH_P_IPV6 : 6, true, LABEL_IPV6);
}

static void store_ports(struct assembler *out, enum family family)
{
	uint32_t offset = family == FAMILY_IPV4 ? 0 : IPV6_BYTES;

	if (family == FAMILY_IPV4)
		step_over_ipv4(out, LABEL_PASS);
	else
		load_bytes_after_x(out);
	emit_goto_if(out, BPF_JGE, offset + PORTS_BYTES, false, LABEL_PASS);
	copy_to_slot(out, BPF_H, offset, SLOT_SRC_PORT);
	copy_to_slot(out, BPF_H, offset + 2, SLOT_DST_PORT);
}

/* The fixed header is known to be there. */
static void store_ip_fields(struct assembler *out, const struct cover *cover, enum family family)
{
	bool ipv4 = family == FAMILY_IPV4;

	for (unsigned word = 0; word < IP_WORDS; word++)
		if (cover_limits_ip_word(cover, family, word))
			copy_to_slot(out, BPF_W, ipv4 ? 12 + word : 8 + 4 * word,
				     SLOT_IP_WORDS + word);
	if (cover_limits(cover, family, FIELD_PROTOCOL))
		copy_to_slot(out, BPF_B, ipv4 ? 9 : 6, SLOT_PROTOCOL);
	if (cover_limits(cover, family, FIELD_FRAGMENT)) {
		emit(out, BPF_LD | BPF_H | BPF_IND, 6);
		emit(out, BPF_ALU | BPF_AND | BPF_K, field_max(FIELD_FRAGMENT));
		emit(out, BPF_ST, SLOT_FRAGMENT);
	}
	if (cover_limits(cover, family, FIELD_SRC_PORT) ||
	    cover_limits(cover, family, FIELD_DST_PORT))
		store_ports(out, family);
}

static void require_address_word(struct assembler *out, const struct cube *cube, unsigned first,
				 uint16_t load, uint32_t from)
{
	uint32_t mask = load_be32(cube->mask.bytes + first);

	if (!mask)
		return;
	emit(out, load, from);
	if (mask != UINT32_MAX)
		emit(out, BPF_ALU | BPF_AND | BPF_K, mask);
	emit_leave_clause(out, BPF_JEQ, load_be32(cube->value.bytes + first), false);
}

static void require_range(struct assembler *out, struct range range, uint16_t max, enum slot slot)
{
	if (!range.low && range.high == max)
		return;
	emit(out, BPF_LD | BPF_MEM, slot);
	if (range.low == range.high) {
		emit_leave_clause(out, BPF_JEQ, range.low, false);
		return;
	}
	if (range.low)
		emit_leave_clause(out, BPF_JGE, range.low, false);
	if (range.high < max)
		emit_leave_clause(out, BPF_JGT, range.high, true);
}

/* Falls through if no cube holds the frame. */
static void try_cubes(struct assembler *out, const struct cover *cover, enum family family,
		      enum label held)
{
	for (size_t i = 0; i < cover->count; i++) {
		const struct cube *cube = &cover->cubes[i];
		size_t start = out->count;

		if (cube->family != family)
			continue;
		for (unsigned word = IP_WORDS; word--;)
			require_address_word(out, cube, 4 * word, BPF_LD | BPF_MEM,
					     SLOT_IP_WORDS + word);
		for (size_t j = 0; j < ARRAY_SIZE(tested); j++)
			require_range(out, cube->ranges[tested[j].field],
				      field_max(tested[j].field), tested[j].slot);
		for (unsigned word = 0; word < MAC_WORDS; word++)
			require_address_word(out, cube, ADDRESS_DST_MAC + 4 * word,
					     BPF_LD | BPF_W | BPF_ABS, 4 * word);
		emit_goto(out, held);
		emit_clause_end(out, start);
	}
}

/* As ipv6_may_be_fragment(). Falls through with those. */
static void require_ipv6_fragment(struct assembler *out, enum label otherwise)
{
	emit(out, BPF_LD | BPF_B | BPF_IND, 6);
	emit_goto_if(out, BPF_JEQ, IPPROTO_FRAGMENT, true, LABEL_IPV6_FRAGMENT);
	goto_if_leads_to_fragment(out, LABEL_IPV6_CHAIN);
	emit_goto(out, otherwise);
	emit_label(out, LABEL_IPV6_CHAIN);
	require_bytes_after_x(out, IPV6_BYTES + 1, otherwise);
	emit(out, BPF_LD | BPF_B | BPF_IND, IPV6_BYTES);
	goto_if_leads_to_fragment(out, LABEL_IPV6_FRAGMENT);
	emit_goto(out, otherwise);
	emit_label(out, LABEL_IPV6_FRAGMENT);
}

/*
 * Passes a fragment that is in the fragments' cover. It passes uncut, since the headers before a
 * first fragment's ports can have any length. Falls through with other frames, and keeps X.
 */
static void try_fragments(struct assembler *out, const struct cover *fragments, enum family family)
{
	enum label alone = family == FAMILY_IPV4 ? LABEL_IPV4_ALONE : LABEL_IPV6_ALONE;

	if (!cover_has_family(fragments, family))
		return;
	if (family == FAMILY_IPV4) {
		emit(out, BPF_LD | BPF_H | BPF_IND, 6);
		emit_goto_if(out, BPF_JSET, IPV4_FRAGMENT_BITS, false, alone);
	} else {
		require_ipv6_fragment(out, alone);
	}
	store_ip_fields(out, fragments, family);
	try_cubes(out, fragments, family, LABEL_PASS_WHOLE);
	emit_label(out, alone);
}

static bool passes_whole(const struct cover *cover, enum family family, uint32_t keep_bytes)
{
	struct cube whole = cube_whole(family, false);

	return keep_bytes >= SNAPLEN_MAX && cover_absorbs(cover, &whole);
}

/* If frames are cut, even a whole cover needs the tags: a frame with many is kept uncut. */
static bool passes_unread(const struct cover *cover, uint32_t keep_bytes)
{
	for (enum family family = 0; family < FAMILY_COUNT; family++)
		if (!passes_whole(cover, family, keep_bytes))
			return false;
	return true;
}

static void assemble(struct assembler *out, const struct cover *cover,
		     const struct socket_filter_options *options)
{
	out->count = 0;
	sort_by_direction(out, options);
	if (options->layout.known && !passes_unread(cover, options->keep_bytes)) {
		sort_by_family(out, options->layout,
			       cover_limits_tags(cover) || cover_limits_tags(options->fragments));
		try_cubes(out, cover, FAMILY_OTHER, LABEL_PASS);
		emit_goto(out, LABEL_DROP);
		for (enum family family = FAMILY_IPV4; family <= FAMILY_IPV6; family++) {
			emit_label(out, family == FAMILY_IPV4 ? LABEL_IPV4 : LABEL_IPV6);
			require_bytes_after_x(out, family == FAMILY_IPV4 ? IPV4_BYTES : IPV6_BYTES,
					      LABEL_PASS);
			if (!passes_whole(cover, family, options->keep_bytes))
				try_fragments(out, options->fragments, family);
			store_ip_fields(out, cover, family);
			try_cubes(out, cover, family, LABEL_PASS);
			emit_goto(out, LABEL_DROP);
		}
	}
	emit_label(out, LABEL_PASS);
	emit(out, BPF_LD | BPF_MEM, SLOT_KEEP);
	emit(out, BPF_RET | BPF_A, 0);
	emit_label(out, LABEL_PASS_WHOLE);
	emit(out, BPF_RET | BPF_K, SNAPLEN_MAX);
	emit_label(out, LABEL_DROP);
	emit(out, BPF_RET | BPF_K, 0);
}

/*
 * Drops from the cubes what the program does not test. The reader of a SOCK_DGRAM socket may or may
 * not put a tag back, so there the tags decide nothing.
 */
static void project(struct cover *cover, struct layout layout)
{
	for (size_t i = 0; i < cover->count; i++) {
		for (int field = FIELD_TAGS; field <= FIELD_INNER_ID; field++)
			if (!layout.has_macs || (field != FIELD_TAGS && field != FIELD_OUTER_ID))
				cube_release(&cover->cubes[i], field);
		cover->cubes[i].exact = false;
	}
	cover_tidy(cover);
}

/* Widens the covers until the program fits the kernel's limits. The fragments' cover goes first. */
static int fit(struct sock_fprog *program, struct assembler *out, struct cover *cover,
	       struct cover *fragments, struct socket_filter_options options)
{
	project(cover, options.layout);
	project(fragments, options.layout);
	if (cover_shrink(fragments, FRAGMENT_CUBES_MAX))
		return -ENOMEM;
	options.fragments = fragments;
	for (assemble(out, cover, &options); !assembler_finish(out, options.memory_bytes);
	     assemble(out, cover, &options))
		if (!cover_widen(fragments) && !cover_widen(cover))
			return -ENOSPC;
	program->filter = calloc(out->count, sizeof(*program->filter));
	if (!program->filter)
		return -ENOMEM;
	memcpy(program->filter, out->code, out->count * sizeof(*program->filter));
	program->len = out->count;
	return 0;
}

int socket_filter_build(struct sock_fprog *program, const struct cover *cover,
			const struct socket_filter_options *options)
{
	struct assembler *out = malloc(sizeof(*out));
	struct cover wide = { 0 }, fragments = { 0 };
	int result = -ENOMEM;

	if (out && !cover_union(&wide, cover) && !cover_union(&fragments, options->fragments))
		result = fit(program, out, &wide, &fragments, *options);
	cover_free(&fragments);
	cover_free(&wide);
	free(out);
	return result;
}
