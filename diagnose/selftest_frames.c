/*
 * The self-test's checks that ask, of each frame of some kind, who saw it and how often. Each is a
 * function that weighs one frame, and a row in the table. One frame against a claim fails it.
 */
#include <inttypes.h>

#include "base/units.h"
#include "diagnose/selftest.h"

enum evidence { SILENT, FOR, AGAINST };

#define COUNT(observer) (entry->counts[observer])

static enum evidence weigh(bool applies, bool holds)
{
	if (!applies)
		return SILENT;
	return holds ? FOR : AGAINST;
}

/* A frame that went both ways, as on a looped link, says nothing clear. */
static bool is_received(const struct sighting *entry)
{
	return COUNT(BY_HOST_IN) && !COUNT(BY_HOST_OUT) && !entry->is_offloaded;
}

static bool is_sent(const struct sighting *entry)
{
	return COUNT(BY_HOST_OUT) && !COUNT(BY_HOST_IN) && !entry->is_offloaded &&
	       !entry->is_oversize;
}

static bool is_copied(const struct sighting *entry, enum frame_kind kind)
{
	return entry->kind == kind && COUNT(BY_ALL_RULE) && !entry->from_host &&
	       !COUNT(BY_HOST_OUT);
}

static enum evidence host_keeps(const struct sighting *entry)
{
	bool is_owed = sighting_is_owed_to_host(entry) && !entry->is_offloaded;

	return weigh(COUNT(BY_ALL_RULE) && (is_owed || is_received(entry)),
		     COUNT(BY_HOST_IN) >= COUNT(BY_ALL_RULE) || !is_owed);
}

static enum evidence rule_copies(const struct sighting *entry)
{
	return weigh(is_received(entry), COUNT(BY_ALL_RULE) == COUNT(BY_HOST_IN));
}

static enum evidence bytes_agree(const struct sighting *entry, enum observer observer)
{
	return weigh(is_received(entry) && COUNT(observer) == COUNT(BY_HOST_IN),
		     entry->digests[observer] == entry->digests[BY_HOST_IN]);
}

static enum evidence copies_are_exact(const struct sighting *entry)
{
	return MAX(bytes_agree(entry, BY_ALL_RULE), bytes_agree(entry, BY_SNIFFER));
}

static enum evidence rules_miss_sent(const struct sighting *entry)
{
	return weigh(is_sent(entry), !COUNT(BY_ALL_RULE));
}

static enum evidence rules_see_others(const struct sighting *entry)
{
	return weigh(entry->to_others && !entry->from_host && !entry->is_roce &&
			     !COUNT(BY_HOST_IN) && !COUNT(BY_HOST_OUT) && !entry->is_offloaded,
		     COUNT(BY_ALL_RULE));
}

static enum evidence each_priority_copies(const struct sighting *entry)
{
	return weigh(is_copied(entry, KIND_PLAIN), COUNT(BY_PROTOCOL_RULES) == COUNT(BY_ALL_RULE));
}

static enum evidence ports_match(const struct sighting *entry, enum frame_kind kind)
{
	return weigh(is_copied(entry, kind), COUNT(BY_PORT_RULES) >= COUNT(BY_ALL_RULE));
}

static enum evidence plain_ports_match(const struct sighting *entry)
{
	return ports_match(entry, KIND_PLAIN);
}

static enum evidence overlap_copies_once(const struct sighting *entry)
{
	return weigh(is_copied(entry, KIND_PLAIN), COUNT(BY_PORT_RULES) <= COUNT(BY_ALL_RULE));
}

static enum evidence one_tag_matches(const struct sighting *entry)
{
	return ports_match(entry, KIND_ONE_TAG);
}

static enum evidence two_tags_match(const struct sighting *entry)
{
	return ports_match(entry, KIND_TWO_TAGS);
}

static enum evidence extensions_match(const struct sighting *entry)
{
	return ports_match(entry, KIND_EXTENSIONS);
}

static enum evidence odd_ip_matches(const struct sighting *entry)
{
	return ports_match(entry, KIND_ODD_IP);
}

/* That a later fragment misses them proves nothing, since it has no ports. */
static enum evidence fragments_miss_ports(const struct sighting *entry)
{
	return weigh(is_copied(entry, KIND_FIRST_FRAGMENT) ||
			     (is_copied(entry, KIND_LATER_FRAGMENT) && COUNT(BY_PORT_RULES)),
		     !COUNT(BY_PORT_RULES));
}

static enum evidence fragments_match_protocol(const struct sighting *entry)
{
	return weigh(is_copied(entry, KIND_FIRST_FRAGMENT) || is_copied(entry, KIND_LATER_FRAGMENT),
		     COUNT(BY_PROTOCOL_RULES) >= COUNT(BY_ALL_RULE));
}

/* That rule's QP hashes IPv4 and TCP. */
static enum evidence other_classes_arrive(const struct sighting *entry)
{
	return weigh(is_received(entry) && !entry->is_tcp4,
		     COUNT(BY_ALL_RULE) >= COUNT(BY_HOST_IN));
}

static enum evidence sniffer_copies_received(const struct sighting *entry)
{
	return weigh(is_received(entry), COUNT(BY_SNIFFER) == COUNT(BY_HOST_IN));
}

static enum evidence sniffer_copies_sent(const struct sighting *entry)
{
	return weigh(is_sent(entry), COUNT(BY_SNIFFER) == COUNT(BY_HOST_OUT));
}

static enum evidence sniffer_segments(const struct sighting *entry)
{
	return weigh(COUNT(BY_HOST_OUT) && (entry->is_offloaded || entry->is_oversize),
		     entry->is_offloaded);
}

static bool is_offloaded_roce(const struct sighting *entry)
{
	return entry->is_roce && entry->to_host && !COUNT(BY_HOST_IN) && !COUNT(BY_HOST_OUT);
}

static enum evidence sniffer_sees_roce(const struct sighting *entry)
{
	return weigh(is_offloaded_roce(entry), COUNT(BY_SNIFFER));
}

static enum evidence rules_miss_roce(const struct sighting *entry)
{
	return weigh(is_offloaded_roce(entry), !COUNT(BY_ALL_RULE));
}

static const struct frame_check {
	const char *name, *claim, *rests_on;
	enum evidence (*weigh)(const struct sighting *entry);
	const char *frames;  /* what it needs */
	const char *failure; /* what is wrong with those that speak against it */
} frame_checks[] = {
	{ "host-keeps", "the host still gets the frames that rules copy", "dont-trap", host_keeps,
	  "frames for this host", "never reached its packet socket (XDP would also do that)" },
	{ "copies", "a rule copies each received frame once", "dont-trap", rule_copies,
	  "received frames", "had no copy, or too many" },
	{ "bytes", "copies equal the kernel's: tags in place, no FCS", NULL, copies_are_exact,
	  "received frames with a copy", "differ in length or contents" },
	{ "sent", "rules do not see sent frames", "dont-trap", rules_miss_sent, "sent frames",
	  "came through a rule, and would be recorded twice" },
	{ "other-hosts", "rules see others' frames with no promiscuous mode", "copies",
	  rules_see_others, "frames for other hosts",
	  "came only to the sniffer (so would frames that a bypass program sends)" },
	{ "priorities", "rules at each priority get their own copy", "copies", each_priority_copies,
	  "untagged TCP or UDP frames", "did not come once at a second priority" },
	{ "ports", "rules match masked TCP and UDP ports", "priorities", plain_ports_match,
	  "untagged TCP or UDP frames", "missed the rules" },
	{ "overlap", "overlapping rules at one priority give one copy", "ports",
	  overlap_copies_once, "untagged TCP or UDP frames", "came more than once" },
	{ "one-tag", "rules match through a VLAN tag", "ports", one_tag_matches,
	  "TCP or UDP frames with one tag", "missed the rules" },
	{ "two-tags", "rules match through two VLAN tags", "ports", two_tags_match,
	  "TCP or UDP frames with two tags", "missed the rules" },
	{ "fragment-ports", "fragments miss port rules, even the first", "ports",
	  fragments_miss_ports, "first fragments of TCP or UDP", "matched" },
	{ "fragment-proto", "fragments match protocol rules", "priorities",
	  fragments_match_protocol, "fragments of TCP or UDP", "missed the rules" },
	{ "ipv6-headers", "rules match past IPv6 extension headers", "ports", extensions_match,
	  "TCP or UDP frames with extension headers", "missed the rules" },
	{ "ethertype", "IP is told by the EtherType alone", "ports", odd_ip_matches,
	  "frames with a wrong IP version", "missed the rules" },
	{ "rss-class", "frames outside a QP's hash class still arrive", "dont-trap",
	  other_classes_arrive, "received frames other than TCP over IPv4", "had no copy" },
	{ "sniff-received", "a sniffer copies each received frame once", "sniffer",
	  sniffer_copies_received, "received frames", "had no copy, or too many" },
	{ "sniff-sent", "a sniffer copies each sent frame once", "sniffer", sniffer_copies_sent,
	  "sent frames", "had no copy, or too many" },
	{ "sniff-segments", "a sniffer sees sent frames after segmentation", "sniff-sent",
	  sniffer_segments, "packets sent with TSO", "came whole" },
	{ "sniff-roce", "a sniffer sees the RoCE that the adapter handles", "sniffer",
	  sniffer_sees_roce, "RoCE frames for this host", "came only through a rule" },
	{ "rules-roce", "rules do not see that RoCE", "dont-trap", rules_miss_roce,
	  "RoCE frames for this host", "came through a rule" },
};

/* Such a frame is a copy that a trial has garbled, which is for that trial's check. */
static bool is_only_in_trials(const struct sighting *entry)
{
	return !COUNT(BY_ALL_RULE) && !COUNT(BY_SNIFFER) && !COUNT(BY_HOST_IN) &&
	       !COUNT(BY_HOST_OUT);
}

static void judge(struct check *check, const struct frame_check *what,
		  const struct sightings *sightings)
{
	uint64_t tally[AGAINST + 1] = { 0 };

	for (size_t i = 0; i < sightings->count; i++)
		if (sightings->entries[i].is_inside && !is_only_in_trials(&sightings->entries[i]))
			tally[what->weigh(&sightings->entries[i])]++;
	if (tally[AGAINST])
		check_conclude(check, CHECK_FAILED, "%" PRIu64 " of %" PRIu64 " %s %s",
			       tally[AGAINST], tally[AGAINST] + tally[FOR], what->frames,
			       what->failure);
	else if (tally[FOR])
		check_conclude(check, CHECK_PASSED, "%" PRIu64 " frame%s", tally[FOR],
			       plural(tally[FOR]));
	else
		check_conclude(check, CHECK_NOT_MADE, "saw no %s", what->frames);
}

void selftest_judge_frames(struct selftest *selftest, const struct survey *survey)
{
	for (size_t i = 0; i < ARRAY_SIZE(frame_checks); i++) {
		const struct frame_check *what = &frame_checks[i];
		struct check *check =
			selftest_begin(selftest, what->name, what->claim, what->rests_on);

		if (check)
			judge(check, what, &survey->sightings);
	}
}
