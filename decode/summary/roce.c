/* The summary of RoCE and pause frames. */
#include "decode/summary/labels.h"

static char *show_operation(char *at, const struct roce *roce)
{
	const char *name = roce_operation_name(roce);

	if (!name)
		return show_number(at, " opcode ", roce->opcode);
	if (roce->cm_message)
		return text_put(text_put(at, " CM "), cm_message_name(roce->cm_message));
	if (roce->kind != ROCE_CNP)
		at = text_put(text_put(at, " "), transport_name(roce->transport));
	if (roce->answer == ANSWER_NAK)
		return text_put(text_put(text_put(at, " NAK ("), nak_name(roce_nak(roce))), ")");
	if (roce->answer == ANSWER_RNR)
		return text_put(show_number(at, " RNR NAK (", roce_rnr_wait_us(roce)), " us)");
	return text_put(text_put(at, " "), name);
}

char *show_roce(char *at, const struct roce *roce)
{
	unsigned digits = 1;

	if (roce->version == 1 && roce->source) {
		at = text_put(text_ipv6(text_put(at, "GID "), roce->source), " > ");
		at = text_put(text_ipv6(at, roce->destination), ": ");
	}
	at = text_put(at, roce->version == 1 ? "RoCEv1" : "RoCE");
	if (roce->flaw)
		return show_flaw(at, roce->flaw);
	while (roce->qp >> 4 * digits)
		digits++;
	at = text_hex(text_put(show_operation(at, roce), ", qp 0x"), roce->qp, digits);
	at = show_number(at, ", psn ", roce->psn);
	if (roce->congested)
		at = text_put(at, ", ECN CE");
	if (roce->kind == ROCE_READ && roce->transport != TRANSPORT_DC)
		at = text_put(show_number(at, ", for ", roce->read_bytes), " bytes");
	return at;
}

char *show_pause(char *at, const struct pause *pause)
{
	at = text_put(at, pause->per_priority ? "PFC" : "pause");
	if (pause->flaw)
		return show_flaw(at, pause->flaw);
	if (!pause->per_priority)
		return show_number(at, ", quanta ", pause->quanta[0]);
	for (unsigned i = 0; i < PRIORITIES; i++)
		if (pause->priorities >> i & 1)
			at = show_number(show_number(at, ", priority ", i), " quanta ",
					 pause->quanta[i]);
	return at;
}
