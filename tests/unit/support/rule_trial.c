#include "tests/unit/support/rule_trial.h"

#include <inttypes.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

static const struct {
	const char *name, *members[TRIAL_MEMBERS_MAX];
} sets[] = {
	{ "hosts", { "192.0.2.1", "198.51.100.1", "2001:db8::2" } },
	{ "nets", { "192.0.2.128/25", "233.252.0.0/24", "2001:db8:1::/48" } },
	{ "ports", { "53", "5201", "65535" } },
	{ "ranges", { "20-22", "1024-1025", "19000-20000" } },
	{ "protocols", { "1", "17", "47" } },
	{ "ids", { "0", "100", "200" } },
	{ "macs", { "2:0:0:0:0:1", "2:0:0:0:0:c8", "ff:ff:ff:ff:ff:ff" } },
};

void compile_three_way(struct bpf_program *program, const char *text, uint32_t linktype,
		       bool optimize)
{
	pcap_t *pcap = pcap_open_dead(linktype == LINK_RAW ? DLT_RAW : (int)linktype, SNAPLEN_MAX);

	if (pcap_compile(pcap, program, text, optimize, 0))
		fail_msg("%s: %s", text, pcap_geterr(pcap));
	pcap_close(pcap);
	for (struct bpf_insn *at = program->bf_insns; at < program->bf_insns + program->bf_len;
	     at++)
		if (at->code == (BPF_RET | BPF_K))
			at->k = at->k ? RAN_TO_ACCEPT : RAN_TO_REJECT;
}

void rule_trial_start(struct rule_trial *trial, struct rules_text *files, uint32_t linktype)
{
	*trial = (struct rule_trial){ .files = files, .linktype = linktype };
	trial->out = open_memstream(&trial->text, &trial->text_bytes);
	assert_non_null(trial->out);
	for (size_t i = 0; i < ARRAY_SIZE(sets); i++)
		fprintf(trial->out, "set %s { %s %s %s }\n", sets[i].name, sets[i].members[0],
			sets[i].members[1], sets[i].members[2]);
}

static unsigned choice_count(unsigned uses)
{
	return uses ? TRIAL_MEMBERS_MAX * choice_count(uses - 1) : 1;
}

void rule_trial_end(struct rule_trial *trial)
{
	for (unsigned i = 0; i < trial->count; i++) {
		for (unsigned j = 0; j < choice_count(trial->judges[i].use_count); j++)
			pcap_freecode(&trial->judges[i].programs[j]);
		free(trial->judges[i].programs);
	}
	classifier_scratch_free(trial->scratch);
	classifier_free(trial->classifier);
	fclose(trial->out);
	free(trial->text);
}

/* The choice has a digit for each use, the first use lowest. */
static void write_choice(char *text, const char *filter, unsigned choice)
{
	while (*filter) {
		size_t set = 0;

		if (*filter != '$') {
			*text++ = *filter++;
			continue;
		}
		filter += 1 + (filter[1] == '!');
		while (strncmp(filter, sets[set].name, strlen(sets[set].name)))
			set++;
		filter += strlen(sets[set].name);
		text = stpcpy(text, sets[set].members[choice % TRIAL_MEMBERS_MAX]);
		choice /= TRIAL_MEMBERS_MAX;
	}
	*text = '\0';
}

static enum rule_action action_of(const char *header)
{
	static const char *const words[] = { [RULE_CAPTURE] = "capture",
					     [RULE_TAKE] = "take",
					     [RULE_COUNT] = "count",
					     [RULE_IGNORE] = "ignore",
					     [RULE_DROP] = "drop" };
	enum rule_action action = 0;

	while (strncmp(header, words[action], strlen(words[action])))
		action++;
	return action;
}

void rule_trial_add(struct rule_trial *trial, const char *header, const char *filter,
		    bool names_tags)
{
	struct judge *judge = &trial->judges[trial->count];
	enum rule_action action = action_of(header);
	char text[8192];

	fprintf(trial->out, "%s: %s", header, *filter ? "" : "any");
	for (const char *at = filter; *at; at++) {
		fputc(*at, trial->out);
		if (*at == '$' && (judge->negated[judge->use_count++] = at[1] == '!'))
			at++;
	}
	fputc('\n', trial->out);
	judge->strips_tags = trial->linktype != LINK_RAW && !names_tags;
	judge->programs = calloc(choice_count(judge->use_count), sizeof(*judge->programs));
	assert_non_null(judge->programs);
	/* The optimizer refuses a choice that is a contradiction. */
	for (unsigned choice = 0; choice < choice_count(judge->use_count); choice++) {
		write_choice(text, filter, choice);
		compile_three_way(&judge->programs[choice], text, trial->linktype,
				  !judge->use_count);
	}
	trial->stops[trial->count] =
		strstr(header, "stop") || action == RULE_IGNORE || action == RULE_DROP;
	trial->actions[trial->count++] = action;
}

struct author {
	struct random *random;
	FILE *out;
	uint32_t linktype;
	unsigned uses;
	bool named_tags;
};

/* In these, `$!` is a use under one more `not` than the whole. */
static void write_use(struct author *author, bool negated)
{
	static const char *const uses[] = {
		"host $hosts",
		"src host $hosts",
		"src or dst net $nets",
		"dst net $nets",
		"port $ports",
		"tcp src port $ports",
		"udp src and dst port $ports",
		"portrange $ranges",
		"ip proto $protocols",
		"udp[2:2] = $ports",
		"(ip[9] & 0x3f) != $protocols",
		"port 22 or $ports",
		"dst port $ports or 22 or domain",
		"udp port 22 or (tcp port 53) or $ports",
		"tcp dst port (1024 or $ports)",
		"host not $!hosts",
		"host 192.0.2.2 && ! $!hosts",
		"ether src $macs",
		"vlan $ids",
		"vlan $ids",
		"vlan and vlan $ids",
	};
	enum { ONLY_ON_ETHERNET = 4 };
	unsigned choices =
		ARRAY_SIZE(uses) - (author->linktype == LINK_ETHERNET ? 0 : ONLY_ON_ETHERNET);
	const char *use = uses[random_below(author->random, choices)];
	const char *name = strchr(use, '$') + 1;

	negated ^= *name == '!';
	fprintf(author->out, "(%.*s%s%s)", (int)(name - use), use, negated ? "!" : "",
		name + (*name == '!'));
	author->uses++;
	author->named_tags |= strstr(use, "vlan") != NULL;
}

static void write_plain(struct author *author, bool alone)
{
	struct trial trial;

	/* libpcap 1.10 can loop for ever in protochain, and refuses many tests after mpls. */
	for (;; trial_end(&trial)) {
		trial_start_random(&trial, author->random, author->linktype);
		if (!strstr(trial.text, "protochain") && (alone || !strstr(trial.text, "mpls")))
			break;
	}
	fprintf(author->out, "(%s)", trial.text);
	author->named_tags |= trial.names_tags;
	trial_end(&trial);
}

static void write_with_sets(struct author *author, bool negated, unsigned depth)
{
	if (random_one_in(author->random, 4)) {
		fputs("not ", author->out);
		negated = !negated;
	}
	if (depth && !random_one_in(author->random, 3)) {
		fputc('(', author->out);
		write_with_sets(author, negated, depth - 1);
		fputs(random_one_in(author->random, 2) ? " and " : " or ", author->out);
		write_with_sets(author, negated, depth - 1);
		fputc(')', author->out);
	} else if (!author->uses ||
		   (author->uses < TRIAL_USES_MAX && random_one_in(author->random, 2))) {
		write_use(author, negated);
	} else {
		write_plain(author, false);
	}
}

void rule_trial_add_random(struct rule_trial *trial, const char *header, struct random *random)
{
	char text[4096];
	struct author author = {
		.random = random,
		.out = fmemopen(text, sizeof(text), "w"),
		.linktype = trial->linktype,
	};

	assert_non_null(author.out);
	if (random_one_in(random, 3))
		write_with_sets(&author, false, 2);
	else
		write_plain(&author, true);
	fclose(author.out);
	rule_trial_add(trial, header, text, author.named_tags);
}

static struct classifier *build(struct rules_text *files, const char *text, uint32_t linktype)
{
	/* The judge here is libpcap, packet by packet. test_fragments.c has one that follows. */
	struct filter_options options = { .linktype = linktype, .literal_fragments = true };
	const struct rules *rules = rules_text_read(files, text);

	if (files->diagnostics.errors)
		fail_msg("%s", files->diagnostics.text);
	return classifier_build(rules, &options, &files->diagnostics);
}

struct classifier *classifier_of_text(struct rules_text *files, const char *text)
{
	return build(files, text, LINK_ETHERNET);
}

bool rule_trial_build(struct rule_trial *trial)
{
	fflush(trial->out);
	trial->classifier = build(trial->files, trial->text, trial->linktype);
	if (trial->classifier)
		trial->scratch = classifier_scratch_new(trial->classifier);
	return trial->scratch;
}

void rule_trial_classify(struct rule_trial *trial, const struct batch *batch,
			 uint64_t acting[BATCH_MAX])
{
	const struct rule_hit *hits;
	size_t count = classifier_run(trial->classifier, trial->scratch, batch, &hits);
	uint64_t seen = 0;

	memset(acting, 0, BATCH_MAX * sizeof(*acting));
	for (size_t i = 0; i < count; i++) {
		assert_true(hits[i].packets && !(hits[i].packets & ~batch_mask(batch->count)));
		assert_false(seen >> hits[i].rule & 1);
		seen |= UINT64_C(1) << hits[i].rule;
		for (unsigned row = 0; row < batch->count; row++)
			acting[row] |= (hits[i].packets >> row & 1) << hits[i].rule;
	}
}

/* For some member of each use, or under `not` for every one. */
static bool accepts(const struct judge *judge, const struct frame *frame, unsigned use,
		    unsigned choice, bool *aborted)
{
	unsigned accepting = 0;

	if (use == judge->use_count) {
		unsigned result = bpf_filter(judge->programs[choice].bf_insns, frame->data,
					     frame->wirelen, frame->caplen);

		*aborted |= result == RAN_PAST_THE_END;
		return result == RAN_TO_ACCEPT;
	}
	for (unsigned member = 0; member < TRIAL_MEMBERS_MAX; member++)
		accepting += accepts(judge, frame, use + 1, choice + member * choice_count(use),
				     aborted);
	return judge->negated[use] ? accepting == TRIAL_MEMBERS_MAX : accepting > 0;
}

uint64_t rule_trial_judge(const struct rule_trial *trial, const struct frame *frame, uint64_t found)
{
	struct frame stripped = *frame;
	uint64_t acting = 0;

	frame_strip_tags(&stripped);
	for (unsigned i = 0; i < trial->count; i++) {
		const struct judge *judge = &trial->judges[i];
		bool aborted = false;
		bool acts = accepts(judge, judge->strips_tags ? &stripped : frame, 0, 0, &aborted);

		if (aborted && judge->use_count)
			acts = found >> i & 1;
		acting |= (uint64_t)acts << i;
		if (acts && trial->stops[i])
			break;
	}
	return acting;
}

void rule_trial_check(const struct rule_trial *trial, const struct frame *frame, bool holds,
		      const char *claim)
{
	if (holds)
		return;
	fprintf(stderr, "%s\nlink type %u, %u of %u bytes:", trial->text, frame->linktype,
		frame->caplen, frame->wirelen);
	for (size_t i = 0; i < frame->caplen; i++)
		fprintf(stderr, " %02x", frame->data[i]);
	fprintf(stderr, "\nlibpcap's rules, by bit: %" PRIx64 "\n",
		rule_trial_judge(trial, frame, 0));
	fail_msg("not true: %s", claim);
}
