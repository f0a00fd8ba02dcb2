#include "cli/report.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/units.h"
#include "cli/console.h"

enum { SUMMARY_BYTES = 800 };

static void explain_losses(const struct accounts *accounts, const struct writer_counts *total)
{
	uint64_t adapter = accounts_lost_at_sources(accounts) - accounts->lost.kernel;

	if (adapter)
		console_say("%" PRIu64 " of the dropped found the adapter's queue full: try more "
			    "--queues or a larger -B",
			    adapter);
	if (total->lost_buffer)
		console_say("%" PRIu64
			    " of the dropped found rcap's buffers full: the output was too slow",
			    total->lost_buffer);
	if (total->lost_disk)
		console_say("%" PRIu64 " of the dropped could not be written", total->lost_disk);
	if (accounts_suggest_loss(accounts))
		console_say(
			"the adapter's out_of_buffer, which all its verbs programs share, rose by "
			"%" PRIu64
			": those packets may be missing; try more --queues or a larger -B",
			accounts->lost.out_of_buffer);
	else if (accounts->lost.adapter == LOSS_UNKNOWN)
		console_say("the adapter did not count this capture's drops%s",
			    accounts->lost.out_of_buffer
				    ? ", so there may have been more"
				    : "; its shared out_of_buffer did not rise");
}

/* A plain capture ends at the first, with an error that says so. */
static void explain_outages(const struct accounts *accounts)
{
	for (unsigned i = 0; accounts->rules && i < accounts->source_count; i++) {
		const struct source_account *source = &accounts->sources[i];

		if (source->outages)
			console_say("%s had %u outage%s, whose packets are in no count",
				    source->name, source->outages, plural(source->outages));
	}
}

void report_summary(const struct accounts *accounts, bool one_line)
{
	struct writer_counts total = accounts_output_total(accounts);
	uint64_t received = accounts->matched + accounts_lost_at_sources(accounts);
	/* Scripts look for loss on tcpdump's third line, so all of it is there. */
	uint64_t dropped = accounts_lost(accounts), by_interface = 0;
	const char *between = one_line ? ", " : "\n";
	char text[SUMMARY_BYTES];
	int used;

	for (unsigned i = 0; i < accounts->source_count; i++)
		by_interface += accounts->sources[i].interface_drops.total;
	used = snprintf(text, sizeof(text),
			"%" PRIu64 " packet%s captured%s%" PRIu64 " packet%s received by filter%s"
			"%" PRIu64 " packet%s dropped by kernel",
			total.written, plural(total.written), between, received, plural(received),
			between, dropped, plural(dropped));
	if (by_interface)
		snprintf(text + used, sizeof(text) - (size_t)used,
			 "%s%" PRIu64 " packet%s dropped by interface", between, by_interface,
			 plural(by_interface));
	if (one_line)
		console_say("%s", text);
	else
		fprintf(stderr, "%s\n", text);
	explain_losses(accounts, &total);
	explain_outages(accounts);
	if (total.late && !one_line)
		console_say("%" PRIu64 " packet%s came too late to be put in time order",
			    total.late, plural(total.late));
}

int report_json(const struct accounts *accounts, int fd, const char *path, struct error *err)
{
	char *json = accounts_json(accounts);
	struct stat status;
	bool failed = !json || fstat(fd, &status) ||
		      (fd != STDOUT_FILENO && S_ISREG(status.st_mode) && ftruncate(fd, 0)) ||
		      dprintf(fd, "%s\n", json) < 0;
	int code = errno;

	free(json);
	if (close(fd) && !failed)
		return fail(err, errno, NULL, "cannot write %s", path);
	return failed ? fail(err, code, NULL, "cannot write %s", path) : 0;
}
