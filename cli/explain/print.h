/* The text of rcap explain, on standard output. */
#ifndef RCAP_CLI_EXPLAIN_PRINT_H
#define RCAP_CLI_EXPLAIN_PRINT_H

#include "capture/backend.h"
#include "steer/classify/classifier.h"

struct explain_request {
	const char *rules_path;
	char *filter;
	bool all;
	struct filter_options filter_options;
	struct plan_options plan;   /* for an adapter */
	struct interface interface; /* its name is empty without -i */
};

/* `backend` is what the rules file asks for. */
int explain_print_rules(const struct explain_request *request, enum backend backend,
			const struct rules *rules, const struct classifier *classifier,
			struct error *err);
/* The classifier has the request's filter as its one rule. */
int explain_print_filter(const struct explain_request *request, const struct classifier *classifier,
			 struct error *err);

#endif
