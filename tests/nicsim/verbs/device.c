/* What the device says of itself: a ConnectX-5, by default with one Ethernet port. */
#include <endian.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "tests/nicsim/card/blocks.h"
#include "tests/nicsim/card/eswitch.h"
#include "tests/nicsim/verbs/events.h"
#include "tests/nicsim/verbs/verbs.h"

enum { PHYSICAL_LINK_UP = 5, PHYSICAL_DISABLED = 3, WIDTH_4X = 2, SPEED_25_GBPS = 32 };

/* MLX5_IB_ALLOC_UCONTEXT_RESP_MASK_REAL_TIME_TS, of Linux 5.14. */
enum { HAS_REAL_TIME_STAMPS = 1 << 4 };

/* MLX5_IB_UAPI_QUERY_PORT_VPORT, of Linux 5.14. */
enum { HAS_VPORT = 1 << 0 };

bool asks_for_devx(const struct call *call)
{
	const struct mlx5_ib_alloc_ucontext_req_v2 *request = (const void *)call->driver_in.data;

	return request->flags & MLX5_IB_ALLOC_UCTX_DEVX;
}

int get_context(struct call *call)
{
	VIEW(request, mlx5_ib_alloc_ucontext_req_v2, driver_in);
	VIEW(out, ib_uverbs_get_context_resp, out);
	VIEW(driver, mlx5_ib_alloc_ucontext_resp, driver_out);
	int fd;

	if (call->context->async_fd >= 0)
		return refuse(call, EINVAL, "the descriptor has a context already");
	fd = events_open(call->caller, &call->context->async_fd);
	if (fd < 0)
		return refuse(call, -fd, "no descriptor is free for its events");
	out->async_fd = call->context->clients_async_fd = fd;
	out->num_comp_vectors = sysconf(_SC_NPROCESSORS_ONLN);
	*driver = (struct mlx5_ib_alloc_ucontext_resp){
		.qp_tab_size = 1 << 18,
		.bf_reg_size = 512,
		.cache_line_size = 64,
		.tot_bfregs = request->total_num_bfregs, /* 0 would select UAR objects */
		.log_uar_size = 12,
		.num_uars_per_page = 1,
		.max_sq_desc_sz = 1024,
		.max_rq_desc_sz = 512,
		.max_send_wqebb = WQES_MAX,
		.max_recv_wr = WQES_MAX,
		.num_ports = eswitch_count_ports(call->nic->switches),
		.comp_mask = MLX5_IB_ALLOC_UCONTEXT_RESP_MASK_CORE_CLOCK_OFFSET,
		.clock_info_versions = 1 << MLX5_IB_CLOCK_INFO_V1,
		.cqe_version = 1,
		.cmds_supp_uhw = MLX5_USER_CMDS_SUPP_UHW_QUERY_DEVICE,
		.eth_min_inline = MLX5_USER_INLINE_MODE_NONE,
		.response_length = part_fit(&call->driver_out, sizeof(*driver)),
	};
	/* As the driver's set_ucontext_resp() does where a page is larger than 4 KiB. */
	if (call->nic->switches[SW_NO_CLOCK_REGISTER])
		driver->comp_mask &= ~MLX5_IB_ALLOC_UCONTEXT_RESP_MASK_CORE_CLOCK_OFFSET;
	if (call->nic->switches[SW_NO_FREE_RUNNING])
		driver->comp_mask |= HAS_REAL_TIME_STAMPS;
	return 0;
}

static struct mlx5_ib_cqe_comp_caps compression_caps(const int64_t *switches)
{
	uint32_t formats = MLX5_IB_CQE_RES_FORMAT_HASH | MLX5_IB_CQE_RES_FORMAT_CSUM;

	if (switches[SW_NO_CQE_COMPRESSION])
		return (struct mlx5_ib_cqe_comp_caps){ 0 };
	if (!switches[SW_NO_STRIDE_INDEX])
		formats |= MLX5_IB_CQE_RES_FORMAT_CSUM_STRIDX;
	return (struct mlx5_ib_cqe_comp_caps){ BLOCK_CQES_MAX, formats };
}

int query_device(struct call *call)
{
	VIEW(out, ib_uverbs_ex_query_device_resp, out); /* the plain reply is its prefix */
	VIEW(driver, mlx5_ib_query_device_resp, driver_out);

	out->base = (struct ib_uverbs_query_device_resp){
		.fw_ver = 16ull << 32 | 35 << 16,
		.node_guid = htobe64(NODE_GUID + call->context->is_idle),
		.sys_image_guid = htobe64(NODE_GUID),
		.vendor_id = 0x02c9,
		.vendor_part_id = call->nic->switches[SW_VF] ? 4120 : 4119,
		.phys_port_cnt = MIN(eswitch_count_ports(call->nic->switches), UINT8_MAX),
		.max_mr_size = UINT64_MAX,
		.page_size_cap = ~0xfffull,
		.max_qp = 1 << 17,
		.max_cq = 1 << 24,
		.max_mr = 1 << 24,
		.max_pd = 1 << 23,
		.max_qp_wr = WQES_MAX,
		.max_sge = 30,
		.max_cqe = CQES_MAX - 1,
		.max_pkeys = 1,
		.device_cap_flags = IBV_DEVICE_MANAGED_FLOW_STEERING,
	};
	out->response_length = part_fit(&call->out, sizeof(*out));
	out->device_cap_flags_ex = out->base.device_cap_flags;
	if (!call->nic->switches[SW_NO_END_PADDING])
		out->device_cap_flags_ex |= IBV_DEVICE_PCI_WRITE_END_PADDING;
	out->timestamp_mask = INT64_MAX;
	out->hca_core_clock = call->nic->clock.khz;
	out->max_wq_type_rq = 1 << 23;
	out->rss_caps.supported_qpts = 1 << IBV_QPT_RAW_PACKET;
	out->rss_caps.max_rwq_indirection_tables = 1 << 16;
	out->rss_caps.max_rwq_indirection_table_size = 1 << LOG_TABLE_MAX;

	driver->response_length = part_fit(&call->driver_out, sizeof(*driver));
	driver->rss_caps.rx_hash_function = MLX5_RX_HASH_FUNC_TOEPLITZ;
	driver->rss_caps.rx_hash_fields_mask =
		HASH_IPV4 | HASH_IPV6 | HASH_TCP | HASH_UDP | MLX5_RX_HASH_INNER;
	driver->tunnel_offloads_caps = call->nic->switches[SW_TUNNEL_OFFLOADS];
	driver->mlx5_ib_support_multi_pkt_send_wqes = MLX5_IB_ALLOW_MPW;
	driver->cqe_comp_caps = compression_caps(call->nic->switches);
	if (call->nic->switches[SW_NO_STRIDING])
		return 0;
	driver->striding_rq_caps = (struct mlx5_ib_striding_rq_caps){
		.min_single_stride_log_num_of_bytes = call->nic->switches[SW_LOG_STRIDE_MIN],
		.max_single_stride_log_num_of_bytes = LOG_STRIDE_BYTES_MAX,
		.min_single_wqe_log_num_of_strides = LOG_STRIDES_MIN,
		.max_single_wqe_log_num_of_strides = LOG_STRIDES_MAX,
		.supported_qpts = 1 << IBV_QPT_RAW_PACKET,
	};
	return 0;
}

/* Linux hw/mlx5/std_types.c:fill_switchdev_info. Outside switchdev mode the reply is empty. */
int query_vport(struct call *call)
{
	const int64_t *switches = call->nic->switches;
	struct {
		uint64_t flags;
		uint16_t vport;
	} *out = (void *)call->out.data;
	uint32_t port;
	int vport;

	memcpy(&port, call->in.data, sizeof(port));
	if (!port || port > eswitch_count_ports(switches))
		return refuse(call, EINVAL, "no such port");
	if (!switches[SW_SWITCHDEV])
		return 0;
	vport = eswitch_vport(switches, port);
	if (vport == VPORT_UNUSED)
		return -EOPNOTSUPP; /* an answer, and no fault of the caller's */
	out->flags = HAS_VPORT;
	out->vport = vport;
	return 0;
}

int query_port(struct call *call)
{
	VIEW(in, ib_uverbs_query_port, in);
	VIEW(out, ib_uverbs_query_port_resp, out);
	const struct nic *nic = call->nic;
	bool is_infiniband = nic->switches[SW_INFINIBAND];
	bool is_up = nic->device.is_active && in->port_num == device_port(nic) &&
		     !call->context->is_idle;

	if (!in->port_num || in->port_num > eswitch_count_ports(nic->switches))
		return refuse(call, EINVAL, "no such port");
	*out = (struct ib_uverbs_query_port_resp){
		.state = is_up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN,
		.phys_state = is_up ? PHYSICAL_LINK_UP : PHYSICAL_DISABLED,
		.link_layer = is_infiniband ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET,
		.max_mtu = IBV_MTU_4096,
		.active_mtu = IBV_MTU_1024,
		.max_msg_sz = 1 << 30,
		.active_width = WIDTH_4X,
		.active_speed = SPEED_25_GBPS,
		.gid_tbl_len = is_infiniband || !nic->switches[SW_ROCE_OFF],
		.pkey_tbl_len = 1,
	};
	return 0;
}
