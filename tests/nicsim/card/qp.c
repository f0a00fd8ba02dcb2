#include "tests/nicsim/card/qp.h"

#include <netinet/in.h>
#include <string.h>

#include "tests/nicsim/card/nic.h"

/* CQE_RSS_HTYPE_* in Linux's mlx5/device.h. */
enum { TYPE_IPV4 = 1 << 2, TYPE_IPV6 = 2 << 2, TYPE_TCP = 1 << 6, TYPE_UDP = 2 << 6 };

enum {
	HASH_SRC_IP = MLX5_RX_HASH_SRC_IPV4 | MLX5_RX_HASH_SRC_IPV6,
	HASH_DST_IP = MLX5_RX_HASH_DST_IPV4 | MLX5_RX_HASH_DST_IPV6,
	HASH_SRC_PORT = MLX5_RX_HASH_SRC_PORT_TCP | MLX5_RX_HASH_SRC_PORT_UDP,
	HASH_DST_PORT = MLX5_RX_HASH_DST_PORT_TCP | MLX5_RX_HASH_DST_PORT_UDP,
};

/* Toeplitz: each set bit of the input adds the 32 bits of the key that start at its position. */
void qp_set_key(struct qp *qp, const uint8_t key[RSS_KEY_BYTES])
{
	for (int at = 0; at < RSS_INPUT_MAX; at++) {
		uint64_t window = (uint64_t)load_be32(key + at) << 8 | key[at + 4];

		for (int byte = 0; byte < 256; byte++)
			for (int bit = 0; bit < 8; bit++)
				if (byte & 0x80 >> bit)
					qp->byte_hashes[at][byte] ^= window >> (8 - bit);
	}
}

/* A QP has one IP version and one transport. The fields that apply to this frame. */
static unsigned fields_select(const struct qp *qp, const struct fields *fields)
{
	unsigned transport = fields->protocol == IPPROTO_TCP ? HASH_TCP : HASH_UDP;

	if (fields->ip_version != (qp->hash_fields & HASH_IPV6 ? 6 : 4))
		return 0;
	return qp->hash_fields & (HASH_IPV4 | HASH_IPV6 | (fields->has_ports ? transport : 0));
}

static struct rq *table_queue(const struct object *table, size_t index)
{
	return &((struct wq *)table->uses[index & (table->use_count - 1)])->rq;
}

struct rq *qp_choose_queue(struct qp *qp, struct arrival *arrival)
{
	struct fields inner = fields_of_inner(arrival->fields);
	const struct fields *fields = qp->hashes_inner ? &inner : arrival->fields;
	size_t address_bytes = fields->ip_version == 4 ? 4 : 16;
	unsigned selected = fields_select(qp, fields);
	uint8_t input[RSS_INPUT_MAX], *end = input;

	if (!qp->table)
		return &qp->rq;
	if (qp->object.context->nic->switches[SW_ASYMMETRIC_RSS])
		selected &= ~(HASH_DST_IP | HASH_DST_PORT);
	if (qp->object.context->nic->switches[SW_RSS_IGNORES_PORTS])
		selected &= ~(HASH_SRC_PORT | HASH_DST_PORT);
	if (selected & HASH_SRC_IP)
		end = mempcpy(end, fields->src_ip, address_bytes);
	if (selected & HASH_DST_IP)
		end = mempcpy(end, fields->dst_ip, address_bytes);
	if (selected & HASH_SRC_PORT)
		end = mempcpy(end, fields->src_port, 2);
	if (selected & HASH_DST_PORT)
		end = mempcpy(end, fields->dst_port, 2);
	for (int at = 0; at < end - input; at++)
		arrival->hash ^= qp->byte_hashes[at][input[at]];
	arrival->hash_type =
		(selected & HASH_IPV4 ? TYPE_IPV4 : 0) | (selected & HASH_IPV6 ? TYPE_IPV6 : 0) |
		(selected & HASH_TCP ? TYPE_TCP : 0) | (selected & HASH_UDP ? TYPE_UDP : 0);
	return table_queue(qp->table, arrival->hash);
}

bool qp_leads_to(const struct qp *qp, const struct rq *rq)
{
	if (!qp->table)
		return rq == &qp->rq;
	for (size_t i = 0; i < qp->table->use_count; i++)
		if (table_queue(qp->table, i) == rq)
			return true;
	return false;
}
