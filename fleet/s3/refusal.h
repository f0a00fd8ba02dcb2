/* What a store's refusal means, and what the user can do about it. Any thread may call. */
#ifndef RCAP_FLEET_S3_REFUSAL_H
#define RCAP_FLEET_S3_REFUSAL_H

#include "fleet/http/credentials.h"
#include "fleet/http/http.h"
#include "fleet/s3/answer.h"

/* Whether it is worth another try, although its status does not say so. */
bool s3_refusal_is_transient(const struct http_response *response, const struct s3_answer *answer);
/* Fills in err and returns -1. The settings are only needed to keep them out of it. */
int s3_refusal_explain(const struct http_response *response, const struct s3_answer *answer,
		       const struct aws_settings *settings, struct error *err);

#endif
