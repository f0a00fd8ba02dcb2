/*
 * Errors and notices. The layer that knows the cause describes it once, in a struct error that its
 * caller provides. The layers above pass it on, and only cli/ prints. Any thread may call.
 */
#ifndef RCAP_BASE_ERROR_H
#define RCAP_BASE_ERROR_H

#include "base/macros.h"

/* For the few callers that act on the cause. None may read `what` for that. */
enum error_kind {
	ERROR_OTHER,
	ERROR_FILTER_SYNTAX,	   /* libpcap could not parse the filter */
	ERROR_FILTER_REJECTS_ALL,  /* no packet of this link type can match it */
	ERROR_FILTER_MASK_ON_HOST, /* a network where one address is due */
	ERROR_ADAPTER_UNFIT,	   /* the kernel path would do */
	ERROR_TOO_LARGE,	   /* a text file is over its limit */
};

struct error {
	enum error_kind kind; /* error_set() clears it, so set it afterwards */
	int code;	      /* errno value, or 0; its text is not part of `what` */
	char what[1024];      /* one line, with no full stop */
	const char *remedy;   /* static text, or NULL */
};

void error_set(struct error *err, int code, const char *remedy, const char *fmt, ...)
	PRINTF_LIKE(4, 5);

/* error_set() with the value -1. A macro, so that compilers and analysers can see that value. */
#define fail(...) \
	({ \
		error_set(__VA_ARGS__); \
		-1; \
	})

/* Writes "what: text of code" into text, and returns text. */
enum { ERROR_TEXT_MAX = 1200 };
const char *error_text(const struct error *err, char text[ERROR_TEXT_MAX]);

/* Where one-line notices go: fallbacks, warnings, link changes. Any thread may call say(). */
struct notifier {
	void (*say)(void *context, const char *line);
	void *context;
};

/* A NULL notifier discards the line. */
void notify(const struct notifier *notifier, const char *fmt, ...) PRINTF_LIKE(2, 3);

#endif
