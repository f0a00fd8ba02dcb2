#include "steer/sieve.h"

#include <stdlib.h>

#include "base/bytes.h"
#include "base/macros.h"

/*
 * The small fields share one word, each in a lane with a spare bit above it. Adding (spare - low)
 * sets that bit if field >= low, and subtracting from (spare + high) leaves it if field <= high,
 * so two operations check every range at once.
 */
enum { LANE_DST_PORT = 0, LANE_SRC_PORT = 17, LANE_PROTOCOL = 34, LANE_ID = 43, LANE_KIND = 56 };

static const struct lane {
	enum field field;
	unsigned shift, bits;
} lanes[] = {
	{ FIELD_DST_PORT, LANE_DST_PORT, 16 }, { FIELD_SRC_PORT, LANE_SRC_PORT, 16 },
	{ FIELD_PROTOCOL, LANE_PROTOCOL, 8 },  { FIELD_OUTER_ID, LANE_ID, 12 },
	{ FIELD_OUTER_KIND, LANE_KIND, 2 },
};

#define SPARE_BITS \
	(UINT64_C(1) << 16 | UINT64_C(1) << 33 | UINT64_C(1) << 42 | UINT64_C(1) << 55 | \
	 UINT64_C(1) << 58)

enum verdict { VERDICT_REJECTED = 0, VERDICT_ACCEPTED = 1, VERDICT_UNDECIDED = 2 };

struct mesh {
	uint64_t add, subtract_from;
	uint64_t value[4], mask[4]; /* source, then destination address, as in the packet */
	uint64_t verdict;
};

/* The last mesh that holds a packet gives its verdict, so exact ones come last. */
struct table {
	const struct mesh *first, *end;
	uint64_t otherwise;
};

struct sieve {
	struct layout layout;
	struct table ipv4[TAGS_DEEP], ipv6[TAGS_DEEP];
	struct mesh meshes[];
};

/* The cubes of one cover that a table needs. */
struct choice {
	const struct cover *cover;
	enum family family;
	unsigned tags;
	bool rejects;
	size_t count, inexact;
};

static bool cube_applies(const struct cube *cube, const struct choice *choice)
{
	return cube->family == choice->family && !cube->ranges[FIELD_FRAGMENT].low &&
	       cube->ranges[FIELD_TAGS].low <= choice->tags &&
	       cube->ranges[FIELD_TAGS].high >= choice->tags;
}

/* A mesh does not see MAC addresses or the inner tag. */
static bool mesh_is_exact(const struct cube *cube)
{
	return cube->exact && !cube_limits(cube, FIELD_INNER_KIND) &&
	       !cube_limits(cube, FIELD_INNER_ID) &&
	       !cube_limits_addresses(cube, ADDRESS_DST_MAC, 2 * ETH_ALEN);
}

static void count_cubes(struct choice *choice)
{
	for (size_t i = 0; i < choice->cover->count; i++) {
		if (!cube_applies(&choice->cover->cubes[i], choice))
			continue;
		choice->count++;
		choice->inexact += !mesh_is_exact(&choice->cover->cubes[i]);
	}
}

static struct choice choose(const struct cover *accepted, const struct cover *rejected,
			    enum family family, unsigned tags)
{
	struct choice yes = { .cover = accepted, .family = family, .tags = tags };
	struct choice no = { .cover = rejected, .family = family, .tags = tags, .rejects = true };

	count_cubes(&yes);
	count_cubes(&no);
	return !no.inexact && (yes.inexact || no.count < yes.count) ? no : yes;
}

static struct mesh mesh_of(const struct cube *cube, enum verdict verdict)
{
	struct mesh mesh = { .verdict = verdict };

	for (size_t i = 0; i < ARRAY_SIZE(lanes); i++) {
		uint64_t spare = UINT64_C(1) << lanes[i].bits;

		mesh.add |= (spare - cube->ranges[lanes[i].field].low) << lanes[i].shift;
		mesh.subtract_from |= (spare + cube->ranges[lanes[i].field].high) << lanes[i].shift;
	}
	for (size_t side = 0, bytes = cube->family == FAMILY_IPV4 ? 4 : 16; side < 2; side++) {
		size_t address = side ? ADDRESS_DST_IP : ADDRESS_SRC_IP;

		memcpy((uint8_t *)mesh.value + side * bytes, cube->value.bytes + address, bytes);
		memcpy((uint8_t *)mesh.mask + side * bytes, cube->mask.bytes + address, bytes);
	}
	return mesh;
}

/* Returns the first mesh that is still free. */
static struct mesh *table_fill(struct table *table, const struct choice *choice, struct mesh *mesh)
{
	enum verdict if_exact = choice->rejects ? VERDICT_REJECTED : VERDICT_ACCEPTED;
	struct mesh *exact = mesh + choice->inexact;

	if (choice->count > SIEVE_CUBES_MAX) {
		*table = (struct table){ mesh, mesh, VERDICT_UNDECIDED };
		return mesh;
	}
	*table = (struct table){ mesh, mesh + choice->count,
				 choice->rejects ? VERDICT_ACCEPTED : VERDICT_REJECTED };
	for (size_t i = 0; i < choice->cover->count; i++) {
		const struct cube *cube = &choice->cover->cubes[i];

		if (cube_applies(cube, choice) && mesh_is_exact(cube))
			*exact++ = mesh_of(cube, if_exact);
		else if (cube_applies(cube, choice))
			*mesh++ = mesh_of(cube, VERDICT_UNDECIDED);
	}
	return exact;
}

struct sieve *sieve_new(struct layout layout, const struct cover *accepted,
			const struct cover *rejected)
{
	struct choice ipv4[TAGS_DEEP], ipv6[TAGS_DEEP];
	struct sieve *sieve;
	struct mesh *mesh;
	size_t meshes = 0;

	for (unsigned tags = 0; tags < TAGS_DEEP; tags++) {
		ipv4[tags] = choose(accepted, rejected, FAMILY_IPV4, tags);
		ipv6[tags] = choose(accepted, rejected, FAMILY_IPV6, tags);
		meshes += MIN(ipv4[tags].count, SIEVE_CUBES_MAX);
		meshes += MIN(ipv6[tags].count, SIEVE_CUBES_MAX);
	}
	sieve = malloc(sizeof(*sieve) + meshes * sizeof(*mesh));
	if (!sieve)
		return NULL;
	sieve->layout = layout;
	mesh = sieve->meshes;
	for (unsigned tags = 0; tags < TAGS_DEEP; tags++) {
		mesh = table_fill(&sieve->ipv4[tags], &ipv4[tags], mesh);
		mesh = table_fill(&sieve->ipv6[tags], &ipv6[tags], mesh);
	}
	return sieve;
}

/* No branch depends on the packet, so a mix of matches and misses costs no more than either. */
static ALWAYS_INLINE uint64_t table_judge(const struct table *table, uint64_t key,
					  const uint8_t *addresses, size_t words)
{
	uint64_t verdict = table->otherwise;

	for (const struct mesh *mesh = table->first; mesh < table->end; mesh++) {
		uint64_t miss = ~((key + mesh->add) & (mesh->subtract_from - key)) & SPARE_BITS;
		uint64_t if_hit = mesh->verdict;

		for (size_t i = 0; i < words; i++)
			miss |= (load64(addresses + 8 * i) & mesh->mask[i]) ^ mesh->value[i];
		verdict = miss ? verdict : if_hit;
	}
	return verdict;
}

static ALWAYS_INLINE uint64_t transport_lanes(uint64_t protocol, const uint8_t *header)
{
	uint64_t ports = load_be32(header);

	/* Adding the source port to itself moves it up past the other port's spare bit. */
	return protocol << LANE_PROTOCOL | (ports + (ports & 0xffff0000));
}

/* Leaves IPv4 options and later fragments undecided, so that the ports have one place. */
static ALWAYS_INLINE uint64_t judge_ipv4(const struct table *table, const struct packet *packet,
					 size_t offset, uint64_t key)
{
	const uint64_t length_and_fragment = htobe64(UINT64_C(0x0f00000000001fff));
	const uint8_t *ip = packet->data + offset;

	if (UNLIKELY(packet->caplen < offset + 24 ||
		     (load64(ip) & length_and_fragment) != htobe64(UINT64_C(5) << 56)))
		return VERDICT_UNDECIDED;
	return table_judge(table, key | transport_lanes(ip[9], ip + 20), ip + 12, 1);
}

static ALWAYS_INLINE uint64_t judge_ipv6(const struct table *table, const struct packet *packet,
					 size_t offset, uint64_t key)
{
	const uint8_t *ip = packet->data + offset;

	if (UNLIKELY(packet->caplen < offset + 44))
		return VERDICT_UNDECIDED;
	return table_judge(table, key | transport_lanes(ip[6], ip + 40), ip + 8, 4);
}

/* Types and tags are read before the length is checked: at worst they come from the slack. */
static ALWAYS_INLINE uint64_t judge_tagged(const struct sieve *sieve, const struct packet *packet,
					   uint16_t type, size_t offset)
{
	uint64_t key = (uint64_t)(load_be16(packet->data + offset) & VLAN_ID_MASK) << LANE_ID |
		       (uint64_t)(tag_kind(type) & 3) << LANE_KIND;

	for (unsigned tags = 1; tags < TAGS_DEEP && tag_kind(type) >= 0; tags++) {
		offset += TAG_BYTES;
		type = load_be16(packet->data + offset - 2);
		if (type == ETH_P_IP)
			return judge_ipv4(&sieve->ipv4[tags], packet, offset, key);
		if (type == ETH_P_IPV6)
			return judge_ipv6(&sieve->ipv6[tags], packet, offset, key);
	}
	return VERDICT_UNDECIDED;
}

static ALWAYS_INLINE struct sieved run(const struct sieve *sieve, const struct batch *batch,
				       size_t type_offset, size_t header_bytes)
{
	const struct table ipv4 = sieve->ipv4[0];
	struct sieved result = { 0 };

	/* Last to first, so that each verdict is shifted in at bit 0. */
	for (const struct packet *packet = batch->packets + batch->count;
	     packet > batch->packets;) {
		uint16_t type = load16((--packet)->data + type_offset);
		uint64_t verdict;

		if (LIKELY(type == htobe16(ETH_P_IP)))
			verdict = judge_ipv4(&ipv4, packet, header_bytes, 0);
		else if (type == htobe16(ETH_P_IPV6))
			verdict = judge_ipv6(&sieve->ipv6[0], packet, header_bytes, 0);
		else
			verdict = judge_tagged(sieve, packet, be16toh(type), header_bytes);
		result.accepted = 2 * result.accepted + (verdict & VERDICT_ACCEPTED);
		result.undecided = 2 * result.undecided + verdict / VERDICT_UNDECIDED;
	}
	return result;
}

struct sieved sieve_run(const struct sieve *sieve, const struct batch *batch)
{
	const struct layout *layout = &sieve->layout;

	if (layout->has_macs) /* a copy of the loop with Ethernet's offsets built in */
		return run(sieve, batch, ETH_HLEN - 2, ETH_HLEN);
	if (layout->has_type)
		return run(sieve, batch, layout->type_offset, layout->header_bytes);
	return (struct sieved){ .undecided = batch_mask(batch->count) };
}
