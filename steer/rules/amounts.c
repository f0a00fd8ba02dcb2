/*
 * Sizes, times and numbers of files: "1GiB", "1 GiB or 1 hour", "30d, 100 files". The unit tells
 * which it is. `keep` deletes files by these, so an ambiguous unit is refused and a doubtful one
 * gets a warning.
 */
#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/clock.h"
#include "base/units.h"
#include "steer/rules/parser.h"

enum { AMOUNT_TEXT_MAX = 192 };

struct amount {
	enum dimension dimension;
	uint64_t value;
};

static const char *const dimension_names[] = { "size", "time", "number of files" };

static bool starts_with_digit(const struct word *word)
{
	return word->bytes && isdigit((unsigned char)*word->text);
}

/* The short form of a unit that is spelled out, in the singular or the plural; or NULL. */
static const char *abbreviate(const struct word *unit)
{
	static const char *const units[][2] = {
		{ "byte", "B" },	 { "second", "s" },	  { "sec", "s" },
		{ "minute", "m" },	 { "min", "m" },	  { "hour", "h" },
		{ "hr", "h" },		 { "day", "d" },	  { "week", "w" },
		{ "file", "files" },	 { "millisecond", "ms" }, { "msec", "ms" },
		{ "microsecond", "us" }, { "usec", "us" },
	};
	struct word singular = *unit;

	singular.bytes -= unit->bytes && tolower((unsigned char)unit->text[unit->bytes - 1]) == 's';
	for (size_t i = 0; i < ARRAY_SIZE(units); i++)
		if (word_is(&singular, units[i][0]))
			return units[i][1];
	return NULL;
}

static bool is_conjunction(const struct word *word)
{
	return word_is(word, "or") || word_is(word, "and");
}

/*
 * Splits the unit off the number, or takes the next word if that looks like one: a known long form,
 * or up to three letters. "tap" is that short, but is an option of `interface`.
 */
static struct word take_unit(struct parser *parser, struct word *number)
{
	struct word unit = *number, next = scanner_peek(&parser->scanner, &statement_syntax);

	number->bytes = MIN(strspn(number->text, "0123456789."), number->bytes);
	unit.text += number->bytes;
	unit.bytes -= number->bytes;
	if (unit.bytes || next.kind != WORD_PLAIN || !isalpha((unsigned char)*next.text) ||
	    is_conjunction(&next) || word_is(&next, "tap") ||
	    (next.bytes > 3 && !abbreviate(&next)))
		return unit;
	return scanner_next(&parser->scanner, &statement_syntax);
}

static const char *advise(uint64_t *const amounts[DIMENSION_COUNT])
{
	if (amounts[DIMENSION_FILES])
		return "give a size (500MB, 4GiB), a time (90s, 15m, 12h, 30d) or a count (10 "
		       "files)";
	if (!amounts[DIMENSION_SIZE])
		return "give a time with its unit, such as 200us, 1ms, 10s or 5m";
	if (amounts[DIMENSION_TIME])
		return "give a size (500MB, 4GiB) or a time (90s, 15m, 12h, 30d)";
	return "give a size with its unit: kB, MB, GB, TB, KiB, MiB, GiB or TiB";
}

static bool parse_weeks(const char *number, uint64_t *ns, struct error *err)
{
	uint64_t week_ns = NS_PER_S * 7 * 86400, weeks;

	if (!parse_count(number, 1, INT64_MAX / week_ns, &weeks))
		return !fail(err, 0, NULL, "'%s' is not a usable number of whole weeks", number);
	*ns = weeks * week_ns;
	return true;
}

static bool parse_amount(const char *number, const char *unit, struct amount *amount,
			 struct error *err)
{
	char text[AMOUNT_TEXT_MAX];
	size_t bytes = strlen(unit);

	snprintf(text, sizeof(text), "%s%s", number, unit);
	if (!bytes || (bytes == 1 && strchr("kKMgGtT", *unit)))
		return !fail(err, 0, NULL, "'%s' is ambiguous%s", text,
			     bytes ? "" : " without a unit");
	if (!strcmp(unit, "files")) {
		amount->dimension = DIMENSION_FILES;
		return parse_count(number, 1, UINT32_MAX, &amount->value) ||
		       !fail(err, 0, NULL, "'%s' is not a number of files", number);
	}
	if (tolower((unsigned char)unit[bytes - 1]) == 'b') {
		amount->dimension = DIMENSION_SIZE;
		return !parse_size(text, BARE_REFUSED, &amount->value, err);
	}
	amount->dimension = DIMENSION_TIME;
	if (!strcasecmp(unit, "w"))
		return parse_weeks(number, &amount->value, err);
	if (!parse_duration(text, BARE_REFUSED, &amount->value, err))
		return true;
	/* Only a bad unit comes with a remedy, and it need not have been meant as a time. */
	return err->remedy && !fail(err, 0, NULL, "unknown unit '%s'", unit);
}

/*
 * Warns of a unit that may have been meant as another: Mb as megabits, m or ms as months or
 * megabytes. `deletes` is true for `keep`.
 */
static void warn_of_reading(struct parser *parser, const struct word *keyword,
			    const struct word *number, const char *unit, struct amount amount,
			    bool deletes)
{
	const char *meaning = NULL, *advice = NULL;

	if (amount.dimension == DIMENSION_SIZE && isupper((unsigned char)*unit) &&
	    unit[strlen(unit) - 1] == 'b') {
		diagnose(parser->diagnostics, SEVERITY_WARNING, &number->location,
			 "end the unit in a capital B",
			 "'%.*s%s' is read as %" PRIu64 " bytes, not bits", WORD_SHOWN(number),
			 unit, amount.value);
	} else if (!strcasecmp(unit, "ms") || !strcasecmp(unit, "us")) {
		meaning = strcasecmp(unit, "ms") ? "microsecond" : "millisecond";
		advice = "for months, give days (30d); for minutes, write min";
	} else if (deletes && !strcmp(unit, "m")) {
		meaning = "minute";
		advice = "write min for minutes, MB for megabytes, or 30d for a month";
	}
	if (meaning && (deletes || amount.value < NS_PER_S))
		diagnose(parser->diagnostics, SEVERITY_WARNING, &number->location, advice,
			 "'%.*s %.*s%s' is read as %.*s %s%s", WORD_SHOWN(keyword),
			 WORD_SHOWN(number), unit, WORD_SHOWN(number), meaning,
			 word_is(number, "1") ? "" : "s");
}

static bool read_amount(struct parser *parser, const struct word *keyword,
			uint64_t *const amounts[DIMENSION_COUNT])
{
	char number_text[AMOUNT_TEXT_MAX / 2], unit_text[AMOUNT_TEXT_MAX / 2];
	struct word number, unit;
	struct amount amount;
	struct error err;

	if (!read_word(parser, &statement_syntax, keyword, "an amount with its unit", &number))
		return false;
	if (!starts_with_digit(&number))
		return parse_error(parser, &number.location, advise(amounts),
				   "'%.*s' cannot be '%.*s'", WORD_SHOWN(keyword),
				   WORD_SHOWN(&number));
	if (number.text[number.bytes] == ',' &&
	    isdigit((unsigned char)number.text[number.bytes - 1]))
		return parse_error(parser, &number.location, "write it like 1500MB or 1.5GB",
				   "a comma in a number is ambiguous");
	unit = take_unit(parser, &number);
	snprintf(number_text, sizeof(number_text), "%.*s", WORD_SHOWN(&number));
	snprintf(unit_text, sizeof(unit_text), "%.*s", WORD_SHOWN(&unit));
	if (!parse_amount(number_text, abbreviate(&unit) ?: unit_text + strspn(unit_text, " "),
			  &amount, &err))
		return parse_error(parser, &number.location, advise(amounts), "%s", err.what);
	if (!amounts[amount.dimension])
		return parse_error(parser, &number.location, advise(amounts), "'%.*s' takes no %s",
				   WORD_SHOWN(keyword), dimension_names[amount.dimension]);
	if (*amounts[amount.dimension])
		return parse_error(parser, &number.location, "give one, as in 90m or 1.5GB",
				   "'%.*s' already has a %s", WORD_SHOWN(keyword),
				   dimension_names[amount.dimension]);
	*amounts[amount.dimension] = amount.value;
	if (!abbreviate(&unit) && amounts[DIMENSION_SIZE])
		warn_of_reading(parser, keyword, &number, unit_text + strspn(unit_text, " "),
				amount, amounts[DIMENSION_FILES]);
	return true;
}

bool read_amounts(struct parser *parser, const struct word *keyword,
		  uint64_t *const amounts[DIMENSION_COUNT])
{
	struct word next;

	accept_keyword(parser, "every");
	do {
		if (!read_amount(parser, keyword, amounts))
			return false;
		next = scanner_peek(&parser->scanner, &statement_syntax);
	} while (accept_keyword(parser, "or") || accept_keyword(parser, "and") ||
		 starts_with_digit(&next));
	return true;
}

bool read_size(struct parser *parser, const struct word *keyword, uint64_t *bytes)
{
	return read_amount(parser, keyword,
			   (uint64_t *[DIMENSION_COUNT]){ [DIMENSION_SIZE] = bytes });
}

bool read_time(struct parser *parser, const struct word *keyword, uint64_t *ns)
{
	return read_amount(parser, keyword, (uint64_t *[DIMENSION_COUNT]){ [DIMENSION_TIME] = ns });
}

bool read_keep(struct parser *parser, const struct word *keyword, struct keep_limits *keep)
{
	return read_amounts(parser, keyword,
			    (uint64_t *[DIMENSION_COUNT]){ &keep->bytes, &keep->ns, &keep->files });
}

bool read_floor(struct parser *parser, const struct word *keyword, struct rules *rules)
{
	struct scanner ahead = parser->scanner;
	struct word number = scanner_next(&ahead, &statement_syntax);
	struct word sign = scanner_peek(&ahead, &statement_syntax);
	char digits[AMOUNT_TEXT_MAX];

	if (number.bytes && number.text[number.bytes - 1] == '%')
		number.bytes--;
	else if (word_is(&sign, "%") || word_is(&sign, "percent"))
		scanner_next(&ahead, &statement_syntax);
	else
		return read_size(parser, keyword, &rules->free_floor_bytes);
	parser->scanner = ahead;
	snprintf(digits, sizeof(digits), "%.*s", WORD_SHOWN(&number));
	return parse_count(digits, 1, 99, &rules->free_floor_percent) ||
	       parse_error(parser, &number.location, "give a whole number from 1 to 99, or a size",
			   "'%s%%' is not a share of the disk that can be kept free", digits);
}
