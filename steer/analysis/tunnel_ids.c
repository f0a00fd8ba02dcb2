#include "steer/analysis/tunnel_ids.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>

#include "base/bytes.h"

#define WRITE_A_NUMBER "write such as `tunnel id 5001` or `tunnel id 100-199`"

static int add_range(struct cover *ids, uint64_t low, uint64_t high)
{
	while (low <= high) {
		struct cube cube = cube_whole(FAMILY_IPV4, true);
		uint64_t size = 1;

		while (!(low & size) && low + 2 * size - 1 <= high)
			size *= 2;
		store_be32(cube.value.bytes + ADDRESS_SRC_IP, (uint32_t)low);
		store_be32(cube.mask.bytes + ADDRESS_SRC_IP, (uint32_t)-size);
		if (cover_append(ids, &cube))
			return -ENOMEM;
		low += size;
	}
	return 0;
}

int tunnel_ids_add(struct cover *ids, const char *text, struct error *err)
{
	char *end;
	uint64_t low = strtoull(text, &end, 0), high = low;

	if (*end == '-' && isdigit((unsigned char)end[1]))
		high = strtoull(end + 1, &end, 0);
	if (!isdigit((unsigned char)*text) || *end)
		return fail(err, 0, WRITE_A_NUMBER, "'%.200s' is not a tunnel id", text);
	if (low > UINT32_MAX || high > UINT32_MAX)
		return fail(err, 0, "a VNI has 24 bits, a GRE key 32 and an ERSPAN session 10",
			    "tunnel id %.200s is out of range: the highest is %u", text,
			    UINT32_MAX);
	if (low > high)
		return fail(err, 0, "put the lower id first", "tunnel id %.200s is an empty range",
			    text);
	return add_range(ids, low, high) ? fail(err, ENOMEM, NULL, "cannot compile the filter") : 0;
}

struct id_range tunnel_ids_of(const struct cube *cube)
{
	uint32_t value = load_be32(cube->value.bytes + ADDRESS_SRC_IP);

	return (struct id_range){ value, value | ~load_be32(cube->mask.bytes + ADDRESS_SRC_IP) };
}
