#include "writer/file/name_glob.h"

#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* The letter that follows a % and its flags. */
static const char *field_at(const char *percent)
{
	return percent + 1 + strspn(percent + 1, "_-^#EO0123456789");
}

static int compare_paths(const void *left, const void *right)
{
	return strverscmp(*(char *const *)left, *(char *const *)right);
}

glob_t name_glob(const char *path, bool dated, const char *last)
{
	const char *slash = strrchr(path, '/');
	char pattern[3 * PATH_MAX], *end = pattern;
	glob_t found = { 0 };

	for (const char *at = path; slash && at <= slash; at++) {
		if (dated && *at == '%') {
			at = field_at(at);
			end = stpcpy(end, *at == 'D' || *at == 'x' ? "*/*/*" : "*");
			continue;
		}
		if (strchr("\\*?[", *at))
			*end++ = '\\';
		*end++ = *at;
	}
	stpcpy(end, last);
	if (!glob(pattern, GLOB_NOSORT, NULL, &found))
		qsort(found.gl_pathv, found.gl_pathc, sizeof(*found.gl_pathv), compare_paths);
	return found;
}

/* Not strptime(), which lacks some fields and lets others run on into what follows them. */
static bool field_may_hold(char field, char character)
{
	if (strchr("aAbBchpPrZ%nt", field))
		return character != '/' && character != '.';
	if (strchr("DFRTxXz", field) && strchr(strchr("Dx", field) ? "/" : "-+:", character))
		return true;
	return isdigit((unsigned char)character) || character == ' ';
}

/* Simulates a nondeterministic automaton, since a field may match any number of characters. */
bool name_matches(const char *pattern, bool dated, bool numbered, const char *path)
{
	size_t length = strnlen(path, PATH_MAX);
	bool ends[PATH_MAX + 1] = { true }; /* where in the path the pattern so far could end */

	for (const char *at = pattern; *at; at++) {
		bool is_field = dated && *at == '%' && *field_at(at), before = ends[0];

		at = is_field ? field_at(at) : at;
		ends[0] = false;
		for (size_t i = 0; i < length; i++) {
			bool reached = is_field
					       ? (before || ends[i]) && field_may_hold(*at, path[i])
					       : before && path[i] == *at;

			before = ends[i + 1];
			ends[i + 1] = reached;
		}
	}
	while (numbered && !ends[length] && length && isdigit((unsigned char)path[length - 1]))
		length--;
	return ends[length];
}
