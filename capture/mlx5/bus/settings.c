#include "capture/mlx5/bus/settings.h"

/*
 * The root ports of these can be slower with it (Linux drivers/pci/quirks.c; DPDK mlx5_common.c).
 */
static bool processor_suits_relaxed_ordering(void)
{
#ifdef __x86_64__
	return !__builtin_cpu_is("haswell") && !__builtin_cpu_is("broadwell");
#else
	return true;
#endif
}

/*
 * The most CQEs in a compressed block, or 0. A striding queue needs the format whose entries give
 * the frame's first stride (libmlx5 verbs.c:create_cq).
 */
static unsigned block_cqes_max(const struct mlx5_device *device)
{
	struct mlx5dv_context direct = { .comp_mask = MLX5DV_CONTEXT_MASK_CQE_COMPRESION };

	if (mlx5dv_query_device(device->context, &direct) ||
	    !(direct.cqe_comp_caps.supported_format & MLX5DV_CQE_RES_FORMAT_CSUM_STRIDX))
		return 0;
	return direct.cqe_comp_caps.max_num;
}

struct bus_settings bus_settings_allowed(const struct mlx5_device *device,
					 struct bus_settings wanted)
{
	bool can_pad = device->attr.device_cap_flags_ex & IBV_DEVICE_PCI_WRITE_END_PADDING;

	return (struct bus_settings){
		.no_relaxed_ordering =
			wanted.no_relaxed_ordering || !processor_suits_relaxed_ordering(),
		.no_end_padding = wanted.no_end_padding || !can_pad,
		.cqe_compression = wanted.cqe_compression && block_cqes_max(device),
	};
}

void bus_settings_tell(const struct mlx5_device *device, const struct live_config *config)
{
	unsigned block;

	if (!config->bus.cqe_compression)
		return;
	block = block_cqes_max(device);
	if (block)
		notify(config->notifier,
		       "%s: with CQE compression, up to %u packets in a row may share one "
		       "timestamp",
		       config->interface.name, block);
	else
		notify(config->notifier,
		       "%s: %s cannot compress the CQEs of a striding queue, so CQE compression is "
		       "off",
		       config->interface.name, device->port.device);
}
