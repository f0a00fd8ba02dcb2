#include "engine/capture.h"

#include <errno.h>
#include <stdlib.h>

#include "capture/files.h"
#include "engine/filter_query.h"
#include "engine/filter_router.h"

struct capture {
	struct session session;
	struct filter_router router;
};

static int compile_filter(struct capture *capture, const struct capture_config *config,
			  struct error *err)
{
	const struct sources_config *sources = &config->session.sources;
	struct filter_router *router = &capture->router;

	router->text = config->filter;
	router->literal_vlan = config->literal_vlan;
	router->links = &capture->session.sources.links;
	router->notifier = config->session.notifier;
	for (unsigned i = 0; i < sources->interface_count; i++)
		router->takes |= sources->interfaces[i].tap == TAP_TAKE;
	return filter_router_init(router, err);
}

static int narrow_files(struct capture *capture, struct error *err)
{
	struct source *files = capture->session.sources.files;

	for (unsigned i = 0; files && i < capture->router.compiled_count; i++)
		if (query_add_filter(file_source_query(files), capture->router.compiled[i], err))
			return -1;
	return 0;
}

static int prepare_session(struct capture *capture, const struct capture_config *config,
			   struct error *err)
{
	const struct output_config *output = &config->output;
	char path[PATH_MAX];
	struct session_needs needs = {
		.destination = {
			.path = output->path && strcmp(output->path, "-") != 0 ? path : NULL,
			/* A hook such as gzip makes files beside its own. */
			.series = rotation_is_on(&output->rotation) || output->format.index ||
				  (output->hook && !config->session.user),
			.ring_files = output->rotation.bytes ? output->rotation.files : 0,
		},
		.hooks = output->hook,
	};

	if (output->path && output_stripe_path(output, 0, path, err))
		return -1;
	return session_prepare(&capture->session, &needs, err);
}

static int add_output(struct capture *capture, const struct capture_config *config,
		      struct error *err)
{
	struct session *session = &capture->session;
	struct output_config wanted = config->output;
	struct output *output;

	session_complete_format(session, &wanted, config->pcapng);
	wanted.format.filter = config->filter;
	if (session_is_replay(session)) {
		capture->router.packets_left = wanted.packets_max;
		wanted.packets_max = 0;
	}
	output = session_add_output(session, &wanted, err);
	return output ? filter_router_connect(&capture->router, output, session->crew.count, err)
		      : -1;
}

struct capture *capture_prepare(const struct capture_config *config, struct error *err)
{
	struct capture *capture = calloc(1, sizeof(*capture));

	if (!capture) {
		fail(err, errno, NULL, "cannot allocate a capture");
		return NULL;
	}
	if (session_init(&capture->session, &config->session, err) ||
	    compile_filter(capture, config, err) || narrow_files(capture, err) ||
	    prepare_session(capture, config, err) || add_output(capture, config, err)) {
		capture_free(capture);
		return NULL;
	}
	return capture;
}

void capture_free(struct capture *capture)
{
	if (!capture)
		return;
	session_destroy(&capture->session);
	filter_router_destroy(&capture->router);
	free(capture);
}

struct session *capture_session(struct capture *capture)
{
	return &capture->session;
}

int capture_start(struct capture *capture, struct error *err)
{
	return session_start(&capture->session, &capture->router.router,
			     filter_router_planner(&capture->router), err);
}
