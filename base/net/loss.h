/*
 * Counts of lost packets, and how far each can be trusted. An adapter's counters may be missing, or
 * shared with other programs, and rcap says so rather than show a number that looks exact. Plain
 * data, with no locking.
 */
#ifndef RCAP_BASE_NET_LOSS_H
#define RCAP_BASE_NET_LOSS_H

#include <stdbool.h>
#include <stdint.h>

#define LOSS_UNKNOWN UINT64_MAX

/* With neither flag the count is exact. "At least 0" says nothing, and is shown as unknown. */
struct loss_count {
	uint64_t packets;
	bool at_least; /* more may have been lost */
	bool shared;   /* it may hold other programs' losses */
};

void loss_count_add(struct loss_count *total, struct loss_count more);
/* The packets, or LOSS_UNKNOWN. */
uint64_t loss_count_shown(struct loss_count count);

enum { LOSS_COUNT_TEXT_MAX = 48 };

/* "17", "17 or more", "17 (shared)" or "unknown". */
const char *loss_count_text(struct loss_count count, char text[LOSS_COUNT_TEXT_MAX]);

enum drop_cause {
	CAUSE_DISCARDS, /* the port's buffer was full */
	CAUSE_OVERSIZE,
	CAUSE_CRC,
	CAUSE_MISSED, /* the driver's receive ring was full */
	DROP_CAUSES
};

const char *drop_cause_name(enum drop_cause cause);

/*
 * Packets that never reached a filter: the interface dropped them, or was down. Nobody knows how
 * many of them the filter would have matched, so they are not added to the other losses. When
 * zeroed, no cause is known.
 */
struct missed {
	uint64_t dropped[DROP_CAUSES];
	unsigned known_causes; /* a bit for each cause that the driver counts */
	bool hides_drops;      /* the interface has drops that it does not let us count */
	uint64_t doubts;       /* readings that may have left drops out */
	uint64_t outages, outage_ns;
	uint64_t untimed_outages; /* if there are any, outage_ns is a lower bound */
	uint64_t roce_unseen;	  /* offloaded RoCE that the filter might have matched */
};

void missed_add(struct missed *total, const struct missed *more);
/* The interface's drops of all causes. */
struct loss_count missed_dropped(const struct missed *missed);
/* Those of one cause, or LOSS_UNKNOWN. */
uint64_t missed_by_cause(const struct missed *missed, enum drop_cause cause);
/* The outages' length, or LOSS_UNKNOWN if it is a lower bound that says nothing. */
uint64_t missed_outage_ms(const struct missed *missed);
/* Whether anything is known to have been missed. */
bool missed_any(const struct missed *missed);

/* What goes with the number of packets that were lost while one file was open. */
struct loss_detail {
	bool at_least, shared; /* as in struct loss_count, for that number */
	struct missed missed;
};

void loss_detail_add(struct loss_detail *total, const struct loss_detail *more);
/* The number of lost packets, with the detail's flags. */
struct loss_count loss_detail_count(const struct loss_detail *detail, uint64_t lost);

enum { LOSS_DETAIL_TEXT_MAX = 320 };

/* " KEY=VALUE" for each item that is not zero. Empty if there is nothing to add to the number. */
const char *loss_detail_text(const struct loss_detail *detail, char text[LOSS_DETAIL_TEXT_MAX]);

#endif
