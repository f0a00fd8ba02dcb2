/* Tells the user what the adapter cannot do for a steering. For the control thread. */
#ifndef RCAP_CAPTURE_MLX5_STEERING_NOTICES_H
#define RCAP_CAPTURE_MLX5_STEERING_NOTICES_H

#include "capture/mlx5/steering/flow_rules.h"

/* What has been said, so that a reload does not repeat it. Starts zeroed. */
struct steering_notices {
	bool told_of_fragments, told_of_whole_rules, told_of_tunnels, told_of_sniffer;
	enum rss_class sniffed, wanted;
	size_t trap_groups;
};

/* Call one of these once a steering is in force. */
void notices_tell_of_rules(struct steering_notices *notices, const struct live_config *config,
			   const struct steering *steering, const struct flow_rules *flow_rules);
void notices_tell_of_sniffer(struct steering_notices *notices, const struct live_config *config,
			     const struct steering *steering);

#endif
