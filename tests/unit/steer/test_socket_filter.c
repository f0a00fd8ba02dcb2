/*
 * The real kernel takes each socket filter and runs it as the model in support/delivery.c does.
 * Frames cross a veth pair in a network namespace that ends with this process.
 */
#include <arpa/inet.h>
#include <errno.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <poll.h>
#include <sched.h>
#include <setjmp.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/bytes.h"
#include "steer/offload/plan.h"
#include "tests/unit/support/delivery.h"
#include "tests/unit/support/trial.h"

#include <cmocka.h>

enum { PATIENCE_MS = 20000 };

struct wire {
	int sender, sent;		      /* on one end */
	int content_sample, received, cooked; /* on the other */
};

static bool run(char *const argv[])
{
	int status;
	pid_t pid;

	return !posix_spawnp(&pid, argv[0], NULL, NULL, argv, environ) &&
	       waitpid(pid, &status, 0) == pid && !status;
}

/* Each of these settings belongs to the namespace, or is not there to be set. */
static void set_if_present(const char *path, const char *value)
{
	FILE *file = fopen(path, "r+");

	if (!file)
		return;
	fputs(value, file);
	fclose(file);
}

static int open_socket(const char *name, int type, uint16_t protocol)
{
	struct sockaddr_ll address = { .sll_family = AF_PACKET,
				       .sll_protocol = htons(protocol),
				       .sll_ifindex = (int)if_nametoindex(name) };
	int fd = socket(AF_PACKET, type, 0);

	assert_int_equal(bind(fd, (struct sockaddr *)&address, sizeof(address)), 0);
	return fd;
}

static int wire_open(void **state)
{
	static struct wire wire;

	if (unshare(CLONE_NEWNET))
		return 0;
	set_if_present("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1");
	set_if_present("/proc/sys/net/core/optmem_max", "20480");
	if (!run((char *[]){ "ip", "link", "add", "near", "type", "veth", "peer", "name", "far",
			     NULL }) ||
	    !run((char *[]){ "ip", "link", "set", "far", "up", NULL }) ||
	    !run((char *[]){ "ip", "link", "set", "near", "up", NULL }))
		return 0;
	wire.sender = open_socket("near", SOCK_RAW, 0);
	wire.sent = open_socket("near", SOCK_RAW, ETH_P_ALL);
	/* The socket bound first is served last, so once it has a frame the others have had it. */
	wire.content_sample = open_socket("far", SOCK_RAW, ETH_P_ALL);
	wire.received = open_socket("far", SOCK_RAW, ETH_P_ALL);
	wire.cooked = open_socket("far", SOCK_DGRAM, ETH_P_ALL);
	*state = &wire;
	return 0;
}

static const struct wire *wire_or_skip(void **state)
{
	if (!*state) {
		print_message("skipped: needs root and `ip`, for a veth in a network namespace\n");
		skip();
	}
	return *state;
}

static struct plan attach(int fd, const struct filter *filter, struct plan_options options)
{
	struct error err;
	struct plan plan;
	int unused = 0;

	assert_int_equal(plan_build(&plan, filter, &options, &err), 0);
	setsockopt(fd, SOL_SOCKET, SO_DETACH_FILTER, &unused, sizeof(unused));
	if (setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &plan.socket_filter,
		       sizeof(plan.socket_filter)))
		fail_msg("the kernel refuses %u instructions: %s", plan.socket_filter.len,
			 strerror(errno));
	return plan;
}

static bool got_frame(int fd)
{
	char byte;

	return recv(fd, &byte, sizeof(byte), MSG_DONTWAIT) >= 0;
}

/* The kernel drops a tagged frame with less than two bytes of payload before any socket sees it. */
static struct frame send_random_frame(const struct wire *wire, struct random *random)
{
	struct frame frame;

	do
		frame = frame_random_live(random, LINK_ETHERNET);
	while (frame.caplen < 20 && frame_type_is_tag(load_be16(frame.data + 12)));
	assert_int_equal(send(wire->sender, frame.data, frame.caplen, 0), frame.caplen);
	assert_int_equal(poll(&(struct pollfd){ wire->content_sample, POLLIN, 0 }, 1, PATIENCE_MS),
			 1);
	assert_true(got_frame(wire->content_sample));
	return frame;
}

static void drain(const struct wire *wire)
{
	while (got_frame(wire->sent) || got_frame(wire->received) || got_frame(wire->cooked))
		continue;
}

static void test_kernel_filters_as_the_model_does(void **state)
{
	const struct wire *wire = wire_or_skip(state);
	struct random random = random_seeded(9);

	for (int round = 0; round < 200; round++) {
		struct plan_options options = { .mirror = round % 2, .snaplen = round };
		struct plan out, in;
		struct trial trial;

		trial_start_random(&trial, &random, LINK_ETHERNET);
		out = attach(wire->sent, trial.filter, options);
		in = attach(wire->received, trial.filter, options);
		drain(wire);
		for (int i = 0; i < 100; i++) {
			struct frame frame = send_random_frame(wire, &random);
			bool left = got_frame(wire->sent), arrived = got_frame(wire->received);
			bool by_card = card_delivers(in.rules, in.rule_count, &frame);

			trial_check(&trial, &frame,
				    !trial_accepts(&trial, &frame) ||
					    (left && (arrived || by_card)),
				    "an accepted frame is seen at both ends");
			trial_check(&trial, &frame,
				    left == !!socket_delivers(&out.socket_filter, &frame,
							      (struct passage){ .sent = true }) &&
					    arrived == !!socket_delivers(&in.socket_filter, &frame,
									 (struct passage){ 0 }),
				    "the kernel and the model agree");
		}
		plan_free(&out);
		plan_free(&in);
		trial_end(&trial);
	}
}

/* Sets an untagged frame as a cooked capture of this link type records it. */
static struct frame cook(const struct frame *frame, uint32_t linktype)
{
	uint32_t header = linktype == LINK_SLL2 ? 20 : 0;
	struct frame cooked = { .linktype = linktype, .caplen = header + frame->caplen - ETH_HLEN };

	memcpy(cooked.data, frame->data + 12, 2);
	memcpy(cooked.data + header, frame->data + ETH_HLEN, frame->caplen - ETH_HLEN);
	cooked.wirelen = cooked.caplen;
	return cooked;
}

static void test_cooked_socket_misses_nothing(void **state)
{
	const struct wire *wire = wire_or_skip(state);
	struct random random = random_seeded(10);
	unsigned dropped = 0;

	for (int round = 0; round < 100; round++) {
		uint32_t linktype = round % 2 ? LINK_SLL2 : LINK_RAW;
		struct trial trial;
		struct plan plan;

		trial_start_random(&trial, &random, linktype);
		plan = attach(wire->cooked, trial.filter, (struct plan_options){ 0 });
		drain(wire);
		for (int i = 0; i < 100; i++) {
			struct frame frame = send_random_frame(wire, &random);
			struct frame cooked = cook(&frame, linktype);
			uint16_t type = load_be16(frame.data + 12);
			bool arrived = got_frame(wire->cooked);

			if (frame_type_is_tag(type) || type < ETH_P_802_3_MIN)
				continue;
			trial_check(&trial, &cooked, arrived || !trial_accepts(&trial, &cooked),
				    "an accepted packet arrives");
			dropped += !arrived;
		}
		plan_free(&plan);
		trial_end(&trial);
	}
	assert_true(dropped > 500);
}

static void test_kernel_takes_the_filters_of_long_lists(void **state)
{
	static const char *const prefixes[] = { "host 2001:db8::", "host 198.51.100.", "udp port ",
						"ether src 2:0:0:0:0:" };
	const struct wire *wire = wire_or_skip(state);

	for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++) {
		char *text = long_filter(prefixes[i], 49, 1, 2);
		struct filter *filter = must_compile(text, LINK_ETHERNET);

		for (int mirror = 0; mirror < 2; mirror++) {
			struct plan plan = attach(wire->received, filter,
						  (struct plan_options){ .mirror = mirror });

			plan_free(&plan);
		}
		filter_free(filter);
		free(text);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_kernel_filters_as_the_model_does),
		cmocka_unit_test(test_cooked_socket_misses_nothing),
		cmocka_unit_test(test_kernel_takes_the_filters_of_long_lists),
	};

	return cmocka_run_group_tests(tests, wire_open, NULL);
}
