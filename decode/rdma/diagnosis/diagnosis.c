#include "decode/rdma/diagnosis.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "decode/rdma/diagnosis/checks.h"
#include "decode/rdma/state.h"

const char *rdma_finding_name(enum finding_kind kind)
{
	static const char *const names[FINDING_KINDS] = {
		[FINDING_DEAD_PEER] = "dead_peer",	     [FINDING_FAILED] = "failed",
		[FINDING_LOST_BETWEEN] = "lost_between",     [FINDING_LOSSY_PATH] = "lossy_path",
		[FINDING_SLOW_HOST] = "slow_host",	     [FINDING_SLOW_PATH] = "slow_path",
		[FINDING_WRONG_PRIORITY] = "wrong_priority", [FINDING_PAUSED] = "paused",
		[FINDING_CONGESTED] = "congested",
	};

	return names[kind];
}

double rdma_finding_figure(const struct rdma_finding *finding, const char *name)
{
	for (size_t i = 0; i < FINDING_FIGURES_MAX && finding->evidence[i].name; i++)
		if (!strcmp(finding->evidence[i].name, name))
			return finding->evidence[i].value;
	return NAN;
}

void rdma_diagnosis_add(struct rdma_diagnosis *diagnosis, const struct rdma_finding *finding)
{
	struct rdma_finding *findings = diagnosis->findings;
	bool is_full = diagnosis->found[finding->kind]++ >= FINDINGS_PER_KIND;
	unsigned at = 0, end;

	while (at < diagnosis->finding_count && findings[at].kind < finding->kind)
		at++;
	/* The findings from `at` to `end` move down by one. */
	end = is_full ? at + FINDINGS_PER_KIND - 1 : diagnosis->finding_count;
	if (is_full && findings[end].weight >= finding->weight)
		return;
	while (at < end && findings[at].kind == finding->kind &&
	       findings[at].weight >= finding->weight)
		at++;
	memmove(findings + at + 1, findings + at, (end - at) * sizeof(*findings));
	findings[at] = *finding;
	diagnosis->finding_count += !is_full;
}

struct rdma_diagnosis *rdma_diagnose(const struct rdma *rdma, struct error *err)
{
	struct rdma_diagnosis *diagnosis = calloc(1, sizeof(*diagnosis));

	if (diagnosis) {
		diagnosis->end_ns = rdma->end_ns;
		diagnosis->span_ns =
			rdma->totals.packets ? rdma->end_ns - rdma->totals.first_ns : 0;
		diagnosis->pauses = &rdma->pauses;
		diagnosis->markings = &rdma->markings;
	}
	if (diagnosis && !rdma_hosts_sum(&diagnosis->hosts, rdma, err) &&
	    check_failures(diagnosis) && check_loss(diagnosis) && check_delay(diagnosis) &&
	    check_backpressure(diagnosis) && check_priority(diagnosis))
		return diagnosis;
	fail(err, ENOMEM, NULL, "cannot compare the hosts");
	rdma_diagnosis_free(diagnosis);
	return NULL;
}

/* The other kinds show in a connection's own counts, which rank it already. */
static bool names_suspects(const struct rdma_finding *finding)
{
	return finding->host && finding->kind >= FINDING_SLOW_HOST &&
	       finding->kind <= FINDING_PAUSED;
}

static bool has_end(const struct rdma_connection *connection, const struct rdma_host *host)
{
	return !strcmp(connection->ends[0].address, host->address) ||
	       !strcmp(connection->ends[1].address, host->address);
}

static bool is_suspect(const struct rdma_connection *connection, const void *context)
{
	const struct rdma_diagnosis *diagnosis = context;

	for (unsigned i = 0; i < diagnosis->finding_count; i++) {
		const struct rdma_finding *finding = &diagnosis->findings[i];

		if (names_suspects(finding) && has_end(connection, finding->host) &&
		    (!finding->peer || has_end(connection, finding->peer)))
			return true;
	}
	return false;
}

void rdma_diagnosis_rank(const struct rdma_diagnosis *diagnosis, struct rdma *rdma)
{
	for (unsigned i = 0; i < diagnosis->finding_count; i++) {
		if (names_suspects(&diagnosis->findings[i])) {
			rdma_promote(rdma, is_suspect, diagnosis);
			return;
		}
	}
}

void rdma_diagnosis_free(struct rdma_diagnosis *diagnosis)
{
	if (!diagnosis)
		return;
	rdma_hosts_free(&diagnosis->hosts);
	free(diagnosis);
}
