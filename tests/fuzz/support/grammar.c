#include "tests/fuzz/support/grammar.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "tests/fuzz/support/fuzz.h"
#include "tests/unit/support/frames.h"

/* Weak, since a replay has no libFuzzer and never mutates. */
size_t LLVMFuzzerMutate(uint8_t *data, size_t count, size_t room) __attribute__((weak));

enum { DEPTH_MAX = 6, AST_MAX = 512 };

#define ONE_OF(...) \
	(const char *const[]) \
	{ \
		__VA_ARGS__, NULL \
	}

/* `@x` stands for a choice of x. The first choice of each leads to an end. */
static const char *const *const choices[128] = {
	['F'] = ONE_OF("@T", "@T", "@T", "@F @j @F", "not @T", "(@F @j @F)", "not (@F)"),
	['j'] = ONE_OF("and", "or", "and", "or", "&&", "||"),
	['T'] = ONE_OF("@t@sport @p", "@t@sport @p", "@t@sportrange @r", "@shost @h", "@snet @n",
		       "ip @shost @a", "ip @snet @n", "ip6 @shost @6", "@sport @p @j @p",
		       "@shost (@h or not @h)", "@k", "@k", "@A @c @N", "@L @c @N", "@L & @N @c @N",
		       "@A @c @A", "ether @shost @m", "ether proto @e", "ip proto @P",
		       "ip6 proto @P", "proto @P", "vlan", "vlan @v", "less @1", "@x", "@u"),
	['u'] = ONE_OF("tunnel id @d", "inner (@F)", "inner (@T)", "tunnel id (@d or not @d)"),
	['d'] = ONE_OF("100", "200", "0", "@1", "@4", "@1-@2", "$ids", "$ranges"),
	['k'] = ONE_OF("ip", "ip6", "tcp", "udp", "sctp", "icmp", "icmp6", "arp", "rarp", "igmp",
		       "ip multicast", "ip6 multicast", "ip broadcast", "ether multicast",
		       "broadcast"),
	['x'] = ONE_OF("mpls", "mpls @1", "pppoes", "pppoed", "geneve", "stp", "llc", "iso", "ipx",
		       "atalk", "inbound", "ifindex @1", "protochain @P", "ip6 protochain @P",
		       "pfc", "roce", "roce qp @v", "roce opcode @O", "roce opcode @O or @O"),
	['O'] = ONE_OF("@1", "send", "write", "read", "atomic", "ack", "nak", "cnp", "cm"),
	['t'] = ONE_OF("", "tcp ", "udp ", "tcp ", "udp ", "sctp "),
	['s'] = ONE_OF("", "", "src ", "dst ", "src ", "dst ", "src and dst ", "src or dst "),
	['p'] = ONE_OF("@2", "@2", "@2", "domain", "ssh", "$ports"),
	['r'] = ONE_OF("@2-@2", "0-@2", "@2-65535", "$ranges"),
	['h'] = ONE_OF("@a", "@a", "@6", "server", "$hosts"),
	['a'] = ONE_OF("192.0.2.1", "192.0.2.2", "198.51.100.1", "192.0.2.@1", "@1.@1.@1.@1"),
	['6'] = ONE_OF("2001:db8::1", "2001:db8::2", "2001:db8:1::@1"),
	['n'] = ONE_OF("192.0.2.0/24", "192.0.2.128/25", "@1.@1.0.0/16", "@1", "@a/32",
		       "192.0.0.1 mask 255.0.0.255", "2001:db8:1::/48", "2001:db8::/121", "$nets"),
	['m'] = ONE_OF("2:0:0:0:0:1", "2:0:0:0:0:2", "ff:ff:ff:ff:ff:ff", "$macs"),
	['e'] = ONE_OF("0x800", "0x86dd", "0x806", "0x8100", "0x88a8", "0x9100", "\\ip", "@2",
		       "$types"),
	['P'] = ONE_OF("6", "17", "1", "44", "60", "132", "\\tcp", "@1", "$protocols"),
	['v'] = ONE_OF("100", "200", "0", "4095", "@1", "$ids"),
	['A'] = ONE_OF("@L", "@L", "len", "@N", "@A @o @N", "(@A @o @A)", "-@L"),
	['o'] = ONE_OF("&", "&", "+", "-", "*", "/", "%", "|", "^", "<<", ">>"),
	['c'] = ONE_OF("=", "=", "!=", "<", "<=", ">", ">="),
	['L'] = ONE_OF("@l[@i]", "@l[@i:2]", "@l[@i:4]", "@l[@i:2]", "@l[@A]", "tcp[tcpflags]"),
	['l'] = ONE_OF("ether", "ip", "ip", "ip6", "ip6", "tcp", "udp", "icmp", "arp"),
	['i'] = ONE_OF("0", "2", "6", "9", "12", "14", "16", "20", "24", "40", "@0", "@0", "@0"),
	['N'] = ONE_OF("@0", "@1", "@2", "@4", "@e", "@P", "0", "1", "0xf", "0xff", "0xff00",
		       "0xfff", "0x1fff", "0xffff", "0xffff0000", "0xffffffff"),

	['S'] = ONE_OF("@H: @F", "@H: @F", "@H: @F", "@H: @T", "@H: @T", "@H: any", "@D", "@D",
		       "output @w @U @U", "interface ens@0 @I @I", "@G"),
	['H'] = ONE_OF("capture @w", "capture @w stop", "count c@w", "count c@w stop", "ignore",
		       "ignore", "take @w", "take @w stop", "drop", "capture @w queues 2"),
	['w'] = ONE_OF("a", "b", "c", "d@0"),
	['D'] = ONE_OF("set ports { @2 @2, domain }", "set ranges { @2-@2 @2-@2 }",
		       "set hosts { @a @6 @a }", "set nets { @1.@1.0.0/16 @a 2001:db8::/121 }",
		       "set macs { 2:0:0:0:0:1 }", "set types { @e 0x806 }",
		       "set protocols { tcp @1 17 }", "set ids {\n@1 100\n}", "set hosts { }",
		       "set hosts file list"),
	['U'] = ONE_OF("rotate @q", "rotate @q or @q", "keep @q", "keep @1 files", "snaplen @2",
		       "snaplen headers", "cutoff @q", "format pcapng", "compress zstd",
		       "per-queue", "index", "fifo f@0", "interface veth@0", "on-close \"./a b\"",
		       "stripe /a@0 /b/../c"),
	['q'] = ONE_OF("@1GiB", "@1.@1 MB", "@1h", "@2s", "@0d"),
	['I'] = ONE_OF("queues @0", "cpus @0,@0-@1", "backend mlx5", "backend kernel", "tap take",
		       "tap sniff", "promiscuous off", "buffer @q", "cqe-compression",
		       "end-padding off", "relaxed-ordering no"),
	['G'] = ONE_OF("version 1", "directory d", "directory /d free @q", "metrics m.prom",
		       "join 233.252.0.@1 on ens@0", "join ff3e::@1 from @6", "# note"),
};

struct author {
	struct random random;
	enum language language;
	char text[AST_MAX];
	size_t count;
};

static const char *choose(struct author *author, char symbol, unsigned depth)
{
	const char *const *list = choices[(int)symbol], *choice;
	unsigned count = 1;

	while (depth < DEPTH_MAX && list[count])
		count++;
	do
		choice = list[random_below(&author->random, count)];
	while (*choice == '$' && author->language != LANGUAGE_RULES);
	return choice;
}

/* `@0` is a small number, and `@1`, `@2` and `@4` have that many bytes. */
static void write_ast(struct author *author, const char *form, unsigned depth)
{
	for (; *form && author->count < AST_MAX; form++) {
		uint32_t number = (uint32_t)random_next(&author->random);
		char digits[16];

		if (*form != '@') {
			author->text[author->count++] = *form;
		} else if (choices[(int)*++form]) {
			write_ast(author, choose(author, *form, depth), depth + 1);
		} else {
			snprintf(digits, sizeof(digits), "%u",
				 *form == '0'	? number % 48
				 : *form == '1' ? number % 256
				 : *form == '2' ? random_port(&author->random)
						: number);
			write_ast(author, digits, depth);
		}
	}
}

static bool ends_test(const uint8_t *at, const uint8_t *end)
{
	return at == end || *at == '\n' || *at == ')' ||
	       (end - at > 4 && (!memcmp(at, " and ", 5) || !memcmp(at, " or ", 4)));
}

/* Writes a clause, and returns the part of the text that it replaces. */
static struct bytes rewrite(struct author *author, struct bytes text)
{
	const uint8_t *end = text.data + text.count;
	const uint8_t *from = text.data + random_below(&author->random, text.count + 1), *to;
	unsigned way = random_below(&author->random, 4);

	if (way == 0) {
		while (from < end && !isdigit(*from))
			from++;
		for (to = from; to < end && isalnum(*to);)
			to++;
		write_ast(author, "@N", 0);
	} else if (way == 1) {
		while (from > text.data && from[-1] != '\n')
			from--;
		to = memchr(from, '\n', end - from) ?: end;
		write_ast(author, author->language == LANGUAGE_RULES ? "@S" : "@F @j @F", 0);
	} else if (way == 2 && author->language == LANGUAGE_RULES) {
		from = to = memchr(from, '\n', end - from) ?: end;
		write_ast(author, "\n@S", 0);
	} else {
		while (!ends_test(from, end))
			from++;
		to = from;
		write_ast(author, " @j @F", 0);
	}
	return (struct bytes){ from, to - from };
}

size_t grammar_mutate(enum language language, uint8_t *data, size_t count, size_t room,
		      unsigned seed)
{
	struct author author = { .random = { seed }, .language = language };
	struct bytes old = rewrite(&author, take_piece(&(struct bytes){ data, count }));
	size_t at = old.data - data, new_count = count - old.count + author.count;

	if (new_count > room || random_one_in(&author.random, 3))
		return LLVMFuzzerMutate(data, count, room);
	memmove(data + at + author.count, data + at + old.count, count - at - old.count);
	memcpy(data + at, author.text, author.count);
	return new_count;
}
