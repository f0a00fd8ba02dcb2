/*
 * A BPF machine that can run without a packet. Its registers then hold expressions, such as "the
 * two bytes at 12", which can be evaluated for any packet later. Given a packet, they hold numbers.
 *
 * It agrees with libpcap's interpreter: a load past the end or a division by zero aborts. There is
 * no state but the caller's, so any thread may call.
 */
#ifndef RCAP_STEER_TRIE_MACHINE_H
#define RCAP_STEER_TRIE_MACHINE_H

#include <pcap/pcap.h>

#include "base/bytes.h"
#include "base/net/packet.h"
#include "steer/trie/records.h"

/* The number of an expression; or 0, and a constant. */
struct operand {
	uint32_t expression, constant;
};

/* One instruction, applied to two operands. A load reads at their sum, and a jump gives 0 or 1. */
struct expression {
	uint32_t code;
	struct operand left, right;
};

/* In place of a value. */
enum { ABORTED = -1 };

/* `all` is the array of expressions, by number. */
int64_t expression_evaluate(const struct expression *all, uint32_t number,
			    const struct packet *packet);

/* How many bytes a load reads; 0 for any other instruction. */
static inline unsigned load_bytes(uint32_t code)
{
	if (BPF_CLASS(code) > BPF_LDX || BPF_MODE(code) == BPF_LEN)
		return 0;
	return BPF_SIZE(code) == BPF_W ? 4 : BPF_SIZE(code) == BPF_H ? 2 : 1;
}

static inline int64_t packet_load(const struct packet *packet, uint64_t offset, unsigned bytes)
{
	if (offset + bytes > packet->caplen)
		return ABORTED;
	if (bytes == 4)
		return load_be32(packet->data + offset);
	return bytes == 2 ? load_be16(packet->data + offset) : packet->data[offset];
}

enum { MACHINE_RISKS_MAX = 8 };

/* Start with all zeroes. Has no padding, so machines compare with memcmp(). */
struct machine {
	uint32_t pc;
	struct operand a, x, memory[BPF_MEMWORDS];
	/* The expressions of its last run that may abort, in order. */
	uint32_t risks[MACHINE_RISKS_MAX], risk_count;
};

/* Exactly one of the last two is set. */
struct machine_input {
	const struct bpf_insn *code; /* with no loops */
	struct records *expressions;
	const struct packet *packet;
};

/*
 * Runs up to the next conditional jump or return, and gives that instruction. NULL if the packet
 * aborts the program, or with no packet if the machine cannot follow it.
 */
const struct bpf_insn *machine_run(struct machine *machine, const struct machine_input *input);

/* What a jump or a calculation combines A with. */
static inline struct operand machine_argument(const struct machine *machine,
					      const struct bpf_insn *insn)
{
	return BPF_SRC(insn->code) == BPF_X ? machine->x : (struct operand){ 0, insn->k };
}

/* Makes *result the value of the expression, as a constant if it can. False as for a run. */
bool machine_apply(struct operand *result, struct expression expression,
		   const struct machine_input *input);

#endif
