#include "fleet/fetch/fetch.h"

#include <errno.h>
#include <stdlib.h>

#include "fleet/fetch/survey.h"
#include "fleet/s3/s3.h"
#include "format/index/ahead.h"
#include "format/index/search.h"

struct upcoming_file {
	const struct remote_file *file;
};

static int compare_starts(const void *left, const void *right)
{
	const struct remote_file *a = ((const struct upcoming_file *)left)->file;
	const struct remote_file *b = ((const struct upcoming_file *)right)->file;

	return COMPARE(a->first_ns, b->first_ns) ?: COMPARE(a, b);
}

/* Does what the merge will do first, so that it finds those bytes in the cache. */
static void read_start(void *context, size_t number)
{
	static const struct extent whole = { .end = UINT64_MAX };
	struct fetch *fetch = context;
	const struct index_query *query = atomic_load(&fetch->query);
	struct excerpt excerpt = { 0 };
	struct input input;
	struct error later;

	if (number < atomic_load(&fetch->opened_count))
		return;
	if (!input_open(&input, fetch->upcoming[number].file->path, INPUT_FAST, &later)) {
		if (index_query_narrows(query))
			excerpt_narrow(&excerpt, &input, query);
		if (number >= atomic_load(&fetch->opened_count))
			ahead_of_opening(&input, excerpt.narrowed ? excerpt.extents : &whole,
					 excerpt.narrowed ? excerpt.count : 1, excerpt.entries,
					 excerpt.entry_count);
	}
	excerpt_destroy(&excerpt);
	input_close(&input);
}

/* The merge changes its query at most once, and frees the old one, so the pool gets copies. */
static void follow_query(struct fetch *fetch, const struct index_query *query)
{
	const struct index_query *present = atomic_load(&fetch->query);
	struct index_query *copy = &fetch->queries[present == &fetch->queries[0]];

	if (present == &fetch->queries[1] ||
	    (present == &fetch->queries[0] && query->terms == fetch->query_terms) ||
	    index_query_copy(copy, query))
		return;
	fetch->query_terms = query->terms;
	atomic_store(&fetch->query, copy);
}

/* The files ahead are few at first, since the search may end early or learn to skip them. */
static void will_open(struct remote_files *remote, const struct index_query *query)
{
	struct fetch *fetch = CONTAINER_OF(remote, struct fetch, remote);
	size_t opened = ++fetch->opened_count;

	follow_query(fetch, query);
	thread_pool_allow(&fetch->pool, opened + MIN(4 * opened, POOL_THREADS));
}

int fetch_prepare(struct fetch *fetch, struct daemon_config *config,
		  const struct notifier *notifier, struct error *err)
{
	struct survey_request request = { &fetch->captures, &fetch->sought.query,
					  config->pcapng && config->output.path, fetch->is_quiet };
	struct remote_files *remote = &fetch->remote;

	remote->unread.notifier = notifier;
	remote->will_open = will_open;
	if (fetch->captures.count && s3_start(err))
		return -1;
	sought_note_flows(&fetch->sought, config);
	shipped_captures_sort(&fetch->captures);
	if (remote_files_survey(remote, &request, err))
		return -1;
	if (!(fetch->upcoming = calloc(remote->count + 1, sizeof(*fetch->upcoming))))
		return fail(err, errno, "narrow the time window", "cannot list the captures");
	for (size_t i = 0; i < remote->count; i++)
		fetch->upcoming[i].file = &remote->files[i];
	qsort(fetch->upcoming, remote->count, sizeof(*fetch->upcoming), compare_starts);
	config->session.sources.choice = (struct file_choice){ .remote = remote };
	fetch->query = &fetch->sought.query;
	fetch->pool = (struct thread_pool){ .job = read_start,
					    .context = fetch,
					    .item_count = remote->count };
	return thread_pool_start(&fetch->pool, err);
}

void fetch_destroy(struct fetch *fetch)
{
	thread_pool_stop(&fetch->pool);
	for (size_t i = 0; i < ARRAY_SIZE(fetch->queries); i++)
		index_query_destroy(&fetch->queries[i]);
	free(fetch->upcoming);
	remote_files_free(&fetch->remote);
	shipped_captures_free(&fetch->captures);
	sought_destroy(&fetch->sought);
}
