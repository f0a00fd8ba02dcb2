/*
 * pcapcheck: compares capture files, byte for byte, with the stream that pktblast sent. Give it
 * the same stream options, and the files in time order. libpcap reads them.
 *
 * Prints one line of key=value counts; a corrupted frame is also missing, and order is judged
 * within each flow. Exits 0 if the capture is perfect, 1 on any fault, 2 on bad usage.
 *
 * With -l the counts follow the number of each intact frame, one on a line, as it is read.
 */
#include <err.h>
#include <inttypes.h>
#include <pcap/pcap.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/tools/support/stream.h"

enum { SNAPLEN_MAX = 262144 };

struct checker {
	struct stream stream;
	unsigned snaplen;
	bool lists;
	uint8_t *seen; /* a bit for each frame */
	uint64_t flow_next[STREAM_FLOWS_MAX];
	uint64_t received, unique, duplicated, corrupted, out_of_order, foreign, broken_files;
};

static bool frame_is_intact(const struct checker *checker, uint64_t n,
			    const struct pcap_pkthdr *header, const uint8_t *frame)
{
	uint8_t expected[STREAM_FRAME_MAX];
	unsigned length = stream_build_frame(&checker->stream, n, expected);
	unsigned caplen = length < checker->snaplen ? length : checker->snaplen;

	return header->len == length && header->caplen == caplen &&
	       memcmp(frame, expected, caplen) == 0;
}

static void frame_check(struct checker *checker, const struct pcap_pkthdr *header,
			const uint8_t *frame)
{
	uint64_t n;

	checker->received++;
	if (!stream_read_stamp(&checker->stream, frame, header->caplen, &n)) {
		checker->foreign++;
		return;
	}
	if (n == checker->stream.count || !frame_is_intact(checker, n, header, frame)) {
		checker->corrupted++;
		return;
	}
	if (checker->lists)
		printf("%" PRIu64 "\n", n);
	if (checker->seen[n / 8] & 1U << n % 8) {
		checker->duplicated++;
	} else {
		uint64_t *next = &checker->flow_next[n % checker->stream.flows];

		checker->seen[n / 8] |= 1U << n % 8;
		checker->unique++;
		if (n < *next)
			checker->out_of_order++;
		else
			*next = n + 1;
	}
}

/* Returns false unless this is an Ethernet capture that ends on a whole record. */
static bool file_check(struct checker *checker, const char *path)
{
	char message[PCAP_ERRBUF_SIZE];
	pcap_t *pcap = pcap_open_offline(path, message);
	struct pcap_pkthdr *header;
	const uint8_t *frame;
	int status = PCAP_ERROR;

	if (!pcap) {
		warnx("cannot read %s: %s", path, message);
		return false;
	}
	if (pcap_datalink(pcap) == DLT_EN10MB) {
		while ((status = pcap_next_ex(pcap, &header, &frame)) == 1)
			frame_check(checker, header, frame);
		if (status == PCAP_ERROR)
			warnx("%s: %s", path, pcap_geterr(pcap));
	} else {
		warnx("%s: not an Ethernet capture", path);
	}
	pcap_close(pcap);
	return status != PCAP_ERROR;
}

/* Returns whether the capture is perfect. */
static bool checker_report(const struct checker *checker)
{
	uint64_t missing = checker->stream.count - checker->unique;

	printf("received=%" PRIu64 " missing=%" PRIu64 " duplicated=%" PRIu64 " corrupted=%" PRIu64
	       " out_of_order=%" PRIu64 " foreign=%" PRIu64 " broken_files=%" PRIu64 "\n",
	       checker->received, missing, checker->duplicated, checker->corrupted,
	       checker->out_of_order, checker->foreign, checker->broken_files);
	return !missing && checker->received == checker->unique && !checker->out_of_order &&
	       !checker->broken_files;
}

static _Noreturn void usage(void)
{
	errx(2,
	     "usage: pcapcheck " STREAM_USAGE " [-S SNAPLEN] [-l] FILE... (- is standard input)");
}

int main(int argc, char **argv)
{
	struct checker checker = { .snaplen = SNAPLEN_MAX };
	int option;

	stream_init(&checker.stream);
	while ((option = getopt(argc, argv, STREAM_OPTIONS "S:l")) != -1) {
		if (option == 'S')
			checker.snaplen =
				option_number(option, optarg, STREAM_FRAME_MIN, SNAPLEN_MAX);
		else if (option == 'l')
			checker.lists = true;
		else if (!stream_set_option(&checker.stream, option, optarg))
			usage();
	}
	if (optind == argc)
		usage();
	if (strcmp(argv[optind], "-") == 0)
		setlinebuf(stdout); /* the input may be live */
	checker.seen = calloc(checker.stream.count / 8 + 1, 1);
	if (!checker.seen)
		err(2, "cannot track %" PRIu64 " frames", checker.stream.count);
	for (int i = optind; i < argc; i++)
		checker.broken_files += !file_check(&checker, argv[i]);
	free(checker.seen);
	return checker_report(&checker) ? 0 : 1;
}
