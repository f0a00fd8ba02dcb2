#include "writer/name_glob.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* Returns the field's last character. */
static const char *put_field(char **end, const char *percent)
{
	const char *field = percent + 1 + strspn(percent + 1, "_-^#EO0123456789");

	*end = stpcpy(*end, *field == 'D' ? "*/*/*" : "*");
	return field;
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
			at = put_field(&end, at);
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
