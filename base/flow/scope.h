/* Which packets a flow file stands for. A search needs that to answer from it alone. */
#ifndef RCAP_BASE_FLOW_SCOPE_H
#define RCAP_BASE_FLOW_SCOPE_H

#include <stdbool.h>

struct flow_scope {
	bool every_packet; /* the rules gave its output all that was captured */
	bool decap;	   /* tunnels were stripped first, on some interface */
	/* It was cut by its size or a failure, so its first or last minute is in two files. */
	bool continues, is_continued;
};

#endif
