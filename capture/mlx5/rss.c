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

static int create_table(struct mlx5_rss *rss, struct mlx5_device *device,
			const struct mlx5_rings *rings, unsigned ring_count, struct error *err)
{
	struct ibv_wq *entries[1 << LOG_TABLE_MAX];
	struct ibv_rwq_ind_table_init_attr attr = { LOG_TABLE_MAX, entries, 0 };

	while (1U << attr.log_ind_tbl_size > device->attr.rss_caps.max_rwq_indirection_table_size)
		attr.log_ind_tbl_size--;
	for (unsigned i = 0; i < ARRAY_SIZE(entries); i++)
		entries[i] = mlx5_rings_wq(rings, i % ring_count);
	rss->table = ibv_create_rwq_ind_table(device->context, &attr);
	return rss->table ? 0 : mlx5_device_fail(device, errno, "create an RSS table", err);
}

static struct ibv_qp *create_qp(const struct mlx5_rss *rss, struct mlx5_device *device,
				uint64_t fields)
{
	uint8_t key[KEY_BYTES];
	struct ibv_qp_init_attr_ex attr = {
		.qp_type = IBV_QPT_RAW_PACKET,
		.comp_mask =
			IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH,
		.pd = device->pd,
		.rwq_ind_tbl = rss->table,
		.rx_hash_conf = { IBV_RX_HASH_FUNC_TOEPLITZ, sizeof(key), key, fields },
	};

	for (size_t i = 0; i < sizeof(key); i += 2)
		store_be16(key + i, KEY_WORD);
	return ibv_create_qp_ex(device->context, &attr);
}

int mlx5_rss_open(struct mlx5_rss *rss, struct mlx5_device *device, const struct mlx5_rings *rings,
		  unsigned ring_count, struct error *err)
{
	static const uint64_t addresses[] = {
		IBV_RX_HASH_SRC_IPV4 | IBV_RX_HASH_DST_IPV4,
		IBV_RX_HASH_SRC_IPV6 | IBV_RX_HASH_DST_IPV6,
	};
	static const uint64_t ports[] = {
		IBV_RX_HASH_SRC_PORT_TCP | IBV_RX_HASH_DST_PORT_TCP,
		IBV_RX_HASH_SRC_PORT_UDP | IBV_RX_HASH_DST_PORT_UDP,
	};

	if (create_table(rss, device, rings, ring_count, err))
		return -1;
	for (size_t ipv6 = 0; ipv6 < ARRAY_SIZE(addresses); ipv6++) {
		for (size_t udp = 0; udp < ARRAY_SIZE(ports); udp++) {
			rss->qps[ipv6][udp] = create_qp(rss, device, addresses[ipv6] | ports[udp]);
			if (!rss->qps[ipv6][udp])
				return mlx5_device_fail(device, errno, "create a raw packet QP",
							err);
		}
	}
	return 0;
}

void mlx5_rss_close(struct mlx5_rss *rss)
{
	for (size_t ipv6 = 0; ipv6 < ARRAY_SIZE(rss->qps); ipv6++)
		for (size_t udp = 0; udp < ARRAY_SIZE(rss->qps[0]); udp++)
			if (rss->qps[ipv6][udp])
				ibv_destroy_qp(rss->qps[ipv6][udp]);
	if (rss->table)
		ibv_destroy_rwq_ind_table(rss->table);
}

struct ibv_qp *mlx5_rss_choose(const struct mlx5_rss *rss, const struct match *rule)
{
	return rss
		->qps[rule->value.ethertype == ETHERTYPE_IPV6][rule->value.protocol == IPPROTO_UDP];
}
