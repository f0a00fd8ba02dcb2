/*
 * A rule's filter. Its words, which may span several lines, are joined into one line for libpcap.
 * When an error is later found at an offset into that line, it is traced back to where it was
 * typed.
 */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/text_file.h"
#include "steer/filter/filter.h"
#include "steer/filter/keywords.h"
#include "steer/rules/parser.h"

static const struct syntax filter_syntax = { "", "", false };

/* `depth` carries the nesting of parentheses and brackets from word to word. */
static bool check_characters(struct parser *parser, const struct word *word, unsigned *depth)
{
	for (size_t i = 0; i < word->bytes; i++) {
		unsigned char byte = (unsigned char)word->text[i];
		struct location location;

		*depth += byte == '(' || byte == '[';
		*depth -= *depth && (byte == ')' || byte == ']');
		if (byte > ' ' && byte < 0x7f && *depth <= RULES_NESTING_MAX)
			continue;
		location = word_location(word, i);
		if (*depth > RULES_NESTING_MAX)
			return parse_error(parser, &location,
					   "split it into several rules with one name",
					   "the filter nests deeper than the limit of %d levels",
					   RULES_NESTING_MAX);
		return parse_error(parser, &location,
				   "retype it: pasted dashes and quotes often differ",
				   "a filter can hold only printable ASCII characters");
	}
	return true;
}

/* Returns the bytes of the words, with a blank after each; or 0. */
static size_t join_words(struct parser *parser, char text[FILTER_BYTES_MAX + 1],
			 struct location *start)
{
	struct word word = scanner_next(&parser->scanner, &filter_syntax);
	unsigned depth = 0;
	size_t bytes = 0;

	*start = word.location;
	if (word.kind == WORD_END)
		return parse_error(parser, start, "write 'any' to match every packet",
				   "the rule has no filter");
	for (; word.kind != WORD_END; word = scanner_next(&parser->scanner, &filter_syntax)) {
		if (bytes + word.bytes > FILTER_BYTES_MAX)
			return parse_error(parser, start, "put long lists in a set",
					   "the filter is longer than the limit of %d bytes",
					   FILTER_BYTES_MAX);
		if (!check_characters(parser, &word, &depth))
			return 0;
		memcpy(text + bytes, word.text, word.bytes);
		bytes += word.bytes;
		text[bytes++] = ' ';
	}
	return bytes;
}

bool read_filter(struct parser *parser, struct rule *rule)
{
	char text[FILTER_BYTES_MAX + 1], *filter;
	size_t bytes = join_words(parser, text, &rule->filter_location);

	if (!bytes || !(filter = parser_own(parser, strndup(text, bytes - 1))))
		return false;
	if (strpbrk(filter, "ABCDEFGHIJKLMNOPQRSTUVWXYZ"))
		keywords_lower(filter);
	rule->filter = strcasecmp(filter, "any") ? filter : "";
	return true;
}

/* Scans the words again, as join_words() did, rather than keep a location for each. */
struct location rules_filter_location(const struct rules *rules, const struct rule *rule,
				      size_t offset)
{
	const struct parser *parser = CONTAINER_OF(rules, struct parser, result);
	struct scanner scanner = { .end = parser->scanner.end, .location = rule->filter_location };
	struct word word, next;

	if (rules->from_flags)
		return rule->filter_location;
	scanner.at = text_skip(rule->filter_location.line_text, rule->filter_location.column - 1);
	word = scanner_next(&scanner, &filter_syntax);
	while (offset > word.bytes &&
	       (next = scanner_next(&scanner, &filter_syntax)).kind != WORD_END) {
		offset -= word.bytes + 1;
		word = next;
	}
	return word_location(&word, MIN(offset, word.bytes));
}
