#include "base/flow/community_id.h"

#include <gcrypt.h>
#include <pthread.h>

#include "base/flow/base64.h"

enum { SEED_BYTES = 2, DIGEST_BYTES = 20 };

static void start_gcrypt(void)
{
	gcry_check_version(NULL);
}

char *community_id_format(const struct flow_tuple *tuple, char text[COMMUNITY_ID_LENGTH + 1])
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct flow_tuple sorted = *tuple;
	uint8_t input[SEED_BYTES + sizeof(sorted.addresses) + 2 + sizeof(sorted.ports)] = { 0 };
	uint8_t digest[DIGEST_BYTES], *at = input + SEED_BYTES;
	uint8_t protocol = tuple->protocol;

	flow_tuple_sort(&sorted);
	for (unsigned end = 0; end < 2; end++)
		at = mempcpy(at, sorted.addresses[end], tuple->ip_version == 4 ? 4 : 16);
	*at = protocol;
	at += 2;
	/* The specification knows no ports in UDP-Lite or DCCP. */
	if (protocol == IPPROTO_TCP || protocol == IPPROTO_UDP || protocol == IPPROTO_SCTP ||
	    protocol_is_icmp(protocol))
		for (unsigned end = 0; end < 2; end++, at += 2)
			store_be16(at, sorted.ports[end]);
	pthread_once(&once, start_gcrypt);
	gcry_md_hash_buffer(GCRY_MD_SHA1, digest, input, (size_t)(at - input));
	base64_format(stpcpy(text, "1:"), digest, sizeof(digest));
	return text;
}
