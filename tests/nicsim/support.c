#include "tests/nicsim/support.h"

#include <ctype.h>
#include <err.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

long must(long result, const char *format, ...)
{
	va_list arguments;

	if (result >= 0)
		return result;
	va_start(arguments, format);
	vwarn(format, arguments);
	va_end(arguments);
	exit(EXIT_OWN_FAILURE);
}

void *allocate(size_t bytes)
{
	void *memory = calloc(1, bytes);

	if (!memory)
		err(EXIT_OWN_FAILURE, "cannot allocate %zu bytes", bytes);
	return memory;
}

void *grow(void *array, size_t *capacity, size_t count, size_t element_bytes)
{
	size_t old = *capacity;
	char *grown;

	if (count <= old)
		return array;
	*capacity = MAX(count, 2 * old);
	grown = reallocarray(array, *capacity, element_bytes);
	if (!grown)
		err(EXIT_OWN_FAILURE, "cannot allocate %zu bytes", *capacity * element_bytes);
	memset(grown + old * element_bytes, 0, (*capacity - old) * element_bytes);
	return grown;
}

bool number_parse(const char *text, uint64_t *number)
{
	char *end;

	errno = 0;
	*number = strtoull(text, &end, 10);
	return isdigit((unsigned char)*text) && !*end && !errno;
}

uint64_t proc_number(int tid, const char *file, const char *label)
{
	uint64_t number = 0;
	char line[256], *end;
	FILE *stream;

	snprintf(line, sizeof(line), "/proc/%d/%s", tid, file);
	stream = fopen(line, "re");
	if (!stream)
		return 0;
	while (fgets(line, sizeof(line), stream)) {
		const char *value = line + strlen(label);

		if (strncmp(line, label, strlen(label)) != 0)
			continue;
		number = strtoull(value, &end, 10);
		if (end == value)
			number = UINT64_MAX;
		break;
	}
	fclose(stream);
	return number;
}
