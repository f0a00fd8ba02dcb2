/*
 * Whatever a card writes, the drain loop does what a twin does one CQE at a time: the same packets
 * in the same strides with the same stamps, the same refusals, and the same doorbells. If
 * the drain's CQ is compressed, the twin reads a plain copy.
 *
 * The input: the ring's shape and age; the size of blocks; the clock; then steps of the card and of
 * the reader.
 */
#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "base/clock.h"
#include "capture/mlx5/drain.h"
#include "tests/fuzz/support/fuzz.h"
#include "tests/unit/support/cqe_block.h"

/* Offsets in a CQE, written out so that they check the struct that the drain loop uses. */
enum { AT_WQE = 2, AT_COUNT = 44, AT_TICKS = 48, AT_SYNDROME = 55, AT_TAG = 56, AT_STRIDE = 60 };
enum { AT_OP = 63, CQE_BYTES = 64, OP_RECEIVE = 0x20, OP_ERROR = 0xe0, OP_INVALID = 0xf0 };
enum step { STEP_SEND, STEP_READ, STEP_RELEASE, STEP_ERROR, STEP_DAMAGE, STEP_CLOCK, STEPS };
enum meaning { MEANS_NOTHING_YET, MEANS_PACKET, MEANS_SKIP, MEANS_FAILURE };

#define FILLER UINT32_C(0x80000000)

struct position {
	uint64_t cqe, stride; /* counted since the start */
};

struct rig {
	struct drain drain;
	struct tick_scale scale;
	uint8_t *cqes;
	uint8_t *compressed; /* what the drain reads instead, if block_cqes is not 0 */
	uint32_t block_cqes;
	__be32 cq_record, rq_record;
	uint32_t wqes, strides, stride_bytes, cq_size;
	struct position card, twin;
	uint64_t ticks, packets, misnumbered;
	uint64_t last_ticks, last_ns, last_steps; /* the twin's */
	bool stamps_are_undefined;
};

static uint8_t *cqe_at(const struct rig *rig, uint64_t index)
{
	return rig->cqes + index % rig->cq_size * CQE_BYTES;
}

static uint32_t strides_left(const struct rig *rig, struct position at)
{
	return rig->strides - at.stride % rig->strides;
}

/* NULL if the CQ is full. */
static uint8_t *card_complete(struct rig *rig, uint8_t op, uint32_t count, uint32_t strides)
{
	uint8_t *cqe = cqe_at(rig, rig->card.cqe);
	uint64_t stamp = rig->ticks;

	if (((rig->card.cqe - be32toh(rig->cq_record)) & 0xffffff) == rig->cq_size)
		return NULL;
	if (rig->drain.stamps_are_split)
		stamp = stamp / NS_PER_S << 32 | stamp % NS_PER_S;
	memset(cqe, 0, CQE_BYTES);
	store_be16(cqe + AT_WQE, (uint16_t)(rig->card.stride / rig->strides));
	store_be32(cqe + AT_COUNT, count | strides << 16);
	store_be32(cqe + AT_TICKS, (uint32_t)(stamp >> 32));
	store_be32(cqe + AT_TICKS + 4, (uint32_t)stamp);
	store_be16(cqe + AT_STRIDE, rig->card.stride % rig->strides);
	cqe[AT_OP] = op | rig->card.cqe++ / rig->cq_size % 2;
	rig->card.stride += strides;
	return cqe;
}

static bool can_join(const uint8_t *title, const uint8_t *cqe)
{
	return title[AT_OP] / 2 * 2 == OP_RECEIVE &&
	       load_be16(cqe + AT_WQE) == load_be16(title + AT_WQE);
}

/* Compresses the CQEs from `index` on. The twin's get their title's stamp. */
static void card_compress(struct rig *rig, uint64_t index)
{
	for (uint32_t count; rig->block_cqes && index < rig->card.cqe; index += count) {
		const uint8_t *title = cqe_at(rig, index);
		uint64_t most = MIN(rig->block_cqes, rig->card.cqe - index);

		for (count = 1; count < most && can_join(title, cqe_at(rig, index + count));
		     count++)
			memcpy(cqe_at(rig, index + count) + AT_TICKS, title + AT_TICKS, 8);
		cqe_block_write(rig->compressed, rig->cqes, rig->cq_size, index, count);
	}
}

static void card_send(struct rig *rig, struct bytes *input)
{
	unsigned frames = 1 + take_number(input, 1) % (2 * BATCH_MAX);
	uint32_t length = take_number(input, 2) % (rig->strides * rig->stride_bytes + 1);
	uint32_t strides = MAX(ROUND_UP(length, rig->stride_bytes) / rig->stride_bytes, 1);
	uint64_t gap = (uint64_t)(int16_t)take_number(input, 2);

	gap <<= take_number(input, 1) % 64;
	for (; frames; frames--, rig->ticks += gap) {
		if (strides > strides_left(rig, rig->card))
			card_complete(rig, OP_RECEIVE, FILLER, strides_left(rig, rig->card));
		card_complete(rig, OP_RECEIVE, length, strides);
	}
}

static uint64_t twin_stamp(struct rig *rig, const uint8_t *cqe)
{
	uint64_t high = load_be32(cqe + AT_TICKS), low = load_be32(cqe + AT_TICKS + 4);
	uint64_t ticks = rig->drain.stamps_are_split ? high * NS_PER_S + low : high << 32 | low;
	uint64_t time_ns = tick_scale_apply(&rig->scale, ticks);

	rig->stamps_are_undefined |= rig->drain.stamps_are_split && low >= NS_PER_S;
	if (rig->scale.steps == rig->last_steps &&
	    tick_scale_span(&rig->scale, rig->last_ticks, ticks) >= 0)
		time_ns = MAX(time_ns, rig->last_ns);
	rig->last_ticks = ticks;
	rig->last_steps = rig->scale.steps;
	return rig->last_ns = time_ns;
}

static bool stops_queue(uint8_t syndrome)
{
	return syndrome == 0x02 || syndrome == 0x04 || syndrome == 0x05;
}

/* It finds a packet by the stride that its CQE names, where the drain loop goes by counting. */
static enum meaning twin_read(struct rig *rig, struct packet *packet)
{
	const uint8_t *cqe = cqe_at(rig, rig->twin.cqe);
	uint32_t count = load_be32(cqe + AT_COUNT), length = count % 0x10000;
	uint32_t strides = count / 0x10000 % 0x4000, stride = load_be16(cqe + AT_STRIDE);
	uint32_t wqe = rig->twin.stride / rig->strides % rig->wqes,
		 first = wqe * rig->strides + stride;
	bool is_error = (cqe[AT_OP] & 0xf0) == OP_ERROR;

	if (cqe[AT_OP] >= OP_INVALID || cqe[AT_OP] % 2 != rig->twin.cqe / rig->cq_size % 2)
		return MEANS_NOTHING_YET;
	if (strides > strides_left(rig, rig->twin) ||
	    (is_error ? stops_queue(cqe[AT_SYNDROME])
		      : !strides || cqe[AT_OP] / 4 * 4 != OP_RECEIVE))
		return MEANS_FAILURE;
	if (!is_error && count < FILLER &&
	    (!length || length > strides * rig->stride_bytes || stride >= rig->strides ||
	     first != rig->twin.stride % rig->cq_size))
		return MEANS_FAILURE;
	rig->twin.cqe++;
	rig->twin.stride += strides;
	if (is_error || count >= FILLER)
		return MEANS_SKIP;
	*packet = (struct packet){
		.data = rig->drain.buffer + (size_t)first * rig->stride_bytes,
		.time_ns = twin_stamp(rig, cqe),
		.caplen = length,
		.trapped = load_be32(cqe + AT_TAG) % 0x1000000 == FLOW_TAG_TRAPPED,
	};
	rig->packets++;
	rig->misnumbered += load_be16(cqe + AT_WQE) % rig->wqes != wqe;
	return MEANS_PACKET;
}

static void release(struct rig *rig)
{
	drain_release(&rig->drain);
	require(be32toh(rig->cq_record) == rig->twin.cqe % 0x1000000);
	require(be32toh(rig->rq_record) == (rig->twin.stride / rig->strides + rig->wqes) % 0x10000);
	require(drain_count_released(&rig->drain) == rig->packets);
	require(drain_count_delivered(&rig->drain) - rig->packets <= rig->cq_size);
}

/* As after a reset of the WQ. */
static void restart(struct rig *rig)
{
	drain_restart(&rig->drain);
	require(rig->drain.cqes_read - rig->twin.cqe <= rig->cq_size && !drain_ready(&rig->drain));
	rig->card = rig->twin = (struct position){ rig->drain.cqes_read, 0 };
	release(rig);
}

/* Returns whether to read on. */
static bool read_beside_twin(struct rig *rig)
{
	const uint8_t *end = rig->drain.buffer + ring_shape_bytes(&rig->drain.shape);
	struct packet expected;
	struct batch batch;
	struct error err;
	int taken;

	*err.what = '\0';
	taken = drain_read(&rig->drain, &rig->scale, &batch, &err);
	require(batch.count ? taken == (int)batch.count : taken <= 1);
	for (const struct packet *got = batch.packets; got < batch.packets + batch.count; got++) {
		require(twin_read(rig, &expected) == MEANS_PACKET);
		require(got->data == expected.data && got->data + got->caplen <= end);
		require(got->caplen == expected.caplen && got->wirelen == expected.caplen);
		require(got->time_ns == expected.time_ns || rig->stamps_are_undefined);
		require(got->trapped == expected.trapped);
	}
	if (!batch.count)
		require(twin_read(rig, &expected) == (taken < 0 ? MEANS_FAILURE
						      : taken	? MEANS_SKIP
								: MEANS_NOTHING_YET));
	require(counter_read(&rig->drain.misnumbered) == rig->misnumbered);
	require(taken >= 0 || is_explained(&err));
	if (rig->drain.needs_reset)
		restart(rig);
	return taken > 0;
}

/* Slopes and slews go well past those of any card. */
static void take_scale(struct rig *rig, struct bytes *input)
{
	struct tick_scale *scale = &rig->scale;

	scale->ticks = rig->ticks + (uint64_t)(int32_t)take_number(input, 4);
	scale->time_ns += (uint64_t)(int32_t)take_number(input, 4);
	scale->slope = (int64_t)take_number(input, 5) * 2;
	scale->slew = (int16_t)take_number(input, 2) * INT64_C(256);
	scale->slew_ticks = (int64_t)take_number(input, 4);
	scale->steps += take_number(input, 1) % 2;
}

/* The twin cannot say what a damaged block means. The drain must keep to its buffer, and end. */
static void read_damaged_blocks(struct rig *rig, struct bytes *input)
{
	const uint8_t *end = rig->drain.buffer + ring_shape_bytes(&rig->drain.shape);
	uint64_t first = rig->drain.cqes_read;
	struct batch batch;
	struct error err;

	while (input->count) {
		uint64_t slot = (first + take_number(input, 1)) % rig->cq_size;
		uint8_t *byte =
			rig->compressed + slot * CQE_BYTES + take_number(input, 1) % CQE_BYTES;

		*byte ^= take_number(input, 1);
	}
	require(drain_count_delivered(&rig->drain) - drain_count_released(&rig->drain) <=
		rig->cq_size);
	while (drain_read(&rig->drain, &rig->scale, &batch, &err) > 0) {
		for (const struct packet *got = batch.packets; got < batch.packets + batch.count;
		     got++)
			require(got->data >= rig->drain.buffer && got->data + got->caplen <= end);
		require(rig->drain.cqes_read - first <= 2 * (uint64_t)rig->cq_size);
	}
	drain_restart(&rig->drain);
}

/* Returns whether the twin is still in step. */
static bool take_step(struct rig *rig, struct bytes *input)
{
	static const uint8_t fields[] = {
		2, 3, 44, 45, 46, 47, 48, 52, 55, 56, 57, 59, 60, 61, 63
	};
	uint64_t unread = rig->card.cqe - MIN(rig->twin.cqe, rig->card.cqe);
	uint64_t first_new = rig->card.cqe;
	uint8_t *cqe;

	switch (take_number(input, 1) % STEPS) {
	case STEP_SEND:
		card_send(rig, input);
		card_compress(rig, first_new);
		break;
	case STEP_READ:
		read_beside_twin(rig);
		break;
	case STEP_RELEASE:
		release(rig);
		break;
	case STEP_ERROR:
		if ((cqe = card_complete(rig, OP_ERROR, 0, take_number(input, 1))))
			cqe[AT_SYNDROME] = take_number(input, 1);
		card_compress(rig, first_new);
		break;
	case STEP_DAMAGE:
		if (rig->block_cqes) {
			read_damaged_blocks(rig, input);
			return false;
		}
		if (!unread)
			break;
		cqe = cqe_at(rig, rig->twin.cqe + take_number(input, 1) % unread);
		cqe += TAKE_PICK(input, fields);
		*cqe ^= take_number(input, 1);
		break;
	default:
		take_scale(rig, input);
	}
	return true;
}

/* The ring is new, or its counters are about to pass their widths. */
static void rig_open(struct rig *rig, struct bytes *input)
{
	static const uint64_t ages[] = { 0, 0xfff0, 0xfffff0, 0xfffffff0 };
	static const struct ring_shape shapes[] = {
		{ 1, 3, 6 }, { 2, 6, 6 }, { 1, 8, 6 }, { 3, 3, 11 }, { 2, 7, 9 }
	};
	static const uint32_t block_sizes[] = { 0, 0, 0, 0, 2, 8, 9, 17, 64 };
	static uint8_t buffer[256 * KIB + PACKET_SLACK];
	struct ring_shape shape = TAKE_PICK(input, shapes);
	uint64_t age = TAKE_PICK(input, ages);

	*rig = (struct rig){
		.drain = { .shape = shape, .buffer = buffer },
		.wqes = 1U << shape.log_wqes,
		.strides = 1U << shape.log_strides,
		.stride_bytes = 1U << shape.log_stride_bytes,
		.cq_size = ring_shape_strides(&shape),
		.card = { age, age << shape.log_strides },
		.packets = age,
		.scale.time_ns = 1700000000 * NS_PER_S,
	};
	rig->twin = rig->card;
	rig->cqes = aligned_alloc(CQE_BYTES, (size_t)rig->cq_size * CQE_BYTES);
	require(rig->cqes);
	memset(rig->cqes, 0, (size_t)rig->cq_size * CQE_BYTES);
	for (uint64_t i = age; i < age + rig->cq_size; i++)
		cqe_at(rig, i)[AT_OP] =
			i < rig->cq_size ? OP_INVALID : OP_RECEIVE | (i / rig->cq_size - 1) % 2;
	rig->compressed = aligned_alloc(CQE_BYTES, (size_t)rig->cq_size * CQE_BYTES);
	require(rig->compressed);
	memcpy(rig->compressed, rig->cqes, (size_t)rig->cq_size * CQE_BYTES);
	rig->block_cqes = TAKE_PICK(input, block_sizes);
	rig->drain.is_compressed = rig->block_cqes;
	rig->drain.cqes = (void *)(rig->block_cqes ? rig->compressed : rig->cqes);
	rig->drain.cq_record = &rig->cq_record;
	rig->drain.rq_record = &rig->rq_record;
	rig->drain.cqes_read = rig->card.cqe;
	rig->drain.strides_read = rig->card.stride;
	rig->drain.stamps_are_split = take_number(input, 1) % 2;
	rig->scale.spare_bits = take_number(input, 1) % 32;
	rig->ticks = take_number(input, 8);
	take_scale(rig, input);
	release(rig);
}

void fuzz_one(struct bytes input)
{
	bool is_in_step = true;
	struct rig rig;

	rig_open(&rig, &input);
	while (input.count && is_in_step)
		is_in_step = take_step(&rig, &input);
	if (is_in_step) {
		while (read_beside_twin(&rig))
			continue;
		release(&rig);
	}
	free(rig.compressed);
	free(rig.cqes);
}
