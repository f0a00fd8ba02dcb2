#include "capture/mlx5/rss.h"

#include <errno.h>
#include <net/ethernet.h>
#include <netinet/in.h>

#include "base/bytes.h"

/* Many more entries than rings, so that any number of rings gets about even shares. */
enum { LOG_TABLE_MAX = 8 };
/*
 * With a key that repeats every 16 bits, swapping source and destination keeps the hash. This word
 * also maps a port's low 1 to 5 bits onto the hash's one to one, with or without bit 0. So a
 * client's neighbouring connections land on different rings, which the usual 0x6d5a does not give.
 */
enum { KEY_BYTES = 40, KEY_WORD = 0x1117 };

/* The hash's low bits index the table, whose size is a power of two. Rings repeat to fill it. */
static int create_table(struct rss_group *group, struct mlx5_device *device,
			struct ibv_wq *const *wqs, unsigned wq_count, struct error *err)
{
	struct ibv_wq *entries[1 << LOG_TABLE_MAX];
	struct ibv_rwq_ind_table_init_attr attr = { LOG_TABLE_MAX, entries, 0 };

	while (1U << attr.log_ind_tbl_size > device->attr.rss_caps.max_rwq_indirection_table_size)
		attr.log_ind_tbl_size--;
	for (unsigned i = 0; i < ARRAY_SIZE(entries); i++)
		entries[i] = wqs[i % wq_count];
	group->table = ibv_create_rwq_ind_table(device->context, &attr);
	return group->table ? 0 : mlx5_device_fail(device, errno, "create an RSS table", err);
}

static struct ibv_qp *create_qp(const struct rss_group *group, struct mlx5_device *device,
				uint64_t fields)
{
	uint8_t key[KEY_BYTES];
	struct ibv_qp_init_attr_ex attr = {
		.qp_type = IBV_QPT_RAW_PACKET,
		.comp_mask =
			IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH,
		.pd = device->pd,
		.rwq_ind_tbl = group->table,
		.rx_hash_conf = { IBV_RX_HASH_FUNC_TOEPLITZ, sizeof(key), key, fields },
	};

	for (size_t i = 0; i < sizeof(key); i += 2)
		store_be16(key + i, KEY_WORD);
	return ibv_create_qp_ex(device->context, &attr);
}

static int create_qps(struct rss_group *group, struct mlx5_device *device, struct error *err)
{
	static const uint64_t addresses[] = {
		IBV_RX_HASH_SRC_IPV4 | IBV_RX_HASH_DST_IPV4,
		IBV_RX_HASH_SRC_IPV6 | IBV_RX_HASH_DST_IPV6,
	};
	static const uint64_t ports[] = {
		IBV_RX_HASH_SRC_PORT_TCP | IBV_RX_HASH_DST_PORT_TCP,
		IBV_RX_HASH_SRC_PORT_UDP | IBV_RX_HASH_DST_PORT_UDP,
	};

	for (size_t ipv6 = 0; ipv6 < ARRAY_SIZE(addresses); ipv6++) {
		for (size_t udp = 0; udp < ARRAY_SIZE(ports); udp++) {
			group->qps[ipv6][udp] =
				create_qp(group, device, addresses[ipv6] | ports[udp]);
			if (!group->qps[ipv6][udp])
				return mlx5_device_fail(device, errno, "create a raw packet QP",
							err);
		}
	}
	return 0;
}

static const struct rss_group *find_group(const struct mlx5_rss *rss, uint8_t number)
{
	for (unsigned i = 0; i < rss->count; i++)
		if (rss->groups[i].number == number)
			return &rss->groups[i];
	return NULL;
}

int mlx5_rss_open(struct mlx5_rss *rss, struct mlx5_device *device, const struct mlx5_rings *rings,
		  const uint8_t *ring_groups, unsigned ring_count, struct error *err)
{
	for (unsigned first = 0; first < ring_count; first++) {
		struct ibv_wq *wqs[WORKERS_MAX] = { mlx5_rings_wq(rings, first) };
		struct rss_group *group;
		unsigned count = 1;

		if (find_group(rss, ring_groups[first]))
			continue;
		group = &rss->groups[rss->count++];
		group->number = ring_groups[first];
		for (unsigned i = first + 1; i < ring_count; i++)
			if (ring_groups[i] == group->number)
				wqs[count++] = mlx5_rings_wq(rings, i);
		if (create_table(group, device, wqs, count, err) || create_qps(group, device, err))
			return -1;
	}
	if (!find_group(rss, 0))
		return fail(err, 0,
			    "leave at least one queue to the rules that have none of their own",
			    "no queue of %s is a common one", device->port.device);
	return 0;
}

/* QPs first: a table that is still in use cannot be destroyed. */
void mlx5_rss_close(struct mlx5_rss *rss)
{
	struct rss_group *end = rss->groups + rss->count;

	for (struct rss_group *group = rss->groups; group < end; group++)
		for (size_t ipv6 = 0; ipv6 < ARRAY_SIZE(group->qps); ipv6++)
			for (size_t udp = 0; udp < ARRAY_SIZE(group->qps[0]); udp++)
				if (group->qps[ipv6][udp])
					ibv_destroy_qp(group->qps[ipv6][udp]);
	for (struct rss_group *group = rss->groups; group < end; group++)
		if (group->table)
			ibv_destroy_rwq_ind_table(group->table);
}

bool mlx5_rss_has_group(const struct mlx5_rss *rss, uint8_t group)
{
	return find_group(rss, group);
}

struct ibv_qp *mlx5_rss_choose(const struct mlx5_rss *rss, const struct match *rule)
{
	const struct rss_group *group = find_group(rss, rule->group);
	bool ipv6 = rule->value.ethertype == ETHERTYPE_IPV6;

	return group ? group->qps[ipv6][rule->value.protocol == IPPROTO_UDP] : NULL;
}
