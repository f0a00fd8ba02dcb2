#include "cli/args/words.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "steer/filter/filter.h"

int string_list_add(struct string_list *list, const char *text, struct error *err)
{
	if (!ARRAY_RESERVE(list->items, list->capacity, list->count + 1) ||
	    !(list->items[list->count] = strdup(text)))
		return fail(err, errno, NULL, "%s", text);
	list->count++;
	return 0;
}

void string_list_free(struct string_list *list)
{
	while (list->count)
		free(list->items[--list->count]);
	free(list->items);
}

int filter_add_word(char **filter, const char *word, struct error *err)
{
	char *joined;

	if (asprintf(&joined, "%s%s%s", *filter ? *filter : "", *filter ? " " : "", word) < 0)
		return fail(err, errno, NULL, "cannot hold the filter");
	free(*filter);
	*filter = joined;
	return strlen(joined) > FILTER_BYTES_MAX
		       ? fail(err, 0, NULL, "the filter is longer than %d bytes", FILTER_BYTES_MAX)
		       : 0;
}

int filter_add_words(char **filter, char *const *words, int count, struct error *err)
{
	for (int i = 0; i < count; i++)
		if (filter_add_word(filter, words[i], err))
			return -1;
	return *filter ? 0 : filter_add_word(filter, "", err);
}
