#include "steer/plan.h"

#include <errno.h>
#include <linux/if_arp.h>
#include <linux/if_packet.h>
#include <stdlib.h>
#include <string.h>

/* The widest plan: one rule for everything, and a socket filter that only tells directions. */
int plan_build(struct plan *plan, const struct filter *filter, const struct plan_options *options,
	       struct error *err)
{
	uint32_t keep = MAX(options->snaplen, filter_reach(filter));
	uint32_t received = options->mirror || options->direction == DIRECTION_OUT ? 0 : keep;
	uint32_t sent = options->direction == DIRECTION_IN ? 0 : keep;
	const struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, SKF_AD_OFF + SKF_AD_PKTTYPE),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, PACKET_OUTGOING, 1, 0),
		BPF_STMT(BPF_RET | BPF_K, received),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, SKF_AD_OFF + SKF_AD_HATYPE),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ARPHRD_LOOPBACK, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, options->loopback_once ? 0 : sent),
		BPF_STMT(BPF_RET | BPF_K, sent),
	};

	*plan = (struct plan){
		.rules = calloc(1, sizeof(*plan->rules)),
		.rule_count = options->mirror && options->direction != DIRECTION_OUT,
		.socket_filter = { ARRAY_SIZE(code), malloc(sizeof(code)) },
	};
	if (!plan->rules || !plan->socket_filter.filter) {
		plan_free(plan);
		return fail(err, ENOMEM, NULL, "cannot plan the steering");
	}
	memcpy(plan->socket_filter.filter, code, sizeof(code));
	return 0;
}

void plan_free(struct plan *plan)
{
	free(plan->rules);
	free(plan->socket_filter.filter);
	*plan = (struct plan){ 0 };
}
