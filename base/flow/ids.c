#include "base/flow/ids.h"

#define DIGITS "0123456789"
#define BASE64 "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz" DIGITS "+/"
#define AN_EXAMPLE "a Community ID looks like 1:wCb3OG7yAFWelaUydu0D+125CLM="

/* Why the text, which ends at a comma or a zero, is no ID; or NULL. */
static const char *fault_of(const char *text, size_t length)
{
	size_t version = strspn(text, DIGITS);

	if (length && version == length)
		return "it is a number, like Suricata's flow_id; its community_id is needed";
	if (!version || text[version] != ':')
		return "it does not begin with \"1:\"";
	if (version > 1 || *text != '1')
		return "only version 1 is known";
	if (2 + strspn(text + 2, BASE64 "=") < length)
		return "it has a character that base64 lacks";
	if (length != COMMUNITY_ID_LENGTH)
		return length < COMMUNITY_ID_LENGTH ? "it is too short" : "it is too long";
	/* The last digit of 20 bytes has two bits to spare. */
	if (2 + strspn(text + 2, BASE64) != length - 1 ||
	    !strchr("AEIMQUYcgkosw048", text[length - 2]))
		return "it does not end as a SHA-1 digest does";
	return NULL;
}

static int index_of(const struct flow_ids *ids, const char *text)
{
	for (unsigned i = 0; i < ids->count; i++)
		if (!memcmp(ids->texts[i], text, COMMUNITY_ID_LENGTH))
			return (int)i;
	return -1;
}

int flow_ids_add(struct flow_ids *ids, const char *list, struct error *err)
{
	do {
		size_t length = strcspn(list, ",");
		const char *fault = fault_of(list, length);

		if (fault)
			return fail(err, 0, AN_EXAMPLE, "invalid flow ID '%.*s': %s",
				    (int)MIN(length, 200), list, fault);
		if (index_of(ids, list) < 0) {
			if (ids->count == FLOW_IDS_MAX)
				return fail(err, 0, NULL, "more than %d flow IDs", FLOW_IDS_MAX);
			memcpy(ids->texts[ids->count++], list, length);
		}
		list += length;
	} while (*list++);
	return 0;
}

int flow_ids_find(const struct flow_ids *ids, const struct flow_tuple *tuple)
{
	char text[COMMUNITY_ID_LENGTH + 1];

	return flow_has_community_id(tuple) ? index_of(ids, community_id_format(tuple, text)) : -1;
}

bool flow_ids_meet(struct flow_ids *ids, const struct flow_tuple *tuple)
{
	int index = flow_ids_find(ids, tuple);

	if (index < 0)
		return false;
	ids->tuples[index] = *tuple;
	ids->known |= UINT64_C(1) << index;
	return true;
}

bool flow_ids_share_addresses(const struct flow_ids *ids, const struct flow_tuple *tuple)
{
	for (unsigned i = 0; i < ids->count; i++)
		for (unsigned end = 0; end < 2; end++)
			if (!memcmp(ids->tuples[i].addresses[0], tuple->addresses[end], 16) &&
			    !memcmp(ids->tuples[i].addresses[1], tuple->addresses[!end], 16))
				return true;
	return false;
}
