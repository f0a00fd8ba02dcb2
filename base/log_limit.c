#include "base/log_limit.h"

#include <stdio.h>

static uint64_t hash_without_digits(const char *line)
{
	uint64_t hash = 0;

	for (; *line; line++)
		if (*line < '0' || *line > '9')
			hash = hash * 131 + (unsigned char)*line;
	return hash;
}

/* The entry with this hash, or else the first free one, or else the last. */
static struct log_kind *find_kind(struct log_limit *limit, uint64_t hash)
{
	struct log_kind *last = &limit->kinds[LOG_KINDS_MAX - 1], *vacant = last;

	for (struct log_kind *kind = limit->kinds; kind <= last; kind++) {
		if (kind->count && kind->hash == hash)
			return kind;
		if (!kind->count && vacant == last)
			vacant = kind;
	}
	return vacant;
}

bool log_limit_admit(struct log_limit *limit, const char *line, uint64_t now_ns)
{
	uint64_t hash = hash_without_digits(line);
	struct log_kind *kind = find_kind(limit, hash);

	if (!kind->count) {
		kind->hash = hash;
		kind->ends_ns = now_ns + LOG_PERIOD_NS;
	}
	if (++kind->count <= LOG_BURST)
		return true;
	snprintf(kind->latest, sizeof(kind->latest), "%s", line);
	return false;
}

void log_limit_expire(struct log_limit *limit, uint64_t now_ns,
		      void (*tell)(uint64_t suppressed, const char *latest))
{
	for (struct log_kind *kind = limit->kinds; kind < limit->kinds + LOG_KINDS_MAX; kind++) {
		if (now_ns < kind->ends_ns)
			continue;
		if (kind->count > LOG_BURST)
			tell(kind->count - LOG_BURST, kind->latest);
		kind->count = 0;
	}
}
