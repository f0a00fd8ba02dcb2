/* Numbers, sizes and durations as people type and read them. Any thread may call. */
#ifndef RCAP_BASE_UNITS_H
#define RCAP_BASE_UNITS_H

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

/* Decimal digits and nothing else, from least to most. */
bool parse_count(const char *text, uint64_t least, uint64_t most, uint64_t *value);

/* What a number with no unit means. */
enum bare_number { BARE_REFUSED, BARE_ALLOWED /* bytes, or seconds */ };

/* "1.5GB", "4 GiB": kB to TB are powers of 1,000 and KiB to TiB of 1,024. Never zero. */
int parse_size(const char *text, enum bare_number bare, uint64_t *bytes, struct error *err);
/* "500ms", "90s", "15m", "1.5h", "30d". Never zero. */
int parse_duration(const char *text, enum bare_number bare, uint64_t *ns, struct error *err);
/* "100G", "2.5 Gb/s", "400Gbit/s", "25GbE". Never zero. */
int parse_speed(const char *text, uint64_t *bits_per_s, struct error *err);

/* Three significant digits, a space and a decimal prefix: "1.25 G". Returns text. */
enum { QUANTITY_TEXT_MAX = 16 };
const char *format_quantity(double value, char text[QUANTITY_TEXT_MAX]);

/* For "1 packet" and "2 packets". */
static inline const char *plural(uint64_t count)
{
	return count == 1 ? "" : "s";
}

#endif
