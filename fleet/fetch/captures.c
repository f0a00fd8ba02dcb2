#include "fleet/fetch/captures.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "capture/file/inventory.h"

/* `rcap run` keeps each output's files in a directory of that name. */
static char *local_path_of(const char *url)
{
	const char *name = basename(url);
	int bytes = (int)output_name_length(name);
	char *path;

	return asprintf(&path, "%.*s%s%s", bytes, name, bytes ? "/" : "", name) < 0 ? NULL : path;
}

static void free_strings(struct shipped_capture *capture)
{
	free(capture->url);
	free(capture->recorder);
	free(capture->local_path);
}

int shipped_captures_add(struct shipped_captures *list, struct shipped_capture capture,
			 struct error *err)
{
	capture.local_path = local_path_of(capture.url);
	capture.url = strdup(capture.url);
	capture.recorder = strdup(capture.recorder);
	if (capture.url && capture.recorder && capture.local_path &&
	    ARRAY_APPEND(list->all, list->count, list->capacity, capture))
		return 0;
	free_strings(&capture);
	return fail(err, ENOMEM, "narrow the time window", "cannot list the captures");
}

void shipped_capture_note_sidecar(struct shipped_capture *capture, const struct sidecar *sidecar)
{
	capture->has_unread_sidecar = false;
	capture->is_lossless = !sidecar->lost && !sidecar->may_lack_more;
	capture->written_bytes = sidecar->bytes;
	capture->holes = sidecar->holes;
	capture->hole_bytes = sidecar->damaged_bytes;
}

int shipped_captures_add_file(struct shipped_captures *list, const struct shipped_file *file,
			      struct error *err)
{
	struct shipped_capture capture = { .url = (char *)file->url,
					   .recorder = (char *)file->recorder,
					   .span = file->span,
					   .has_index = file->index_bytes };

	if (file->has_sidecar)
		shipped_capture_note_sidecar(&capture, &file->sidecar);
	return shipped_captures_add(list, capture, err);
}

static int compare_captures(const void *left, const void *right)
{
	const struct shipped_capture *a = left, *b = right;

	return strcmp(a->recorder, b->recorder)
		       ?: strverscmp(a->local_path, b->local_path)
		       ?: strcmp(a->url, b->url);
}

void shipped_captures_sort(struct shipped_captures *list)
{
	if (list->count)
		qsort(list->all, list->count, sizeof(*list->all), compare_captures);
}

void shipped_captures_free(struct shipped_captures *list)
{
	for (size_t i = 0; i < list->count; i++)
		free_strings(&list->all[i]);
	free(list->all);
	*list = (struct shipped_captures){ 0 };
}
