#include "capture/file/recordings.h"

#include <string.h>

#include "base/hash.h"

#define DIGITS "0123456789"

enum { DATE_DIGITS = 8, TIME_DIGITS = 6 };

static bool follows(const char *start, const char *at, const char *text)
{
	size_t bytes = strlen(text);

	return (size_t)(at - start) >= bytes && !memcmp(at - bytes, text, bytes);
}

/* Leaves out the numbers that a series adds to a name, as in x-20260102-030405-q1.pcap7. */
static uint64_t series_key(const char *path)
{
	uint64_t key = 0;
	bool is_dated = false;

	for (const char *at = path; *at;) {
		size_t digits = strspn(at, DIGITS), bytes = digits ?: 1;

		is_dated = *at != '/' && (is_dated || digits >= DATE_DIGITS);
		if (!digits || !((is_dated && digits >= TIME_DIGITS) || follows(path, at, "-q") ||
				 follows(path, at, ".pcap") || follows(path, at, ".pcapng")))
			key = hash_bytes(key, (const uint8_t *)at, bytes);
		at += bytes;
	}
	return key;
}

/* Of the name as far as its extension, which a hook may have changed. */
static uint64_t family_of(const char *name)
{
	uint64_t family = 0;

	for (; *name && strncmp(name, ".pcap", strlen(".pcap")) != 0; name++)
		if (!strchr(DIGITS, *name))
			family = hash_mix(family, (uint8_t)*name);
	return family;
}

/* The files of `rcap run` are DIR/NAME/NAME-..., unless they were copied elsewhere. */
static size_t directory_bytes(const char *path, const char *name, size_t stem_bytes)
{
	size_t bytes = (size_t)(name - path), above;

	if (bytes <= stem_bytes)
		return bytes;
	above = bytes - stem_bytes - 1;
	return (!above || path[above - 1] == '/') && !memcmp(path + above, name, stem_bytes)
		       ? above
		       : bytes;
}

unsigned recordings_add(struct recordings *recordings, const char *path, size_t stem_bytes)
{
	const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
	struct recording added = { .path = path, .name_bytes = strlen(path) };
	unsigned i = 0;

	if (stem_bytes) {
		size_t bytes = directory_bytes(path, name, stem_bytes);

		added.key = hash_bytes(1, (const uint8_t *)path, bytes);
		added.name_bytes = bytes > 1 ? bytes - 1 : added.name_bytes;
	} else {
		added.key = series_key(path);
		added.family = family_of(name);
	}
	while (i < recordings->count && recordings->items[i].key != added.key)
		i++;
	if (i == RECORDINGS_MAX) {
		recordings->are_too_many = true;
		return 0;
	}
	if (i == recordings->count)
		recordings->items[recordings->count++] = added;
	recordings->items[i].file_count++;
	return i + 1;
}
