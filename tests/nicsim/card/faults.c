#include "tests/nicsim/card/faults.h"

#include <endian.h>
#include <string.h>

#include "tests/nicsim/verbs/verbs.h"

enum { ERRNO_MAX = 511, ORDER_BYTES = 96 };

/* In one byte pair of a CQE, `clear` is cleared and then `flip` is flipped. */
static const struct nonsense {
	const char *kind;
	size_t offset;
	uint16_t clear, flip;
} nonsenses[] = {
	{ "index", offsetof(struct cqe, wqe_counter), 0xffff, 0xffff },
	{ "count", offsetof(struct cqe, byte_cnt), 0xffff, CQE_STRIDES_MAX },
	{ "zero-count", offsetof(struct cqe, byte_cnt), 0xffff, 0 },
	{ "length", offsetof(struct cqe, byte_cnt) + 2, 0xffff, 0xffff },
	{ "zero-length", offsetof(struct cqe, byte_cnt) + 2, 0xffff, 0 },
	{ "wqe-id", offsetof(struct cqe, wqe_id), 0, 1 },
	{ "opcode", offsetof(struct cqe, signature), 0xf0, 0x70 },
	{ "compressed", offsetof(struct cqe, signature), 0x0c, 0x0c },
};

const char *faults_order_failure(struct faults *faults, const char *order)
{
	enum { CODE, NTH, TIMES, NUMBERS };
	uint64_t numbers[NUMBERS] = { [NTH] = 1, [TIMES] = 1 };
	char copy[ORDER_BYTES], *rest = copy;
	const char *name, *command;

	if (!strcmp(order, "none")) {
		faults->failure_count = 0;
		return NULL;
	}
	snprintf(copy, sizeof(copy), "%s", order);
	name = strsep(&rest, ":");
	command = verbs_find_name(name);
	if (!command && strcmp(name, "any") != 0)
		return "no such verbs command";
	for (int i = 0; rest; i++)
		if (i == NUMBERS || !number_parse(strsep(&rest, ":"), &numbers[i]))
			return "the form is COMMAND:ERRNO[:NTH[:TIMES]], with whole numbers";
	if (!numbers[CODE] || numbers[CODE] > ERRNO_MAX || !numbers[NTH])
		return "ERRNO is from 1 to 511, and NTH counts from 1";
	if (faults->failure_count == FAILURES_MAX)
		return "8 failures are on order already";
	faults->failures[faults->failure_count++] = (struct failure){
		.command = command,
		.code = (int)numbers[CODE],
		.to_pass = numbers[NTH] - 1,
		.to_fail = numbers[TIMES] ? numbers[TIMES] : UINT64_MAX,
	};
	return NULL;
}

int faults_judge_command(struct faults *faults, const char *command, bool counts_as_any)
{
	size_t kept = 0;
	int code = 0;

	for (size_t i = 0; i < faults->failure_count; i++) {
		struct failure failure = faults->failures[i];
		bool applies = failure.command ? !strcmp(failure.command, command) : counts_as_any;

		if (applies && failure.to_pass) {
			failure.to_pass--;
		} else if (applies && !code) {
			failure.to_fail--;
			code = failure.code;
		}
		if (failure.to_fail)
			faults->failures[kept++] = failure;
	}
	faults->failure_count = kept;
	return code;
}

bool faults_order_nonsense(struct faults *faults, const char *kind)
{
	for (size_t i = 0; i < COUNT_OF(nonsenses); i++) {
		if (!strcmp(kind, nonsenses[i].kind)) {
			faults->nonsense = &nonsenses[i];
			return true;
		}
	}
	return false;
}

bool faults_spoil(struct faults *faults, struct cqe *cqe)
{
	const struct nonsense *nonsense = faults->nonsense;

	if (faults->syndrome) {
		/* It keeps its stride count: Linux and DPDK add that up for error entries too. */
		cqe->op_own = CQE_RECEIVE_ERROR << 4 | (cqe->op_own & 1);
		cqe->timestamp = htobe64(faults->syndrome);
		faults->syndrome = 0;
		return true;
	}
	if (nonsense) {
		uint8_t *at = (uint8_t *)cqe + nonsense->offset;

		store_be16(at, (load_be16(at) & ~nonsense->clear) ^ nonsense->flip);
		faults->nonsense = NULL;
	}
	return nonsense;
}
