/* Puts a diagnosis into sentences: the answer to "why is the job slow". */
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <string.h>

#include "base/units.h"
#include "cli/rdma/points.h"
#include "cli/rdma/report.h"

/* For printf's arguments. They last until the end of the enclosing block. */
#define TIME(time_ns) rdma_word_time(time_ns, (char[CELL_MAX]){ 0 })
#define SPEED(bits_per_s) word_speed(bits_per_s, (char[CELL_MAX]){ 0 })
#define FIGURE(name) rdma_finding_figure(finding, name)
#define COUNTED(noun) "%.0f " noun "%s"
#define COUNT(name) FIGURE(name), plural((uint64_t)FIGURE(name))

static PRINTF_LIKE(2, 3) void add(char text[FINDING_TEXT_MAX], const char *format, ...)
{
	size_t used = strlen(text);
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text + used, FINDING_TEXT_MAX - used, format, arguments);
	va_end(arguments);
}

static const char *word_speed(uint64_t bits_per_s, char text[CELL_MAX])
{
	snprintf(text, CELL_MAX, "%g Gb/s", (double)bits_per_s / 1e9);
	return text;
}

const char *rdma_word_mac(const uint8_t mac[MAC_BYTES], char text[CELL_MAX])
{
	static const uint8_t unknown[MAC_BYTES];

	snprintf(text, CELL_MAX, "%02x:%02x:%02x:%02x:%02x:%02x", mac[0], mac[1], mac[2], mac[3],
		 mac[4], mac[5]);
	return memcmp(mac, unknown, MAC_BYTES) != 0 ? text : NULL;
}

static void add_peers(char *text, const struct rdma_finding *finding, const char *figure)
{
	if (finding->peer)
		add(text, "%s", finding->peer->address);
	else
		add(text, COUNTED("host"), COUNT(figure));
}

static void word_dead_peer(char *text, const struct rdma_finding *finding)
{
	if (isnan(FIGURE("silent_peers"))) {
		add(text, "%s does not answer ", finding->host->address);
		add_peers(text, finding, "waiting_peers");
	} else {
		add(text, "%s gets no answer from any of its " COUNTED("peer"),
		    finding->host->address, COUNT("silent_peers"));
	}
	add(text,
	    ": " COUNTED("connection") " unanswered, for up to %s, with " COUNTED(
		    "packet") " resent.",
	    COUNT("unanswered"), TIME(FIGURE("silent_ns")), COUNT("retransmits"));
}

static void word_failed(char *text, const struct rdma_finding *finding)
{
	add(text, COUNTED("connection") " from ", COUNT("failed"));
	add_peers(text, finding, "peers");
	add(text, " to %s failed", finding->host->address);
	if (FIGURE("error_naks"))
		add(text, ", with " COUNTED("NAK") " for an error.", COUNT("error_naks"));
	else
		add(text, ": rejected, reset or terminated.");
}

static void word_loss(char *text, const struct rdma_finding *finding)
{
	double losses = FIGURE("losses");

	if (!finding->host)
		add(text, "Packets are lost on %.0f of %.0f paths alike", FIGURE("lossy_paths"),
		    FIGURE("paths"));
	else if (!finding->peer)
		add(text,
		    "Packets are lost between %s and %.0f of its %.0f peers, which points to its "
		    "link",
		    finding->host->address, FIGURE("lossy_paths"), FIGURE("paths"));
	else
		add(text,
		    FIGURE("psn_gaps") || FIGURE("naks")
			    ? "Packets are lost from %s to %s"
			    : "Packets from %s to %s, or their ACKs, are lost",
		    finding->host->address, finding->peer->address);
	add(text,
	    ": %.0f loss%s in " COUNTED("packet") " (" COUNTED("gap") ", " COUNTED(
		    "NAK") ", %.0f resent)",
	    losses, losses == 1 ? "" : "es", COUNT("packets"), COUNT("psn_gaps"), COUNT("naks"),
	    FIGURE("retransmits"));
	if (FIGURE("other_paths") && FIGURE("losses_elsewhere"))
		add(text, ", and %.0f elsewhere", FIGURE("losses_elsewhere"));
	else if (FIGURE("other_paths") && finding->host)
		add(text, ", and none elsewhere");
	add(text, ".");
}

static void word_not_ready(char *text, const struct rdma_finding *finding)
{
	if (finding->host)
		add(text, "%s posts its receives late", finding->host->address);
	else
		add(text, "%.0f hosts alike post their receives late", FIGURE("hosts"));
	add(text, ": " COUNTED("RNR NAK") " asked for %s of waiting.", COUNT("rnr_naks"),
	    TIME(FIGURE("rnr_wait_us") * NS_PER_US));
}

static void word_delay(char *text, const struct rdma_finding *finding)
{
	bool is_of_qp = !isnan(FIGURE("qp"));

	if (finding->peer)
		add(text, "The path from %s to %s", finding->host->address, finding->peer->address);
	else
		add(text, "%s", finding->host->address);
	if (is_of_qp)
		add(text, " qp 0x%x", (unsigned)FIGURE("qp"));
	add(text, " is slow: its ACKs take %s, against %s for ", TIME(FIGURE("ack_delay_ns")),
	    TIME(FIGURE("others_ack_delay_ns")));
	if (is_of_qp)
		add(text, COUNTED("other QP") " between them.", COUNT("other_qps"));
	else
		add(text, COUNTED("other host") ".", COUNT("other_hosts"));
}

static void word_priority(char *text, const struct rdma_finding *finding)
{
	bool by_dscp = !isnan(FIGURE("dscp"));

	if (!finding->host)
		add(text, "No data is in a priority that PFC protects");
	else
		add(text, "%s uses the wrong priority", finding->host->address);
	if (finding->peer)
		add(text, " in its traffic with %s", finding->peer->address);
	add(text, ": " COUNTED("data packet") " with ", COUNT("packets"));
	if (by_dscp)
		add(text, "DSCP %.0f (priority %.0f)", FIGURE("dscp"), FIGURE("priority"));
	else
		add(text, "PCP %.0f", FIGURE("pcp"));
	if (finding->host && by_dscp)
		add(text, ", where others have DSCP %.0f (priority %.0f)", FIGURE("usual_dscp"),
		    FIGURE("usual_priority"));
	else if (finding->host)
		add(text, ", where others have PCP %.0f", FIGURE("usual_pcp"));
	if (!isnan(FIGURE("paused_priority")))
		add(text, ". PFC pauses priority %.0f", FIGURE("paused_priority"));
	add(text, ".");
}

static void add_priority(char *text, double priority)
{
	if (isnan(priority) || priority == WHOLE_LINK)
		add(text, "the whole link");
	else
		add(text, "priority %.0f", priority);
}

/* A time at a speed that is only supposed must not pass for a measurement. */
static void add_time_paused(char *text, const struct rdma_diagnosis *diagnosis, double known_ns,
			    double supposed_ns, uint64_t bits_per_s, unsigned ports)
{
	double time_ns = isnan(known_ns) ? supposed_ns : known_ns;

	add(text, " for %s%s", TIME(time_ns), ports > 1 ? " in all" : "");
	if (isnan(known_ns))
		add(text, " if the link runs at %s", SPEED(REFERENCE_BITS_PER_S));
	else if (bits_per_s)
		add(text, " at %s", SPEED(bits_per_s));
	if (ports == 1 && diagnosis->span_ns)
		add(text, ", %.3g%% of the capture", 100 * time_ns / (double)diagnosis->span_ns);
	add(text, ".");
}

static void word_pauser(char *text, const struct rdma_diagnosis *diagnosis,
			const struct rdma_finding *finding)
{
	char buffer[CELL_MAX];
	const char *mac = finding->pauser ? rdma_word_mac(finding->pauser->key.mac, buffer) : NULL;

	if (finding->host)
		add(text, "%s pauses ", finding->host->address);
	else if (finding->pauser)
		add(text, "%s%s pauses ", mac ? "The port " : "A port", mac ?: "");
	else
		add(text, "On average, each of %.0f ports pauses ", FIGURE("ports"));
	add_priority(text, FIGURE("priority"));
	add_time_paused(text, diagnosis, FIGURE("paused_us") * NS_PER_US,
			FIGURE("paused_us_at_100_gbit") * NS_PER_US,
			finding->pauser ? finding->pauser->bits_per_s : 0, 1);
}

static void word_paused_adapter(char *text, const struct rdma_finding *finding)
{
	bool was_paused = !isnan(FIGURE("paused_us"));
	double time_us = FIGURE(was_paused ? "paused_us" : "pausing_us");

	add(text, was_paused ? "%s was paused on " : "%s paused its link partner on ",
	    finding->interface);
	add_priority(text, FIGURE("priority"));
	add(text, " for %s, %.3g%% of the capture, by the adapter's own count.",
	    TIME(time_us * NS_PER_US), MIN(100 * time_us / FIGURE("elapsed_us"), 100));
}

static void word_congestion(char *text, const struct rdma_finding *finding)
{
	if (finding->host)
		add(text, "The way to %s is congested", finding->host->address);
	else
		add(text, "The ways to %.0f hosts are congested alike", FIGURE("hosts"));
	add(text, ": " COUNTED("ECN mark") " and " COUNTED("CNP") " for " COUNTED("packet") ".",
	    COUNT("ecn_ce"), COUNT("cnps"), COUNT("packets"));
}

const char *rdma_word_finding(const struct rdma_report *report, const struct rdma_finding *finding,
			      char text[FINDING_TEXT_MAX])
{
	*text = '\0';
	switch (finding->kind) {
	case FINDING_DEAD_PEER:
		word_dead_peer(text, finding);
		break;
	case FINDING_FAILED:
		word_failed(text, finding);
		break;
	case FINDING_LOST_BETWEEN:
		rdma_word_lost_between(report, finding, text);
		break;
	case FINDING_LOSSY_PATH:
		word_loss(text, finding);
		break;
	case FINDING_SLOW_HOST:
	case FINDING_SLOW_PATH:
		if (isnan(FIGURE("rnr_naks")))
			word_delay(text, finding);
		else
			word_not_ready(text, finding);
		break;
	case FINDING_WRONG_PRIORITY:
		word_priority(text, finding);
		break;
	case FINDING_PAUSED:
		if (finding->interface)
			word_paused_adapter(text, finding);
		else
			word_pauser(text, report->diagnosis, finding);
		break;
	case FINDING_CONGESTED:
		word_congestion(text, finding);
		break;
	case FINDING_KINDS:
		break;
	}
	return text;
}

const char *rdma_word_no_finding(const struct rdma_report *report)
{
	const struct rdma_diagnosis *diagnosis = report->diagnosis;

	if (!diagnosis->hosts.host_count)
		return "Found no RDMA connections to judge.";
	if (diagnosis->timed_hosts < 2)
		return "Nothing stands out, though too few hosts answer here to compare their "
		       "speed.";
	return "Nothing stands out: no host or path does much worse than its peers.";
}

const char *rdma_word_time_paused(const struct rdma_report *report, unsigned priority,
				  char text[FINDING_TEXT_MAX])
{
	const struct rdma_paused *paused = &report->diagnosis->paused[priority];

	*text = '\0';
	if (!paused->pausers)
		return text;
	add(text, " Paused");
	if (paused->pausers > 1)
		add(text, " by %u ports", paused->pausers);
	add_time_paused(text, report->diagnosis, paused->time_ns[AT_LINK_SPEED],
			paused->time_ns[AT_REFERENCE_SPEED], paused->bits_per_s, paused->pausers);
	if (isnan(paused->time_ns[AT_LINK_SPEED]))
		add(text, " Give its speed with --link-speed.");
	return text;
}
