#include "fleet/fetch/survey.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/units.h"
#include "fleet/fetch/thread_pool.h"
#include "fleet/s3/input.h"
#include "fleet/s3/s3.h"
#include "format/index/search.h"
#include "writer/archive/name.h"

struct capture_survey {
	const struct survey_request *request;
	struct remote_files *remote;
	pthread_mutex_t unread_lock;
};

/* The packets do not depend on it, so one that cannot be read is none. */
static void read_sidecar(struct shipped_capture *capture)
{
	char url[PATH_MAX], text[SIDECAR_MAX + SIDECAR_WINDOW_MAX];
	struct sidecar sidecar;
	struct error ignored;
	ssize_t bytes;

	snprintf(url, sizeof(url), "%s%s", capture->url, archive_suffixes[ROLE_SIDECAR]);
	bytes = s3_get(url, &(struct s3_object){ 0 }, text, sizeof(text), 0, &ignored);
	if (bytes > 0 && sidecar_parse(text, (size_t)bytes, &sidecar))
		shipped_capture_note_sidecar(capture, &sidecar);
}

static bool index_rules_out(const struct survey_request *request,
			    const struct shipped_capture *capture)
{
	struct input input = { .name = capture->url };
	struct excerpt excerpt = { 0 };
	bool rules_out = false;

	if (!input_handle_open(&input.handle, capture->url, false) &&
	    !excerpt_narrow(&excerpt, &input, request->query))
		rules_out = request->wants_statistics && !capture->is_lossless ? !excerpt.count
									       : !excerpt.may_match;
	excerpt_destroy(&excerpt);
	input_handle_close(&input.handle);
	return rules_out;
}

static int take_outline(struct remote_file *file, struct reader *reader, struct error *err)
{
	struct batch batch;
	struct error later; /* the merge will meet it again */

	if (reader_read_one(reader, &batch, &later) == READ_MORE)
		file->first_ns = batch.packets[0].time_ns;
	file->bytes = reader->input.size_bytes;
	file->nano = reader->nano;
	file->is_pcapng = reader->is_pcapng;
	file->link_count = reader->links->count;
	if (!(file->links = calloc(file->link_count + 1, sizeof(*file->links))))
		return fail(err, errno, NULL, "%s", file->path);
	memcpy(file->links, reader->links->links, file->link_count * sizeof(*file->links));
	return 0;
}

/* One that was cut between two packets would look whole. A hook's copy has a size of its own. */
static int check_size(const struct shipped_capture *capture, const struct input *input,
		      struct error *err)
{
	bool is_copy = input->decompressor && strcmp(strrchr(capture->url, '.') ?: "", ".zst") != 0;

	if (is_copy || input->size_bytes >= capture->written_bytes)
		return 0;
	return fail(err, 0, NULL, "%s is cut short: it has %" PRIu64 " of its %" PRIu64 " bytes",
		    capture->url, input->size_bytes, capture->written_bytes);
}

static int peek(struct remote_file *file, const struct shipped_capture *capture, struct error *err)
{
	struct reader reader = { .links = calloc(1, sizeof(*reader.links)),
				 .recording = file->recording,
				 .recorder = file->recorder,
				 .peeks = true };
	int result;

	if (!reader.links)
		return fail(err, errno, NULL, "%s", file->path);
	result = reader_start(&reader, file->path, INPUT_FRUGAL, err);
	result = result ?: take_outline(file, &reader, err);
	result = result ?: check_size(capture, &reader.input, err);
	reader_close(&reader);
	free(reader.links);
	return result;
}

/* A file that is to be read gets links, even if it is cut short. */
static void look_into(void *context, size_t number)
{
	struct capture_survey *survey = context;
	const struct survey_request *request = survey->request;
	struct shipped_capture *capture = &request->captures->all[number];
	bool searches = capture->has_index && index_query_narrows(request->query);
	char index[PATH_MAX];
	struct error why;

	index_path(index, capture->url);
	if (!capture->has_index)
		s3_input_note_missing(index);
	else if (searches)
		s3_input_prefetch(index);
	if (capture->has_unread_sidecar)
		read_sidecar(capture);
	if (!s3_input_check(capture->url, &why) &&
	    ((searches && index_rules_out(request, capture)) ||
	     !peek(&survey->remote->files[number], capture, &why)))
		return;
	pthread_mutex_lock(&survey->unread_lock);
	unread_add(&survey->remote->unread, &why);
	pthread_mutex_unlock(&survey->unread_lock);
}

static void tell_of_captures(const struct notifier *notifier, const struct survey_request *request)
{
	const struct shipped_capture *unindexed = NULL;
	size_t unindexed_count = 0;

	for (size_t i = 0; i < request->captures->count; i++) {
		const struct shipped_capture *capture = &request->captures->all[i];

		if (!capture->has_index && !unindexed_count++)
			unindexed = capture;
		if (capture->holes)
			notify(notifier,
			       "%s had %" PRIu64 " hole%s of %" PRIu64
			       " bytes when it was recovered, so packets are missing",
			       capture->url, capture->holes, plural(capture->holes),
			       capture->hole_bytes);
	}
	if (unindexed && !request->is_quiet && index_query_narrows(request->query))
		notify(notifier,
		       "reading all of %zu capture%s with no index, such as %s; an output's "
		       "`index` option makes them",
		       unindexed_count, plural(unindexed_count), unindexed->url);
}

int remote_files_survey(struct remote_files *remote, const struct survey_request *request,
			struct error *err)
{
	const struct shipped_capture *captures = request->captures->all;
	size_t count = request->captures->count;
	struct capture_survey survey = { request, remote, PTHREAD_MUTEX_INITIALIZER };
	unsigned recording = 0;

	if (!(remote->files = calloc(count + 1, sizeof(*remote->files))))
		return fail(err, errno, "narrow the time window", "cannot list the captures");
	for (size_t i = 0; i < count; i++) {
		recording += !i || strcmp(captures[i - 1].recorder, captures[i].recorder) != 0;
		remote->files[i] = (struct remote_file){ .path = captures[i].url,
							 .recorder = captures[i].recorder,
							 .recording = recording };
	}
	if (thread_pool_run(&(struct thread_pool){ .job = look_into,
						   .context = &survey,
						   .item_count = count },
			    err))
		return -1;
	for (size_t i = 0; i < count; i++)
		if (remote->files[i].links)
			remote->files[remote->count++] = remote->files[i];
	tell_of_captures(remote->unread.notifier, request);
	return 0;
}

void remote_files_free(struct remote_files *remote)
{
	for (size_t i = 0; i < remote->count; i++)
		free(remote->files[i].links);
	free(remote->files);
}
