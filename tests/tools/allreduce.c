/*
 * allreduce: simulates NCCL's ring all-reduce on a leaf-and-spine RoCE fabric with one planted
 * fault, and writes what a mirror of every host's switch port would capture. It prints the truth as
 * JSON. All that the options leave open is drawn from the seed. It shares no code with rcap.
 * The simulation itself is in ring/.
 *
 * NCCL: each host sends slices to the next, on several channels, as WRITEs split over the channel's
 * QPs. A slice waits for the receiver's clear-to-send, and for an earlier slice from the previous
 * host, so one slow host slows all. Every QP started at PSN 0, long before the capture.
 *
 * RC: go-back-N after a NAK or a timeout, with seven retries. With adaptive routing, data between
 * leaves takes any spine, and the responder lets a gap stand for a while before it sends the NAK.
 *
 * The capture ends after ten seconds or, unless a host dies, after -n packets. With -e the mirror
 * makes no copies and the recorder loses nothing; -o turns adaptive routing off; -u puts all QPs on
 * one UDP port. With -d there is no mirror: FILE is a directory, into which each host writes a
 * capture of its own, by its own clock.
 */
#include <err.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/tools/ring/simulation.h"
#include "tests/tools/support/stream.h"

#define USAGE "usage: allreduce [-s SEED] [-f FAULT] [-n PACKETS] [-H HOSTS] [-deou] FILE"

static const char *const fault_names[] = { "none", "lossy_link", "slow_receiver", "wrong_priority",
					   "dead_peer" };

static void print_pairs(void)
{
	char address[HOST_ADDRESS_MAX], other[HOST_ADDRESS_MAX];

	for (unsigned n = 0; n < plan.hosts * CHANNELS * plan.split; n++) {
		const struct host *host = &hosts[n / plan.split / CHANNELS];
		const struct qp *qp =
			&host->channels[n / plan.split % CHANNELS].out[n % plan.split];

		printf("%s[[\"%s\", %u], [\"%s\", %u]]", n ? ", " : "",
		       roce_capture_address(&capture, host->number, address), qp->number,
		       roce_capture_address(&capture, qp->peer->host->number, other),
		       qp->peer->number);
	}
}

static void print_truth(void)
{
	const struct host *host = plan.culprit;
	const struct {
		const char *name;
		uint64_t value;
	} figures[] = {
		{ "packets", tally.packets },
		{ "copies", tally.copies },
		{ "naks", tally.naks },
		{ "cnps", tally.cnps },
		{ "ecn_ce", tally.marks },
		{ "pfc_frames", tally.pauses },
		{ "dropped", tally.dropped },
		{ "timeouts", tally.timeouts },
		{ "capture_lost", capture.lost },
		{ "capture_lost_stated", capture.lost_stated },
		{ "uplink_loss_ppm", host->uplink_loss_ppm },
		{ "downlink_loss_ppm", host->downlink_loss_ppm },
		{ "latency_ns", host->latency_ns },
		{ "first_timeout_ns", plan.first_timeout_ns },
		{ "dies_before", plan.dies_before },
	};
	char address[HOST_ADDRESS_MAX];

	printf("{\"fault\": \"%s\", ", fault_names[plan.fault]);
	if (plan.fault != NONE)
		printf("\"host\": \"%s\", ", roce_capture_address(&capture, host->number, address));
	for (size_t i = 0; i < sizeof(figures) / sizeof(*figures); i++)
		printf("\"%s\": %" PRIu64 ", ", figures[i].name, figures[i].value);
	printf("\"pairs\": [");
	print_pairs();
	printf("]}\n");
}

static enum fault fault_named(const char *name)
{
	for (enum fault fault = NONE; fault < FAULTS; fault++)
		if (!strcmp(name, fault_names[fault]))
			return fault;
	errx(2, "-f takes none, lossy_link, slow_receiver, wrong_priority or dead_peer");
}

static void read_options(int argc, char **argv)
{
	for (int option; (option = getopt(argc, argv, "s:f:n:H:deou")) != -1;) {
		if (option == 's')
			random_state = option_number(option, optarg, 0, UINT32_MAX) << 32;
		else if (option == 'f')
			plan.fault = fault_named(optarg);
		else if (option == 'n')
			plan.packets = option_number(option, optarg, 1, UINT32_MAX);
		else if (option == 'H')
			plan.hosts = option_number(option, optarg, 2, HOSTS_MAX);
		else if (option == 'd')
			plan.hosts_capture = plan.is_exact = true;
		else if (option == 'e')
			plan.is_exact = true;
		else if (option == 'o')
			plan.is_in_order = true;
		else if (option == 'u')
			plan.has_one_port = true;
		else
			errx(2, USAGE);
	}
	if (optind != argc - 1)
		errx(2, USAGE);
}

static void begin_file(struct roce_capture *file, const char *path)
{
	file->file = fopen(path, "w");
	if (!file->file)
		err(2, "%s", path);
	roce_capture_begin(file);
}

/* Named after the host. Clocks are off by microseconds or by seconds. */
static void begin_host_file(struct host *host, const char *directory)
{
	char address[HOST_ADDRESS_MAX], path[PATH_MAX];
	uint64_t error_ns = draw_scale(1 * US, 22);

	host->epoch_ns += one_in(2) ? error_ns : -error_ns;
	host->late_ns = draw(0, 100 * US);
	host->capture = capture;
	snprintf(path, sizeof(path), "%s/%s.pcapng", directory,
		 roce_capture_address(&capture, host->number, address));
	begin_file(&host->capture, path);
}

int main(int argc, char **argv)
{
	unsigned host_files;

	read_options(argc, argv);
	draw_plan();
	host_files = plan.hosts_capture ? plan.hosts : 0;
	for (unsigned i = 0; i < host_files; i++)
		begin_host_file(&hosts[i], argv[optind]);
	if (!host_files)
		begin_file(&capture, argv[optind]);
	while (agenda_step(&agenda, end_ns))
		;
	for (unsigned i = 0; i < host_files; i++)
		roce_capture_end(&hosts[i].capture);
	if (!host_files)
		roce_capture_end(&capture);
	print_truth();
	return 0;
}
