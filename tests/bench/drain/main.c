/*
 * Times the mlx5 drain loop, from the CQE through the filter to pcap records and the doorbell, over
 * rings far larger than the cache; and in the same run its two yardsticks.
 *
 *	drain FRAME_BYTES|imix LOG2_RING_BYTES RUNS CASE...
 *
 * Prints "CASE NS_PER_PACKET" for each run of each case, in turns.
 */
#include <err.h>
#include <pcap/pcap.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>

#include "format/pcap/record.h"
#include "tests/bench/drain/pipeline.h"

struct bench {
	unsigned frame_bytes, log_bytes;
	struct rings rings[QUEUES_MAX + 1]; /* by their count; filled when first needed */
	size_t output_bytes;		    /* at most */
	struct pool *pool;
	uint8_t *original, *copy;
};

static const struct rings *rings_of(struct bench *bench, unsigned count)
{
	if (!bench->rings[count].count)
		rings_fill(&bench->rings[count], count, bench->log_bytes, bench->frame_bytes);
	return &bench->rings[count];
}

struct copy {
	uint8_t *to;
	const uint8_t *from;
	size_t bytes;
};

static void *run_copy(void *argument)
{
	const struct copy *copy = argument;

	return memcpy(copy->to, copy->from, copy->bytes);
}

/* As many bytes as the records have, in one call for each ring, each on a core of its own. */
static uint64_t time_memcpy(struct bench *bench, const struct rings *rings)
{
	size_t bytes = rings->record_bytes / rings->count;
	struct copy copies[QUEUES_MAX];
	pthread_t threads[QUEUES_MAX];
	uint64_t start_ns, took_ns;
	cpu_set_t allowed;
	int cpu = -1;

	if (!bench->copy) {
		bench->original = memset(must_map(bench->output_bytes), 1, bench->output_bytes);
		bench->copy = must_map(bench->output_bytes);
	}
	if (sched_getaffinity(0, sizeof(allowed), &allowed))
		err(1, "sched_getaffinity");
	start_ns = clock_steady_ns();
	for (unsigned i = 0; i < rings->count; i++) {
		do
			cpu = (cpu + 1) % CPU_SETSIZE;
		while (!CPU_ISSET(cpu, &allowed));
		copies[i] = (struct copy){ bench->copy + i * bytes, bench->original + i * bytes,
					   bytes };
		threads[i] = start_pinned(cpu, run_copy, &copies[i]);
	}
	for (unsigned i = 0; i < rings->count; i++)
		pthread_join(threads[i], NULL);
	took_ns = clock_steady_ns() - start_ns;
	for (unsigned i = 0; i < rings->count; i++)
		if (memcmp(copies[i].to, copies[i].from, bytes) != 0)
			errx(1, "memcpy is wrong");
	return took_ns;
}

/* The work of libpcap's RDMA capture, without its verbs calls and with nothing to write to. */
static uint64_t time_libpcap(struct bench *bench, const struct rings *rings)
{
	static char buffer[256 * KIB];
	const struct filled_ring *ring = &rings->each[0];
	pcap_t *pcap = pcap_open_dead(DLT_EN10MB, SNAPLEN_MAX);
	FILE *file = fopen("/dev/null", "we");
	uint64_t start_ns, took_ns, dumped = 0;
	struct bpf_program program;
	pcap_dumper_t *dumper;
	size_t offset = 0;

	(void)bench;
	if (!pcap || !file || setvbuf(file, buffer, _IOFBF, sizeof(buffer)) ||
	    pcap_compile(pcap, &program, FILTER, 1, 0) || !(dumper = pcap_dump_fopen(pcap, file)))
		errx(1, "cannot set libpcap up");
	start_ns = clock_steady_ns();
	for (uint32_t i = 0; i < ring->cqe_count; i++) {
		uint32_t word = be32toh(ring->cqes[i].byte_cnt);
		struct pcap_pkthdr header = { .caplen = word & 0xffff, .len = word & 0xffff };
		const uint8_t *data = ring->buffer + offset;

		offset += (size_t)(word >> 16 & 0x3fff) << rings->shape.log_stride_bytes;
		gettimeofday(&header.ts, NULL);
		if (bpf_filter(program.bf_insns, data, header.len, header.caplen)) {
			pcap_dump((u_char *)dumper, &header, data);
			dumped++;
		}
	}
	took_ns = clock_steady_ns() - start_ns;
	if (dumped != rings->stream.count)
		errx(1, "libpcap's count is wrong");
	pcap_dump_close(dumper);
	pcap_freecode(&program);
	pcap_close(pcap);
	return took_ns;
}

static uint64_t time_drain(struct bench *bench, const struct rings *rings)
{
	return pipeline_run(rings, bench->pool, &(struct pipeline_plan){ .per_queue = true })
		.drain_ns;
}

/* The stream's sources are 192.0.2.1 to .254, with ports from 10000. */
static unsigned quarter_of_flow(unsigned flow)
{
	return (flow % 254 + 1) / 64;
}

/* Sixteen terms share the flows out between four outputs. */
static uint64_t time_four_outputs(struct bench *bench, const struct rings *rings)
{
	static const struct pipeline_plan plan = {
		.rules = "capture a: src net 192.0.2.0/27 or src net 192.0.2.32/27 or tcp port 80 "
			 "or "
			 "host 203.0.113.1\n"
			 "capture b: src net 192.0.2.64/27 or src net 192.0.2.96/27 or udp port 53 "
			 "or "
			 "net 10.0.0.0/8\n"
			 "capture c: src net 192.0.2.128/27 or src net 192.0.2.160/27 or icmp or "
			 "tcp portrange 6000-6063\n"
			 "capture d: src net 192.0.2.192/27 or src net 192.0.2.224/27 or port 4791 "
			 "or "
			 "host 2001:db8::1\n",
		.output_of_flow = quarter_of_flow,
		.per_queue = true,
	};

	return pipeline_run(rings, bench->pool, &plan).drain_ns;
}

static uint64_t time_per_queue_cpu(struct bench *bench, const struct rings *rings)
{
	return pipeline_run(rings, bench->pool, &(struct pipeline_plan){ .per_queue = true })
		.cpu_ns;
}

static uint64_t time_merged_cpu(struct bench *bench, const struct rings *rings)
{
	return pipeline_run(rings, bench->pool, &(struct pipeline_plan){ 0 }).cpu_ns;
}

static void run_case(struct bench *bench, const char *name)
{
	static const struct {
		const char *name;
		unsigned queues;
		uint64_t (*time)(struct bench *bench, const struct rings *rings);
	} cases[] = {
		{ "memcpy", 1, time_memcpy },	  { "two-memcpys", 2, time_memcpy },
		{ "libpcap", 1, time_libpcap },	  { "one-worker", 1, time_drain },
		{ "two-workers", 2, time_drain }, { "per-queue", 4, time_per_queue_cpu },
		{ "merged", 4, time_merged_cpu }, { "four-outputs", 1, time_four_outputs },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		const struct rings *rings;

		if (strcmp(name, cases[i].name) != 0)
			continue;
		rings = rings_of(bench, cases[i].queues);
		printf("%s %.3f\n", name,
		       (double)cases[i].time(bench, rings) / (double)rings->stream.count);
		return;
	}
	errx(2, "no case is called %s", name);
}

int main(int argc, char **argv)
{
	static struct bench bench;
	struct error error;
	int count = argc - 4, runs;

	if (count < 1)
		errx(2, "usage: drain FRAME_BYTES|imix LOG2_RING_BYTES RUNS CASE...");
	if (strcmp(argv[1], "imix") != 0)
		bench.frame_bytes =
			(unsigned)option_number('1', argv[1], STREAM_FRAME_MIN, STREAM_FRAME_MAX);
	bench.log_bytes = (unsigned)option_number('2', argv[2], 23, 31);
	runs = (int)option_number('3', argv[3], 1, 1000);
	bench.output_bytes = ((size_t)1 << bench.log_bytes) / STREAM_FRAME_MIN *
			     (PCAP_RECORD_HEAD + STREAM_FRAME_MIN);
	bench.pool = pool_new(3 * bench.output_bytes + 64 * MIB, -1, &error);
	if (!bench.pool)
		errx(1, "%s", error.what);
	pool_warm(bench.pool, SIZE_MAX);
	for (int run = 0; run < runs; run++)
		for (int i = 0; i < count; i++)
			run_case(&bench, argv[4 + (run + i) % count]);
	return 0;
}
