/*
 * timestamp_parse() tells the form by its first characters: relative, epoch seconds, or a date and
 * time. Text that could be read in two ways is refused with the reason, because a wrong guess would
 * silently select the wrong packets.
 */
#include "base/timestamp.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/clock.h"
#include "base/units.h"

#define FORMS "write it as 2026-01-02T14:05:00Z, 2026-01-02 14:05, 14:05, epoch seconds or -10m"
#define ADD_A_ZONE "end it in Z for UTC, or in an offset such as +01:00"
#define DIGITS "0123456789"

enum { HOUR_S = 3600, DAY_S = 24 * HOUR_S, EPOCH_DIGITS_MAX = 10 };

/* A date and time as typed, before its zone is applied. */
struct civil {
	struct tm fields;
	uint64_t fraction_ns;
	bool has_date, has_zone;
	int offset_s;
};

/* The take functions move *at past what they accept. */

static bool take_one_of(const char **at, const char *characters)
{
	bool found = **at && strchr(characters, **at);

	*at += found;
	return found;
}

static bool take_number(const char **at, size_t digits, int *value)
{
	if (strspn(*at, DIGITS) < digits)
		return false;
	for (*value = 0; digits--; ++*at)
		*value = *value * 10 + (**at - '0');
	return true;
}

static bool take_fraction(const char **at, uint64_t *ns)
{
	uint64_t place_ns = NS_PER_S;

	*ns = 0;
	if (!take_one_of(at, ".,"))
		return true;
	for (; isdigit((unsigned char)**at); ++*at)
		*ns += (uint64_t)(**at - '0') * (place_ns /= 10);
	return place_ns < NS_PER_S;
}

/* 2026-01-02, or 20260102 as in the names of rcap's files. */
static bool take_date(const char **at, struct tm *fields)
{
	bool dashed;

	if (!take_number(at, 4, &fields->tm_year))
		return false;
	dashed = take_one_of(at, "-");
	if (!take_number(at, 2, &fields->tm_mon) || (dashed && !take_one_of(at, "-")) ||
	    !take_number(at, 2, &fields->tm_mday))
		return false;
	fields->tm_year -= 1900;
	fields->tm_mon--;
	return true;
}

/* 9:05, 14:05, 14:05:00.5, or without colons 1405 and 140500. */
static bool take_clock(const char **at, struct civil *civil)
{
	struct tm *fields = &civil->fields;
	size_t digits = strspn(*at, DIGITS);

	if (!take_number(at, digits == 1 ? 1 : 2, &fields->tm_hour) ||
	    (digits <= 2 && !take_one_of(at, ":")) || !take_number(at, 2, &fields->tm_min))
		return false;
	if (digits <= 2 ? !take_one_of(at, ":") : digits == 4)
		return true;
	return take_number(at, 2, &fields->tm_sec) && take_fraction(at, &civil->fraction_ns);
}

/* Z, UTC, GMT, +01, +0100 or +01:00. It also succeeds if there is no zone. */
static bool take_zone(const char **at, struct civil *civil)
{
	int hours, minutes = 0, sign;

	take_one_of(at, " ");
	if (!strcasecmp(*at, "Z") || !strcasecmp(*at, "UTC") || !strcasecmp(*at, "GMT")) {
		*at += strlen(*at);
		return civil->has_zone = true;
	}
	sign = **at == '-' ? -1 : 1;
	if (!take_one_of(at, "+-"))
		return true;
	if (!take_number(at, 2, &hours) ||
	    ((take_one_of(at, ":") || **at) && !take_number(at, 2, &minutes)))
		return false;
	civil->has_zone = true;
	civil->offset_s = sign * (hours * HOUR_S + minutes * 60);
	return hours < 24 && minutes < 60;
}

static bool take_civil(const char **at, struct civil *civil)
{
	civil->has_date = strspn(*at, DIGITS) > 2;
	if (civil->has_date && !take_date(at, &civil->fields))
		return false;
	if (civil->has_date && !**at)
		return true;
	return (!civil->has_date || take_one_of(at, "Tt ")) && take_clock(at, civil) &&
	       take_zone(at, civil);
}

/* A time with no date means today, in the zone that it was given in. */
static void set_today(struct civil *civil, uint64_t now_ns)
{
	time_t now = (time_t)(now_ns / NS_PER_S) + civil->offset_s;
	struct tm today = { 0 };

	if (civil->has_zone)
		gmtime_r(&now, &today);
	else
		localtime_r(&now, &today);
	civil->fields.tm_year = today.tm_year;
	civil->fields.tm_mon = today.tm_mon;
	civil->fields.tm_mday = today.tm_mday;
}

/*
 * timegm() turns 30 February into a day in March, which gives it away. Second 60 is a leap second.
 */
static bool exists(struct tm fields)
{
	struct tm normal = fields;

	normal.tm_sec = 0;
	timegm(&normal);
	return normal.tm_mon == fields.tm_mon && normal.tm_mday == fields.tm_mday &&
	       normal.tm_hour == fields.tm_hour && fields.tm_sec <= 60;
}

static long local_offset_s(time_t seconds)
{
	struct tm local = { 0 };

	localtime_r(&seconds, &local);
	return local.tm_gmtoff;
}

/*
 * Converts local time, which *seconds holds as if it were UTC. Around a change to or from summer
 * time, the offset from before the change may fit, or that from after it, or both, or neither.
 * mktime() would pick one silently.
 */
static int from_local(const char *text, time_t *seconds, struct error *err)
{
	long before = local_offset_s(*seconds - DAY_S), after = local_offset_s(*seconds + DAY_S);
	bool fits_before = local_offset_s(*seconds - before) == before;
	bool fits_after = local_offset_s(*seconds - after) == after;

	if (fits_before && fits_after && before != after)
		return fail(err, 0, ADD_A_ZONE,
			    "'%s' is ambiguous: it comes twice, as the clocks go back", text);
	if (!fits_before && !fits_after)
		return fail(err, 0, ADD_A_ZONE,
			    "'%s' does not exist in local time: the clocks skip it", text);
	*seconds -= fits_before ? before : after;
	return 0;
}

static int join(const char *text, int64_t seconds, uint64_t fraction_ns, uint64_t *time_ns,
		struct error *err)
{
	if (seconds >= (int64_t)(INT64_MAX / NS_PER_S))
		return fail(err, 0, NULL, "'%s' is too far in the future", text);
	*time_ns = seconds < 0 ? 0 : (uint64_t)seconds * NS_PER_S + fraction_ns;
	return 0;
}

static int parse_civil(const char *text, uint64_t now_ns, uint64_t *time_ns, struct error *err)
{
	struct civil civil = { 0 };
	const char *at = text;
	time_t seconds;

	if (!take_civil(&at, &civil) || (*at && !isalpha((unsigned char)*at)))
		return fail(err, 0, FORMS, "'%s' is not a time", text);
	if (!strcasecmp(at, "am") || !strcasecmp(at, "pm"))
		return fail(err, 0, "use the 24-hour clock", "'%s' is not a time", text);
	if (*at)
		return fail(err, 0, ADD_A_ZONE,
			    "'%s' is ambiguous: a zone's name can stand for several offsets", text);
	if (!civil.has_date)
		set_today(&civil, now_ns);
	if (!exists(civil.fields))
		return fail(err, 0, NULL, "'%s' is not a time: there is no such date or hour",
			    text);
	seconds = timegm(&civil.fields) - civil.offset_s;
	if (!civil.has_zone && from_local(text, &seconds, err))
		return -1;
	return join(text, seconds, civil.fraction_ns, time_ns, err);
}

/* What else a number with no sign, fraction or unit might be; or NULL. */
static const char *other_reading(const char *digits)
{
	struct tm fields = { 0 };
	size_t count = strlen(digits);

	if (count == 4)
		return "a year or a time of day";
	if (count == 8 && take_date(&digits, &fields) && exists(fields) && fields.tm_year >= 70 &&
	    fields.tm_year < 200)
		return "a date";
	return NULL;
}

static int parse_epoch(const char *text, uint64_t *time_ns, struct error *err)
{
	const char *number = text + (*text == '@'), *at = number + strspn(number, DIGITS);
	const char *other = number == text && !*at ? other_reading(text) : NULL;
	size_t digits = (size_t)(at - number);
	uint64_t fraction_ns;

	if (!digits || !take_fraction(&at, &fraction_ns) || *at)
		return fail(err, 0, FORMS, "'%s' is not a time", text);
	if (other)
		return fail(err, 0, "write 2026-01-02 or 14:05, or put @ before epoch seconds",
			    "'%s' is ambiguous: it could be %s, or epoch seconds", text, other);
	if (digits > EPOCH_DIGITS_MAX)
		return fail(err, 0, "give epoch seconds, with a fraction if need be",
			    "'%s' is ambiguous: it has too many digits for epoch seconds", text);
	return join(text, strtoll(number, NULL, 10), fraction_ns, time_ns, err);
}

int timestamp_parse(const char *text, uint64_t now_ns, uint64_t *time_ns, struct error *err)
{
	size_t digits = strspn(text, DIGITS), separators = 0;
	uint64_t ago_ns = 0;

	if (*text == '-' || !strcasecmp(text, "now")) {
		if (*text == '-' && parse_duration(text + 1, BARE_REFUSED, &ago_ns, err))
			return -1;
		*time_ns = now_ns - MIN(now_ns, ago_ns);
		return 0;
	}
	for (const char *at = text; *at && *at != ' '; at++)
		separators += strchr("/.-", *at) != NULL;
	if (digits && digits <= 2 && text[digits] != ':' && (separators > 1 || text[digits] == '/'))
		return fail(err, 0, "write the date as 2026-01-02",
			    "'%s' is ambiguous: the day or the month could come first", text);
	if (*text == '@' || !text[strspn(text, DIGITS ".")])
		return parse_epoch(text, time_ns, err);
	if (!parse_duration(text + (*text == '+'), BARE_REFUSED, &ago_ns, err))
		return fail(err, 0, "for that long before now, put a minus first: -10m",
			    "'%s' is ambiguous: it is a length of time, from no stated point",
			    text);
	return parse_civil(text, now_ns, time_ns, err);
}

const char *timestamp_format(uint64_t time_ns, char text[TIMESTAMP_TEXT_MAX])
{
	time_t seconds = (time_t)(time_ns / NS_PER_S);
	struct tm local = { 0 };
	size_t length;
	long minutes;

	localtime_r(&seconds, &local);
	minutes = labs(local.tm_gmtoff) / 60;
	length = strftime(text, TIMESTAMP_TEXT_MAX, "%Y-%m-%dT%H:%M:%S", &local);
	if (minutes)
		snprintf(text + length, TIMESTAMP_TEXT_MAX - length, "%c%02ld:%02ld",
			 local.tm_gmtoff < 0 ? '-' : '+', minutes / 60, minutes % 60);
	else
		snprintf(text + length, TIMESTAMP_TEXT_MAX - length, "Z");
	return text;
}
