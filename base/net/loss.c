#include "base/net/loss.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"

void loss_count_add(struct loss_count *total, struct loss_count more)
{
	total->packets += more.packets;
	total->at_least |= more.at_least;
	total->shared |= more.shared;
}

uint64_t loss_count_shown(struct loss_count count)
{
	return count.at_least && !count.packets ? LOSS_UNKNOWN : count.packets;
}

const char *loss_count_text(struct loss_count count, char text[LOSS_COUNT_TEXT_MAX])
{
	if (loss_count_shown(count) == LOSS_UNKNOWN)
		return "unknown";
	snprintf(text, LOSS_COUNT_TEXT_MAX, "%" PRIu64 "%s%s", count.packets,
		 count.at_least ? " or more" : "", count.shared ? " (shared)" : "");
	return text;
}

const char *drop_cause_name(enum drop_cause cause)
{
	static const char *const names[] = { [CAUSE_DISCARDS] = "discards",
					     [CAUSE_OVERSIZE] = "oversize",
					     [CAUSE_CRC] = "crc",
					     [CAUSE_MISSED] = "missed" };

	return names[cause];
}

void missed_add(struct missed *total, const struct missed *more)
{
	for (enum drop_cause cause = 0; cause < DROP_CAUSES; cause++)
		total->dropped[cause] += more->dropped[cause];
	total->known_causes |= more->known_causes;
	total->hides_drops |= more->hides_drops;
	total->doubts += more->doubts;
	total->untimed_outages += more->untimed_outages;
	total->outages += more->outages;
	total->outage_ns += more->outage_ns;
	total->roce_unseen += more->roce_unseen;
}

struct loss_count missed_dropped(const struct missed *missed)
{
	struct loss_count count = { .at_least = missed->hides_drops || missed->doubts ||
						!missed->known_causes };

	for (enum drop_cause cause = 0; cause < DROP_CAUSES; cause++)
		count.packets += missed->dropped[cause];
	return count;
}

uint64_t missed_by_cause(const struct missed *missed, enum drop_cause cause)
{
	if (missed->doubts && !missed->dropped[cause])
		return LOSS_UNKNOWN;
	return missed->known_causes & 1U << cause ? missed->dropped[cause] : LOSS_UNKNOWN;
}

uint64_t missed_outage_ms(const struct missed *missed)
{
	enum { RESOLUTION_MS = 100 };
	uint64_t ms = missed->outage_ns / NS_PER_MS;

	return missed->untimed_outages && ms < RESOLUTION_MS ? LOSS_UNKNOWN : ms;
}

bool missed_any(const struct missed *missed)
{
	return missed_dropped(missed).packets || missed->outages || missed->outage_ns ||
	       missed->untimed_outages || missed->roce_unseen;
}

void loss_detail_add(struct loss_detail *total, const struct loss_detail *more)
{
	total->at_least |= more->at_least;
	total->shared |= more->shared;
	missed_add(&total->missed, &more->missed);
}

struct loss_count loss_detail_count(const struct loss_detail *detail, uint64_t lost)
{
	if (lost == LOSS_UNKNOWN)
		return (struct loss_count){ .at_least = true };
	return (struct loss_count){ lost, detail->at_least, detail->shared };
}

static void append_unless_zero(char text[LOSS_DETAIL_TEXT_MAX], const char *key, uint64_t value)
{
	size_t used = strlen(text);

	if (value == LOSS_UNKNOWN)
		snprintf(text + used, LOSS_DETAIL_TEXT_MAX - used, " %s=unknown", key);
	else if (value)
		snprintf(text + used, LOSS_DETAIL_TEXT_MAX - used, " %s=%" PRIu64, key, value);
}

const char *loss_detail_text(const struct loss_detail *detail, char text[LOSS_DETAIL_TEXT_MAX])
{
	const struct missed *missed = &detail->missed;
	struct loss_count dropped = { missed_dropped(missed).packets,
				      missed->hides_drops || missed->doubts, false };

	*text = '\0';
	append_unless_zero(text, "at_least", detail->at_least);
	append_unless_zero(text, "shared", detail->shared);
	append_unless_zero(text, "interface_dropped", loss_count_shown(dropped));
	for (enum drop_cause cause = 0; cause < DROP_CAUSES; cause++)
		append_unless_zero(text, drop_cause_name(cause), missed->dropped[cause]);
	append_unless_zero(text, "outages", missed->outages);
	append_unless_zero(text, "outage_ms", missed_outage_ms(missed));
	append_unless_zero(text, "outage_at_least", missed->untimed_outages != 0);
	append_unless_zero(text, "roce_unseen", missed->roce_unseen);
	return text;
}
