#include "cli/rdma/html/measures.h"

#include <math.h>

#include "cli/rdma/html/markup.h"

const struct measure_words html_measures[MEASURES] = {
	[MEASURE_BYTES] = { "bytes", "Bytes", "Bytes, as on the wire", IN_BYTES },
	[MEASURE_ACK] = { "ack", "ACK delay", "Mean time from a request to its ACK", IN_NS },
	[MEASURE_GAPS] = { "gaps", "Gaps", "Gaps in the packet sequence numbers", IN_ERRORS },
	[MEASURE_RESENT] = { "resent", "Resent", "Packets that were sent again", IN_ERRORS },
	[MEASURE_NAKS] = { "naks", "NAKs", "NAKs that came back, other than RNR", IN_ERRORS },
	[MEASURE_RNR] = { "rnr", "RNR", "Receiver-not-ready NAKs that came back", IN_ERRORS },
	[MEASURE_CNPS] = { "cnps", "CNPs", "Congestion notifications that came back", IN_COUNT },
	[MEASURE_ECN] = { "ecn", "ECN", "Packets marked as congested", IN_COUNT },
};

double html_measure_of(const struct rdma_traffic *traffic, enum measure measure)
{
	const uint64_t counts[MEASURES] = {
		[MEASURE_BYTES] = traffic->bytes,	 [MEASURE_GAPS] = traffic->gaps,
		[MEASURE_RESENT] = traffic->retransmits, [MEASURE_NAKS] = traffic->naks,
		[MEASURE_RNR] = traffic->rnr_naks,	 [MEASURE_CNPS] = traffic->cnps,
		[MEASURE_ECN] = traffic->ecn_ce,
	};

	if (measure == MEASURE_ACK)
		return traffic->delays ? rdma_mean_delay_ns(traffic) : NAN;
	return (double)counts[measure];
}

const char *html_word_figure(double value, enum figure_unit unit, char text[CELL_MAX])
{
	if (isnan(value))
		return "-";
	if (unit == IN_NS)
		return rdma_word_time(value, text);
	if (unit == IN_BYTES || unit == IN_BITS_PER_S)
		return rdma_word_quantity(value, unit == IN_BYTES ? "B" : "b/s", text);
	return html_count(value, text);
}
