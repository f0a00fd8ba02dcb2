/*
 * One pass over a batch gathers each packet's fields into columns. Then each cube is tried on a
 * whole column with vector arithmetic, so no branch depends on whether a packet matches.
 */
#include "steer/filter/fast_match.h"

#include <stdlib.h>

#include "base/bytes.h"
#include "base/macros.h"
#include "base/net/protocols.h"

/*
 * The small fields share one word, the key, each in a lane with a spare bit above it. Adding
 * (spare - low) sets that bit if field >= low, and subtracting from (spare + high) leaves it if
 * field <= high, so two operations check every range at once.
 */
enum { AT_SRC_PORT = 17, AT_PROTOCOL = 34, AT_ID = 43, AT_KIND = 56, AT_TAGS = 59 };

static const struct fast_match_lane {
	enum field field;
	unsigned shift, bits;
} lanes[] = {
	{ FIELD_DST_PORT, 0, 16 },	    { FIELD_SRC_PORT, AT_SRC_PORT, 16 },
	{ FIELD_PROTOCOL, AT_PROTOCOL, 8 }, { FIELD_OUTER_ID, AT_ID, 12 },
	{ FIELD_OUTER_KIND, AT_KIND, 2 },   { FIELD_TAGS, AT_TAGS, 2 },
};

enum { ADDRESS_WORDS = 4 }; /* source, then destination, as in the packet: IPv4 needs one */

/* A cube, ready for the columns. */
struct mesh {
	uint64_t add, subtract_from, spare_bits;
	uint64_t value[ADDRESS_WORDS], mask[ADDRESS_WORDS];
	bool exact, tests_addresses;
};

struct fast_match_table {
	size_t count;
	bool rejects; /* its meshes hold what the filter rejects */
	const struct mesh *meshes;
};

struct fast_match {
	struct layout layout;
	bool avx2;
	struct fast_match_table ipv4, ipv6;
	struct mesh meshes[];
};

struct columns {
	uint64_t ipv6, unusual; /* bit masks; the other packets are IPv4 */
	_Alignas(32) uint64_t keys[BATCH_MAX];
	uint64_t addresses[ADDRESS_WORDS][BATCH_MAX];
};

/* The cubes of one cover that a table needs. */
struct choice {
	const struct cover *cover;
	enum family family;
	bool rejects;
	size_t count, inexact;
};

static bool cube_applies(const struct cube *cube, enum family family)
{
	return cube->family == family && !cube->ranges[FIELD_FRAGMENT].low &&
	       cube->ranges[FIELD_TAGS].low < TAGS_DEEP;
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
		if (!cube_applies(&choice->cover->cubes[i], choice->family))
			continue;
		choice->count++;
		choice->inexact += !mesh_is_exact(&choice->cover->cubes[i]);
	}
}

static struct choice choose(const struct cover *accepted, const struct cover *rejected,
			    enum family family)
{
	struct choice yes = { .cover = accepted, .family = family };
	struct choice no = { .cover = rejected, .family = family, .rejects = true };

	count_cubes(&yes);
	count_cubes(&no);
	return !no.inexact && (yes.inexact || no.count < yes.count) ? no : yes;
}

static struct mesh mesh_of(const struct cube *cube)
{
	struct mesh mesh = {
		.exact = mesh_is_exact(cube),
		.tests_addresses = cube_limits_addresses(cube, 0, ADDRESS_DST_MAC),
	};

	for (size_t i = 0; i < ARRAY_SIZE(lanes); i++) {
		uint64_t spare = UINT64_C(1) << lanes[i].bits;

		mesh.add |= (spare - cube->ranges[lanes[i].field].low) << lanes[i].shift;
		mesh.subtract_from |= (spare + cube->ranges[lanes[i].field].high) << lanes[i].shift;
		mesh.spare_bits |= spare << lanes[i].shift;
	}
	for (size_t side = 0, bytes = cube->family == FAMILY_IPV4 ? 4 : 16; side < 2; side++) {
		size_t address = side ? ADDRESS_DST_IP : ADDRESS_SRC_IP;

		memcpy((uint8_t *)mesh.value + side * bytes, cube->value.bytes + address, bytes);
		memcpy((uint8_t *)mesh.mask + side * bytes, cube->mask.bytes + address, bytes);
	}
	return mesh;
}

static struct fast_match_table table_make(const struct choice *choice, struct mesh *meshes)
{
	struct fast_match_table table = { .rejects = choice->rejects, .meshes = meshes };

	for (size_t i = 0; i < choice->cover->count; i++)
		if (cube_applies(&choice->cover->cubes[i], choice->family))
			meshes[table.count++] = mesh_of(&choice->cover->cubes[i]);
	return table;
}

struct fast_match *fast_match_new(struct layout layout, const struct cover *accepted,
				  const struct cover *rejected)
{
	struct choice ipv4 = choose(accepted, rejected, FAMILY_IPV4);
	struct choice ipv6 = choose(accepted, rejected, FAMILY_IPV6);
	struct fast_match *fast_match =
		malloc(sizeof(*fast_match) + (ipv4.count + ipv6.count) * sizeof(struct mesh));

	if (!fast_match)
		return NULL;
	*fast_match = (struct fast_match){ .layout = layout };
#ifdef __x86_64__
	fast_match->avx2 = __builtin_cpu_supports("avx2");
#endif
	fast_match->ipv4 = table_make(&ipv4, fast_match->meshes);
	fast_match->ipv6 = table_make(&ipv6, fast_match->meshes + ipv4.count);
	return fast_match;
}

static ALWAYS_INLINE uint64_t transport_lanes(uint64_t protocol, const uint8_t *header)
{
	uint64_t ports = load_be32(header);

	/* Adding the source port to itself moves it up past the other port's spare bit. */
	return protocol << AT_PROTOCOL | (ports + (ports & 0xffff0000));
}

/* Refuses IPv4 options, so that the ports have one place, and fragments, so that they are noted. */
static ALWAYS_INLINE bool gather_ipv4(struct columns *columns, size_t row,
				      const struct packet *packet, size_t offset, uint64_t key)
{
	const uint64_t length_and_fragment = htobe64(UINT64_C(0x0f00000000003fff));
	const uint8_t *ip = packet->data + offset;

	if (UNLIKELY(packet->caplen < offset + 24 ||
		     (load64(ip) & length_and_fragment) != htobe64(UINT64_C(5) << 56)))
		return false;
	columns->keys[row] = key | transport_lanes(ip[9], ip + 20);
	columns->addresses[0][row] = load64(ip + 12);
	return true;
}

static ALWAYS_INLINE bool gather_ipv6(struct columns *columns, size_t row,
				      const struct packet *packet, size_t offset, uint64_t key)
{
	const uint8_t *ip = packet->data + offset;

	if (UNLIKELY(packet->caplen < offset + 44 || leads_to_fragment_header(ip[6])))
		return false;
	if (!columns->ipv6)
		memset(columns->addresses + 1, 0,
		       (ADDRESS_WORDS - 1) * sizeof(*columns->addresses));
	columns->ipv6 |= UINT64_C(1) << row;
	columns->keys[row] = key | transport_lanes(ip[6], ip + 40);
	for (size_t word = 0; word < ADDRESS_WORDS; word++)
		columns->addresses[word][row] = load64(ip + 8 + 8 * word);
	return true;
}

/* Types and tags are read before the length is checked: at worst they come from the slack. */
static ALWAYS_INLINE bool gather(struct columns *columns, size_t row, const struct packet *packet,
				 size_t type_offset, size_t offset)
{
	uint16_t type = load_be16(packet->data + type_offset);
	uint64_t key;

	if (LIKELY(type == ETH_P_IP))
		return gather_ipv4(columns, row, packet, offset, 0);
	if (type == ETH_P_IPV6)
		return gather_ipv6(columns, row, packet, offset, 0);
	key = (uint64_t)(load_be16(packet->data + offset) & VLAN_ID_MASK) << AT_ID |
	      (uint64_t)(tag_kind(type) & 3) << AT_KIND;
	for (unsigned tags = 1; tags < TAGS_DEEP && tag_kind(type) >= 0; tags++) {
		key += UINT64_C(1) << AT_TAGS;
		offset += TAG_BYTES;
		type = load_be16(packet->data + offset - 2);
		if (type == ETH_P_IP)
			return gather_ipv4(columns, row, packet, offset, key);
		if (type == ETH_P_IPV6)
			return gather_ipv6(columns, row, packet, offset, key);
	}
	return false;
}

/* The compiler splits these where the processor's vectors are narrower. */
#define VECTOR __attribute__((vector_size(32), may_alias))
enum { VECTOR_ROWS = 4 };

/* Returns the rows used: the packets, made up to whole vectors. */
static ALWAYS_INLINE size_t gather_batch(struct columns *columns, const struct batch *batch,
					 size_t type_offset, size_t header_bytes)
{
	size_t row, count = batch->count;

	columns->ipv6 = columns->unusual = 0;
	for (row = 0; row < count; row++) {
		if (LIKELY(gather(columns, row, &batch->packets[row], type_offset, header_bytes)))
			continue;
		columns->unusual |= UINT64_C(1) << row;
		columns->keys[row] = columns->addresses[0][row] = 0;
	}
	for (; row % VECTOR_ROWS; row++)
		columns->keys[row] = columns->addresses[0][row] = 0;
	return row;
}

/* The rows that the mesh holds, and noise past the last. */
static ALWAYS_INLINE uint64_t mesh_holds(const struct mesh *mesh, const struct columns *columns,
					 size_t rows, size_t words)
{
	uint64_t VECTOR misses = { 0 };

	for (size_t row = rows; row;) {
		uint64_t VECTOR key = *(const uint64_t VECTOR *)&columns->keys[row -= VECTOR_ROWS];
		uint64_t VECTOR miss =
			~((key + mesh->add) & (mesh->subtract_from - key)) & mesh->spare_bits;

		for (size_t word = 0; word < words; word++)
			miss |= (*(const uint64_t VECTOR *)&columns->addresses[word][row] &
				 mesh->mask[word]) ^
				mesh->value[word];
		/* SSE2 cannot compare 64-bit words, but x or -x is negative unless x is zero. */
		misses = misses << VECTOR_ROWS | (miss | -miss) >> 63;
	}
	return ~(misses[0] | misses[1] << 1 | misses[2] << 2 | misses[3] << 3);
}

static ALWAYS_INLINE void table_judge(struct fast_matched *result,
				      const struct fast_match_table *table,
				      const struct columns *columns, size_t rows, size_t words,
				      uint64_t packets)
{
	uint64_t surely = 0, perhaps = 0;

	if (!packets)
		return;
	for (size_t i = 0; i < table->count; i++) {
		const struct mesh *mesh = &table->meshes[i];
		uint64_t held = mesh->tests_addresses ? mesh_holds(mesh, columns, rows, words)
						      : mesh_holds(mesh, columns, rows, 0);

		perhaps |= held;
		surely |= mesh->exact ? held : 0;
	}
	result->accepted |= packets & (table->rejects ? ~perhaps : surely);
	result->undecided |= packets & perhaps & ~surely;
}

static ALWAYS_INLINE struct fast_matched run(const struct fast_match *fast_match,
					     const struct batch *batch)
{
	const struct layout *layout = &fast_match->layout;
	uint64_t all = batch_mask(batch->count);
	struct columns columns;
	struct fast_matched result;
	size_t rows;

	if (layout->has_macs) /* a copy of the loop with Ethernet's offsets built in */
		rows = gather_batch(&columns, batch, ETH_HLEN - 2, ETH_HLEN);
	else if (layout->has_type)
		rows = gather_batch(&columns, batch, layout->type_offset, layout->header_bytes);
	else
		return (struct fast_matched){ .undecided = all, .unusual = all };
	result = (struct fast_matched){ .undecided = columns.unusual, .unusual = columns.unusual };
	table_judge(&result, &fast_match->ipv4, &columns, rows, 1,
		    all & ~columns.ipv6 & ~columns.unusual);
	table_judge(&result, &fast_match->ipv6, &columns, rows, ADDRESS_WORDS, columns.ipv6);
	return result;
}

struct fast_matched fast_match_run_portable(const struct fast_match *fast_match,
					    const struct batch *batch)
{
	return run(fast_match, batch);
}

#ifdef __x86_64__
__attribute__((target("avx2"))) static struct fast_matched
run_avx2(const struct fast_match *fast_match, const struct batch *batch)
{
	return run(fast_match, batch);
}
#endif

struct fast_matched fast_match_run(const struct fast_match *fast_match, const struct batch *batch)
{
#ifdef __x86_64__
	if (fast_match->avx2)
		return run_avx2(fast_match, batch);
#endif
	return fast_match_run_portable(fast_match, batch);
}
