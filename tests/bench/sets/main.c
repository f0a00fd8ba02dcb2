/*
 * Finds the frame that costs a classifier most, and checks its answers against libpcap's.
 *
 *     sets RULES
 *
 * The file has one set, and one rule of the form `[not] WORDS $s`. For the ordinary frame and then
 * the worst, it prints: the captured bytes in hex, the length, whether it matches, and its name.
 */
#include <err.h>
#include <pcap/pcap.h>
#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "base/clock.h"
#include "engine/output/kind.h"
#include "steer/classify/classifier.h"
#include "tests/bench/sets/frames.h"

/* Asking every member takes long, so libpcap judges only one of this many lengths. */
enum { CHECKED_STEP = 16, TIMINGS = 5 };
enum { RAN_PAST_THE_END, RAN_TO_REJECT, RAN_TO_ACCEPT };

struct search {
	const char *filter;
	bool negated;
	struct classifier *classifier;
	struct classifier_scratch *scratch;
	struct bpf_program *programs; /* one for each member */
	size_t count;
};

struct sample {
	struct odd_frame frame;
	uint32_t caplen;
	uint64_t cost_ns;
	bool matches;
};

static void compile_members(struct search *search, const struct set *set)
{
	const char *words = search->filter + (search->negated ? strlen("not ") : 0);
	pcap_t *pcap = pcap_open_dead(DLT_EN10MB, SNAPLEN_MAX);

	search->count = set->member_count;
	search->programs = calloc(search->count, sizeof(*search->programs));
	if (!pcap || !search->programs)
		err(1, "cannot compile");
	for (size_t i = 0; i < search->count; i++) {
		struct bpf_program *program = &search->programs[i];
		char text[256];

		snprintf(text, sizeof(text), "%.*s%s", (int)strcspn(words, "$"), words,
			 set->members[i].text);
		if (pcap_compile(pcap, program, text, 1, 0))
			errx(1, "%s: %s", text, pcap_geterr(pcap));
		for (struct bpf_insn *at = program->bf_insns;
		     at < program->bf_insns + program->bf_len; at++)
			if (at->code == (BPF_RET | BPF_K))
				at->k = at->k ? RAN_TO_ACCEPT : RAN_TO_REJECT;
	}
	pcap_close(pcap);
}

static bool libpcap_accepts(const struct search *search, struct odd_frame frame, uint32_t caplen)
{
	uint8_t *type = frame.data + 12;
	unsigned results = 0;

	while (!strstr(search->filter, "vlan") && caplen >= 14 && load_be16(type) == ETH_P_8021Q) {
		memmove(type, type + 4, frame.bytes - 16);
		caplen = MAX(caplen - 4, 12);
	}
	for (size_t i = 0; i < search->count; i++)
		results |= 1u << bpf_filter(search->programs[i].bf_insns, frame.data, frame.bytes,
					    caplen);
	return search->negated ? results == 1u << RAN_TO_REJECT : results >> RAN_TO_ACCEPT;
}

static void check(const struct search *search, const struct sample *sample)
{
	bool accepts = libpcap_accepts(search, sample->frame, sample->caplen);

	/* A fragment may also match by its datagram. */
	if (sample->matches != accepts && (accepts || !sample->frame.is_fragment))
		errx(1, "libpcap disagrees on `%s` for %s, cut at %u", search->filter,
		     sample->frame.name, sample->caplen);
}

static void time_batch(const struct search *search, struct sample *sample)
{
	struct batch batch = { .count = BATCH_MAX, .linktype = LINK_ETHERNET };

	for (unsigned i = 0; i < BATCH_MAX; i++)
		batch.packets[i] = (struct packet){ .data = sample->frame.data,
						    .caplen = sample->caplen,
						    .wirelen = sample->frame.bytes };
	sample->cost_ns = UINT64_MAX;
	for (int i = 0; i < TIMINGS; i++) {
		const struct rule_hit *hits;
		uint64_t start_ns = clock_steady_ns(), cost_ns;

		sample->matches =
			classifier_run(search->classifier, search->scratch, &batch, &hits);
		cost_ns = clock_steady_ns() - start_ns;
		sample->cost_ns = MIN(sample->cost_ns, cost_ns);
	}
}

/* Alone, so without the first fragment that a later one may have followed during the search. */
static void print(struct search *search, struct sample sample)
{
	classifier_scratch_free(search->scratch);
	search->scratch = classifier_scratch_new(search->classifier);
	if (!search->scratch)
		err(1, "cannot classify");
	time_batch(search, &sample);
	check(search, &sample);
	for (uint32_t i = 0; i < sample.caplen; i++)
		printf("%02x", sample.frame.data[i]);
	printf(",%u,%d,%s\n", sample.frame.bytes, sample.matches, sample.frame.name);
}

int main(int count, char **words)
{
	struct filter_options options = { .linktype = LINK_ETHERNET };
	struct diagnostics diagnostics = { 0 };
	struct sample sample, worst = { 0 };
	struct search search = { 0 };
	struct rules *rules;

	if (count != 2)
		errx(2, "usage: sets RULES");
	rules = rules_from_file(words[1], output_syntaxes, &diagnostics);
	if (!rules || !(search.classifier = classifier_build(rules, &options, &diagnostics)))
		errx(1, "%s", diagnostics.text);
	search.filter = rules->rules[0].filter;
	search.negated = !strncmp(search.filter, "not ", strlen("not "));
	compile_members(&search, &rules->sets[0]);
	odd_frame_make(&sample.frame, 0);
	sample.caplen = sample.frame.bytes;
	print(&search, sample);
	for (unsigned number = 0; odd_frame_make(&sample.frame, number); number++) {
		for (sample.caplen = 0; sample.caplen <= sample.frame.bytes; sample.caplen++) {
			time_batch(&search, &sample);
			if ((sample.caplen + number) % CHECKED_STEP == 0)
				check(&search, &sample);
			if (sample.cost_ns > worst.cost_ns)
				worst = sample;
		}
	}
	print(&search, worst);
	return 0;
}
