#include "format/pcap/annotations.h"

#include <stdlib.h>

struct annotation *annotation_new(struct annotations *annotations, size_t bytes)
{
	struct annotation *annotation;

	if (sizeof(*annotation) + bytes > ANNOTATIONS_BYTES_MAX - annotations->bytes ||
	    !(annotation = malloc(sizeof(*annotation) + bytes)))
		return NULL;
	annotations->bytes += sizeof(*annotation) + bytes;
	atomic_init(&annotation->next, NULL);
	annotation->bytes = bytes;
	return annotation;
}

void annotation_free(struct annotations *annotations, struct annotation *annotation)
{
	if (annotation)
		annotations->bytes -= sizeof(*annotation) + annotation->bytes;
	free(annotation);
}

void annotation_list_add(struct annotation_list *list, struct annotation *annotation)
{
	atomic_store(list->last ? &list->last->next : &list->first, annotation);
	list->last = annotation;
}

const struct annotation *annotation_list_next(const struct annotation_list *list,
					      const struct annotation *previous)
{
	return previous ? previous->next : list->first;
}

static void free_list(struct annotation_list *list)
{
	for (struct annotation *at = list->first, *next; at; at = next) {
		next = at->next;
		free(at);
	}
}

void annotations_free(struct annotations *annotations)
{
	if (!annotations)
		return;
	for (unsigned i = 0; i < LINKS_MAX; i++)
		free(annotations->interfaces[i]);
	free_list(&annotations->statistics);
	free_list(&annotations->blocks);
	free(annotations);
}
