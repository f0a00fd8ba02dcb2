#include "cli/flows/packets.h"

#include <signal.h>

bool flows_judge_records(const struct daemon_config *config)
{
	return !config->literal_vlan && filter_suits_records(config->filter);
}

static bool were_stripped(const struct catalog *catalog)
{
	bool any = false;

	for (size_t i = 0; i < catalog->flow_count; i++) {
		const struct stored_file *file = &catalog->files[i];

		if (!file->has_sidecar || file->sidecar.recovered)
			continue;
		if (!file->sidecar.scope.decap)
			return false;
		any = true;
	}
	return any;
}

const char *flows_need_packets(const struct daemon_config *config, const struct catalog *catalog)
{
	if (!flows_judge_records(config))
		return "the filter needs more than a flow record holds";
	if (config->decap.kinds && !were_stripped(catalog))
		return "--decap needs what is inside the tunnels";
	if (config->dedup_ns)
		return "--dedup compares packets";
	if (config->output.packets_max)
		return "-c counts packets";
	return config->files.stats ? "--stats counts packets" : NULL;
}

void flows_prepare_reading(struct packet_reading *reading, struct flow_search *search,
			   const struct options *options)
{
	struct daemon_config *config = &reading->options.capture;

	*reading = (struct packet_reading){ .options = *options };
	/* A live filter steers, and -c counts what it passes: both keep the one that was typed. */
	if (search->filter.filter && options->files.count && !config->output.packets_max) {
		record_filter_for_packets(&search->filter, reading->filter);
		config->filter = reading->filter;
	}
	config->flows.count = 0; /* it would pick tunnels for the flows inside them */
	config->interface.unfiltered = filter_text_is_empty(config->filter);
	config->session.sources.window = flow_search_packet_window(search);
	if (search->catalog.flow_count)
		config->session.sources.choice =
			(struct file_choice){ .leaves_out = flow_search_leaves_out,
					      .context = search };
	config->output.kind = &output_to_caller;
	config->output.open_sink = flow_search_open_sink;
	config->output.context = search;
	config->output.format.flows = true;
}

int flows_read_packets(struct packet_reading *reading)
{
	struct main_loop loop = { .options = &reading->options,
				  .is_part_of_search = true,
				  .service = reading->service };
	sigset_t signals;
	int status;

	pthread_sigmask(SIG_BLOCK, NULL, &signals);
	status = main_loop_run(&loop);
	reading->was_interrupted = loop.interrupted_ns;
	reading->has_run = loop.session && loop.session->phase == PHASE_ENDED;
	main_loop_destroy(&loop);
	pthread_sigmask(SIG_SETMASK, &signals, NULL);
	return status;
}
