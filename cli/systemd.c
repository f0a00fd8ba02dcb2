#include "cli/systemd.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "base/escape.h"
#include "base/units.h"
#include "cli/term/console.h"
#include "cli/term/report.h"

#define STATUS_PERIOD_NS (2 * NS_PER_S)
/* How long a stop waits for hooks. A restart records nothing until the old process has gone. */
#define HOOK_GRACE_NS (5 * NS_PER_S)

enum { PINGS_PER_TIMEOUT = 4, NAMED_SOURCES_MAX = 4 };

/* Whether every worker has gone round, or ended, since `rounds` was last brought up to date. */
static bool workers_have_moved(const struct workers *workers, uint64_t rounds[WORKERS_MAX])
{
	uint64_t now[WORKERS_MAX];

	for (unsigned i = 0; i < workers->count; i++) {
		now[i] = counter_read(&workers->all[i].rounds);
		if (now[i] == rounds[i] && !atomic_load(&workers->all[i].ended))
			return false;
	}
	memcpy(rounds, now, workers->count * sizeof(*now));
	return true;
}

/* Falls silent if a worker hangs, and systemd then acts on its WatchdogSec=. */
static void ping_watchdog(void *argument)
{
	const struct systemd *systemd = argument;
	struct timespec period = timespec_from_ns(systemd->ping_period_ns);
	struct pollfd dismissal = { systemd->dismiss_fd, POLLIN, 0 };
	uint64_t rounds[WORKERS_MAX] = { 0 };

	while (ppoll(&dismissal, 1, &period, NULL) <= 0)
		if (workers_have_moved(&systemd->session->workers, rounds))
			sd_notify(0, "WATCHDOG=1");
}

static int start_watchdog(struct systemd *systemd, struct error *err)
{
	const struct thread_config config = {
		.role = "alive",
		.cpus = &systemd->session->workers.placement.others,
		.body = ping_watchdog,
		.argument = systemd,
	};
	uint64_t timeout_us;

	if (sd_watchdog_enabled(0, &timeout_us) <= 0)
		return 0;
	systemd->ping_period_ns = timeout_us * 1000 / PINGS_PER_TIMEOUT;
	systemd->dismiss_fd = eventfd(0, EFD_CLOEXEC);
	if (systemd->dismiss_fd < 0)
		return fail(err, errno, NULL, "cannot feed the watchdog");
	if (!thread_start(&systemd->watchdog, &config, err))
		return 0;
	close(systemd->dismiss_fd);
	return -1;
}

/* Interfaces that rcap is waiting for matter most, so they are named even among many. */
static void describe_sources(FILE *stream, const struct stats *stats)
{
	for (unsigned i = 0; i < stats->source_count; i++) {
		const struct source_stats *source = &stats->sources[i];

		if (source->waiting)
			fprintf(stream, "Waiting for %s. ", ESCAPED(source->name));
		else if (stats->source_count <= NAMED_SOURCES_MAX)
			fprintf(stream, "Recording %s (%s). ", ESCAPED(source->name),
				source->backend);
	}
}

static void send_status(struct systemd *systemd)
{
	struct stats stats;
	uint64_t written;
	char losses[REPORT_LOSS_TEXT_MAX], *text = NULL;
	size_t bytes;
	FILE *stream = open_memstream(&text, &bytes);

	systemd->status_due_ns = clock_steady_ns() + STATUS_PERIOD_NS;
	if (!stream)
		return;
	session_stats(systemd->session, &stats);
	written = stats_output_total(&stats).written;
	if (systemd->stopping_since_ns)
		fputs("Stopping. ", stream);
	else
		describe_sources(stream, &stats);
	fprintf(stream, "%" PRIu64 " packet%s written, %s", written, plural(written),
		report_loss_text(&stats, losses));
	if (stats.hook_failures)
		fprintf(stream, ", %" PRIu64 " on-close failure%s", stats.hook_failures,
			plural(stats.hook_failures));
	if (systemd->last_reload_failed)
		fputs(". The last reload failed", stream);
	if (!fclose(stream))
		sd_notifyf(0, "STATUS=%s", text);
	free(text);
}

int systemd_begin(struct systemd *systemd, struct session *session, struct error *err)
{
	if (!getenv("NOTIFY_SOCKET") || session_is_replay(session))
		return 0;
	systemd->session = session;
	if (start_watchdog(systemd, err))
		return -1;
	send_status(systemd);
	sd_notify(0, "READY=1");
	return 0;
}

/* Once only hooks are left, stops as a second Ctrl-C would. */
static void abandon_hooks(struct session *session)
{
	uint64_t pending = session->hooks ? hooks_pending(session->hooks) : 0;

	if (!pending || session->interruptions > 1 ||
	    !output_set_has_ended(&session->outputs, true))
		return;
	console_warn("stopping without waiting for %" PRIu64 " on-close run%s", pending,
		     plural(pending));
	while (session->interruptions < 2)
		session_interrupt(session);
}

void systemd_service(struct systemd *systemd)
{
	uint64_t now_ns = clock_steady_ns();

	if (!systemd->session)
		return;
	if (systemd->session->phase != PHASE_RUNNING && !systemd->stopping_since_ns) {
		systemd->stopping_since_ns = systemd->status_due_ns = now_ns;
		sd_notify(0, "STOPPING=1");
	}
	if (systemd->stopping_since_ns && now_ns - systemd->stopping_since_ns > HOOK_GRACE_NS)
		abandon_hooks(systemd->session);
	if (now_ns >= systemd->status_due_ns)
		send_status(systemd);
}

void systemd_note_reload(struct systemd *systemd, bool succeeded)
{
	systemd->last_reload_failed = !succeeded;
	systemd->status_due_ns = 0;
}

void systemd_end(struct systemd *systemd)
{
	if (!systemd->watchdog.started)
		return;
	eventfd_write(systemd->dismiss_fd, 1);
	thread_join(&systemd->watchdog);
	close(systemd->dismiss_fd);
}
