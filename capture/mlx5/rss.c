#include "capture/mlx5/rss.h"

#include <errno.h>
#include <net/ethernet.h>
#include <netinet/in.h>

/* Many more entries than rings, so that any number of rings gets about even shares. */
static unsigned index_bits(const struct mlx5_device *device)
{
	unsigned bits = RSS_INDEX_BITS;

	while (bits && 1U << bits > device->attr.rss_caps.max_rwq_indirection_table_size)
		bits--;
	return bits;
}

/* The hash's low bits index the table, whose size is a power of two. Rings repeat to fill it. */
static int create_table(struct rss_group *group, struct mlx5_device *device,
			struct ibv_wq *const *wqs, unsigned wq_count, struct error *err)
{
	struct ibv_wq *entries[1 << RSS_INDEX_BITS];
	struct ibv_rwq_ind_table_init_attr attr = { index_bits(device), entries, 0 };

	for (unsigned i = 0; i < ARRAY_SIZE(entries); i++)
		entries[i] = wqs[i % wq_count];
	group->table = ibv_create_rwq_ind_table(device->context, &attr);
	return group->table ? 0 : mlx5_device_fail(device, errno, "create an RSS table", err);
}

static uint64_t hashed_fields(const struct rss_traffic *traffic)
{
	uint64_t addresses = traffic->ethertype == ETHERTYPE_IP
				     ? IBV_RX_HASH_SRC_IPV4 | IBV_RX_HASH_DST_IPV4
				     : IBV_RX_HASH_SRC_IPV6 | IBV_RX_HASH_DST_IPV6;

	if (traffic->protocol == IPPROTO_TCP)
		return addresses | IBV_RX_HASH_SRC_PORT_TCP | IBV_RX_HASH_DST_PORT_TCP;
	return addresses | IBV_RX_HASH_SRC_PORT_UDP | IBV_RX_HASH_DST_PORT_UDP;
}

static struct ibv_qp *create_qp(const struct rss_group *group, struct mlx5_device *device,
				const struct rss_traffic *traffic, bool inner)
{
	struct mlx5dv_qp_init_attr tunnels = {
		.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS,
		.create_flags = MLX5DV_QP_CREATE_TUNNEL_OFFLOADS,
	};
	uint8_t key[RSS_KEY_BYTES];
	struct ibv_qp_init_attr_ex attr = {
		.qp_type = IBV_QPT_RAW_PACKET,
		.comp_mask =
			IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH,
		.pd = device->pd,
		.rwq_ind_tbl = group->table,
		.rx_hash_conf = { IBV_RX_HASH_FUNC_TOEPLITZ, sizeof(key), key,
				  hashed_fields(traffic) },
	};

	rss_key_fill(key, traffic->ethertype);
	if (!inner)
		return ibv_create_qp_ex(device->context, &attr);
	attr.rx_hash_conf.rx_hash_fields_mask |= IBV_RX_HASH_INNER;
	return mlx5dv_create_qp(device->context, &attr, &tunnels);
}

static int create_qps(struct rss_group *group, struct mlx5_device *device, struct error *err)
{
	for (size_t i = 0; i < RSS_CLASSES; i++) {
		group->qps[i] = create_qp(group, device, &rss_classes[i], false);
		if (!group->qps[i])
			return mlx5_device_fail(device, errno, "create a raw packet QP", err);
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
		rss->spreads |= count > 1;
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

	for (size_t i = 0; i < RSS_CLASSES; i++)
		if (rss->inner_qps[i])
			ibv_destroy_qp(rss->inner_qps[i]);
	for (struct rss_group *group = rss->groups; group < end; group++)
		for (size_t i = 0; i < RSS_CLASSES; i++)
			if (group->qps[i])
				ibv_destroy_qp(group->qps[i]);
	for (struct rss_group *group = rss->groups; group < end; group++)
		if (group->table)
			ibv_destroy_rwq_ind_table(group->table);
}

bool mlx5_rss_has_group(const struct mlx5_rss *rss, uint8_t group)
{
	return find_group(rss, group);
}

struct ibv_qp *mlx5_rss_qp(const struct mlx5_rss *rss, uint8_t group, enum rss_class rss_class)
{
	const struct rss_group *found = find_group(rss, group);

	return found ? found->qps[rss_class] : NULL;
}

struct ibv_qp *mlx5_rss_inner_qp(struct mlx5_rss *rss, struct mlx5_device *device,
				 enum rss_class rss_class)
{
	struct ibv_qp **qp = &rss->inner_qps[rss_class];

	if (!*qp)
		*qp = create_qp(find_group(rss, 0), device, &rss_classes[rss_class], true);
	return *qp;
}

unsigned short mlx5_rss_fanout(struct sock_filter code[RSS_PROGRAM_MAX],
			       const struct mlx5_device *device, const uint8_t *ring_groups,
			       unsigned ring_count)
{
	uint8_t common[WORKERS_MAX];
	unsigned count = 0;

	for (unsigned i = 0; i < ring_count; i++)
		if (!ring_groups[i])
			common[count++] = (uint8_t)i;
	return count ? rss_program_build(code, index_bits(device), common, count) : 0;
}
