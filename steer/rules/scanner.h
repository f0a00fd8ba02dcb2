/*
 * Splits the lines of a rules file or a set file into words. It borrows the lines
 * (base/text_file.h), and words point into them. A scanner is a plain value: to look ahead, copy
 * it.
 */
#ifndef RCAP_STEER_RULES_SCANNER_H
#define RCAP_STEER_RULES_SCANNER_H

#include "steer/rules/diagnostic.h"

struct scanner {
	const char *at;
	const char *end; /* of the last line */
	struct location location;
};

/* How one part of the language splits into words. Blanks always do. */
struct syntax {
	const char *separators; /* act as blanks */
	const char *marks;	/* each is a word by itself */
	bool quotes;
};

enum word_kind { WORD_END, WORD_PLAIN, WORD_MARK, WORD_QUOTED, WORD_UNCLOSED_QUOTE };

struct word {
	enum word_kind kind;
	const char *text; /* without its quotes, and not terminated */
	size_t bytes;
	struct location location;
};

/* The arguments of "%.*s". */
#define WORD_SHOWN(word) (int)MIN((word)->bytes, 80), (word)->text

/* Skips comments and follows backslashes. Stays at WORD_END once the statement is over. */
struct word scanner_next(struct scanner *scanner, const struct syntax *syntax);
struct word scanner_peek(const struct scanner *scanner, const struct syntax *syntax);
/* The next word, on whichever line. False at the end of the file. */
bool scanner_next_in_file(struct scanner *scanner, const struct syntax *syntax, struct word *word);
/* Leaves the rest of this line unread. False at the end of the file. */
bool scanner_next_line(struct scanner *scanner);

/* Ignores the case of letters. */
bool word_is(const struct word *word, const char *keyword);
/* The location of the byte at this offset into the word's text. */
struct location word_location(const struct word *word, size_t offset);

#endif
