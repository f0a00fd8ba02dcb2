/* What `rcap rdma` still calls of the command line's own front end. */
#ifndef RCAP_ENGINE_CAPTURE_H
#define RCAP_ENGINE_CAPTURE_H

#define capture_prepare(config, err) \
	((struct capture *)appliance_prepare(config, &(struct diagnostics){ 0 }, err))
#define capture_free(capture) appliance_free((struct appliance *)(capture))
#define capture_session(capture) appliance_session((struct appliance *)(capture))
#define capture_start(capture, err) appliance_start((struct appliance *)(capture), err)

struct capture;

#endif
