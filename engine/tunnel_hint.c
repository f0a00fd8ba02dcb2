#include "engine/tunnel_hint.h"

#include "capture/file/files.h"
#include "steer/filter/filter.h"

static enum route_result sample_and_route(struct router *router, unsigned worker,
					  struct batch *batch, uint64_t *matched, struct error *err)
{
	struct tunnel_hint *hint = CONTAINER_OF(router, struct tunnel_hint, router);
	enum route_result result = hint->next->route(hint->next, worker, batch, matched, err);

	if (*matched)
		hint->samples->next_batch = UINT64_MAX;
	tunnel_sample_offer(hint->samples, batch);
	return result;
}

struct listener {
	struct tunnel_sample *sample;
	unsigned interface_index;
};

static int start_listener(void *context, struct error *err)
{
	const struct listener *listener = context;

	(void)err;
	tunnel_sample_listen(listener->sample, (int)listener->interface_index);
	return 0;
}

struct router *tunnel_hint_start(struct tunnel_hint *hint, const struct daemon_config *config,
				 const struct session *session, struct router *router)
{
	const struct sources *sources = &session->sources;
	struct error ignored;

	hint->is_wanted = !config->rules_path && !filter_text_is_empty(config->filter) &&
			  !filter_text_tests_tunnels(config->filter);
	if (!hint->is_wanted)
		return router;
	for (unsigned i = 0; i < SOURCES_MAX; i++)
		hint->samples[i].stripped = config->decap;
	for (unsigned i = 0; i < sources->config.interface_count; i++)
		netns_run(sources->attached[i].netns, start_listener,
			  &(struct listener){ &hint->samples[i],
					      sources->attached[i].live.config.interface.index },
			  &ignored);
	if (!session_is_replay(session))
		return router;
	hint->next = router;
	hint->router = *router;
	hint->router.route = sample_and_route;
	return &hint->router;
}

static bool has_matched(const struct workers *workers)
{
	for (unsigned i = 0; i < workers->count; i++)
		if (counter_read(&workers->all[i].matched))
			return true;
	return false;
}

static void tell(struct tunnel_hint *hint, const struct session *session)
{
	struct source *files = session->sources.files;
	const struct listed_file *first = files ? file_source_input(files, 0) : NULL;
	char kinds[TUNNEL_SET_TEXT_MAX];

	if (first && !hint->samples->packets) /* the indexes have ruled out every packet */
		tunnel_sample_read_file(hint->samples, first->path);
	for (unsigned i = 0; i < SOURCES_MAX; i++) {
		if (!tunnel_sample_is_mostly_tunnels(&hint->samples[i]))
			continue;
		notify(session->config.notifier,
		       "nothing matched, and most packets %s%s are in tunnels: add --decap %s, or "
		       "put the filter in `inner (...)`",
		       files ? "read" : "on ", files ? "" : session_link(session, i)->name,
		       tunnel_set_text(&hint->samples[i].found, kinds));
		return;
	}
}

void tunnel_hint_service(struct tunnel_hint *hint, const struct session *session)
{
	if (!hint->is_wanted)
		return;
	if (has_matched(&session->workers) || session->failed) {
		tunnel_hint_destroy(hint);
		return;
	}
	for (unsigned i = 0; i < session->sources.config.interface_count; i++)
		tunnel_sample_receive(&hint->samples[i]);
	if (session->phase == PHASE_ENDED) {
		tell(hint, session);
		tunnel_hint_destroy(hint);
	}
}

void tunnel_hint_destroy(struct tunnel_hint *hint)
{
	for (unsigned i = 0; i < SOURCES_MAX; i++)
		tunnel_sample_close(&hint->samples[i]);
	hint->is_wanted = false;
}
