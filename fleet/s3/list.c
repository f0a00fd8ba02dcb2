/* Lists objects page by page, for s3.h. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fleet/s3/call.h"

struct object_list {
	struct s3_call call;
	char *token; /* of the page that is asked for, or NULL for the first */
};

/* A list that went round in a circle, or ended early, must not pass for whole. */
static int judge_page(void *context, struct error *err)
{
	struct object_list *list = context;
	const struct s3_answer *page = &list->call.answer;

	if (page->is_truncated && (!page->next_token || !*page->next_token ||
				   (list->token && !strcmp(list->token, page->next_token))))
		return s3_call_garbled(&list->call, err, "does not say where the list goes on");
	return 0;
}

static int compare_keys(const void *left, const void *right)
{
	return strcmp(((const struct s3_entry *)left)->key, ((const struct s3_entry *)right)->key);
}

static int visit_page(const struct s3_listing *listing, const struct s3_name *prefix,
		      struct s3_answer *page, struct error *err)
{
	int result = 0;

	if (page->count) /* folders come apart from objects */
		qsort(page->entries, page->count, sizeof(*page->entries), compare_keys);
	for (size_t i = 0; !result && i < page->count; i++) {
		const struct s3_entry *entry = &page->entries[i];
		char *url;

		/*
		 * What is listed may be deleted, so the store is not trusted to keep to the prefix.
		 */
		if (strncmp(entry->key, prefix->key, strlen(prefix->key)) != 0)
			continue;
		if (asprintf(&url, S3_SCHEME "%s/%s", prefix->bucket, entry->key) < 0)
			return fail(err, ENOMEM, NULL, "cannot list %s", prefix->url);
		if (!listing->after || strcmp(url, listing->after) > 0)
			result = listing->visit(listing->context, url,
						entry->is_folder ? NULL : &entry->object, err);
		free(url);
	}
	return result;
}

int s3_list(const struct s3_listing *listing, struct error *err)
{
	struct s3_name prefix, after = { 0 };
	struct object_list list = { 0 };
	int result;

	if (s3_name_of_prefix(&prefix, listing->prefix, err) ||
	    (listing->after && s3_name_of_prefix(&after, listing->after, err)))
		return -1;
	do {
		list.call = (struct s3_call){
			.action = "list",
			.name = &prefix,
			.is_on_bucket = true,
			.query = { { "continuation-token", list.token },
				   { "delimiter", listing->by_folder ? "/" : NULL },
				   { "encoding-type", "url" },
				   { "list-type", "2" },
				   { "prefix", prefix.key },
				   { "start-after", list.token ? NULL : after.key } },
			.http.context = &list,
			.root = "ListBucketResult",
			.judge = judge_page,
		};
		result = s3_call_make(&list.call, err)
				 ?: visit_page(listing, &prefix, &list.call.answer, err);
		free(list.token);
		list.token = NULL;
		if (!result && list.call.answer.is_truncated) {
			list.token = list.call.answer.next_token;
			list.call.answer.next_token = NULL;
		}
		s3_call_free(&list.call);
	} while (list.token);
	return MIN(result, 0);
}
