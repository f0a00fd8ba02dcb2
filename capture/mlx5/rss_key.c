#include "capture/mlx5/rss_key.h"

#include <linux/if_ether.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <stddef.h>

#include "base/bytes.h"
#include "base/net/layout.h"
#include "base/net/protocols.h"

/*
 * Swapping source and destination keeps the hash if the key repeats every 32 bits where it meets
 * the addresses, and every 16 where it meets the ports. For the index bits those two stretches
 * share only one byte, in which the words agree. With one word for both, an address and a port that
 * rise together would cancel out.
 *
 * The port word maps a port's low 1 to 5 bits onto the hash's one to one, with or without bit 0. So
 * a client's neighbouring connections land on different rings, which the usual 0x6d5a does not
 * give. Among such words, it did best in a search over pairs of ports that rise together.
 */
enum { ADDRESS_WORD = 0x26972797, PORT_WORD = 0x2e972e97 };

void rss_key_fill(uint8_t key[RSS_KEY_BYTES], uint16_t ethertype)
{
	size_t address_bytes =
		ethertype == ETH_P_IP ? sizeof(struct in_addr) : sizeof(struct in6_addr);

	for (size_t at = 0; at < RSS_KEY_BYTES; at += sizeof(uint32_t))
		store_be32(key + at, at <= 2 * address_bytes ? ADDRESS_WORD : PORT_WORD);
}

/* The program's memory. ADDRESSES is the exclusive or of all their words. */
enum { OFFSET, ADDRESSES, PORTS, INDEX };

/* Reads are relative to X, which is the length of the tags, and later of the IP header too. */
#define TYPE_AT ((uint32_t)SKF_LL_OFF + MAC_PAIR_BYTES)
#define IP_AT ((uint32_t)SKF_LL_OFF + ETH_HLEN)

struct program {
	struct sock_filter *code;
	unsigned short length;
};

static void put(struct program *program, uint16_t code, uint32_t k)
{
	program->code[program->length++] = (struct sock_filter)BPF_STMT(code, k);
}

/* Returns the jump, for land(). It is taken if A is neither value. */
static unsigned jump_unless(struct program *program, uint32_t one, uint32_t other)
{
	if (one != other)
		program->code[program->length++] =
			(struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ, one, 1, 0);
	put(program, BPF_JMP | BPF_JEQ, other);
	return program->length - 1U;
}

static void land(struct program *program, unsigned jump)
{
	program->code[jump].jf = (uint8_t)(program->length - jump - 1);
}

static void skip_tag(struct program *program)
{
	unsigned untagged;

	put(program, BPF_LD | BPF_H | BPF_IND, TYPE_AT);
	untagged = jump_unless(program, ETH_P_8021Q, ETH_P_8021AD);
	put(program, BPF_MISC | BPF_TXA, 0);
	put(program, BPF_ALU | BPF_ADD, TAG_BYTES);
	put(program, BPF_MISC | BPF_TAX, 0);
	land(program, untagged);
}

static void read_addresses(struct program *program, size_t at, size_t bytes)
{
	for (size_t end = at + 2 * bytes; at < end; at += sizeof(uint32_t)) {
		put(program, BPF_LD | BPF_W | BPF_IND, IP_AT + at);
		put(program, BPF_LDX | BPF_MEM, ADDRESSES);
		put(program, BPF_ALU | BPF_XOR | BPF_X, 0);
		put(program, BPF_ST, ADDRESSES);
		put(program, BPF_LDX | BPF_MEM, OFFSET);
	}
}

static void read_ipv6(struct program *program)
{
	unsigned other_type, no_ports;

	put(program, BPF_LD | BPF_H | BPF_IND, TYPE_AT);
	other_type = jump_unless(program, ETH_P_IPV6, ETH_P_IPV6);
	read_addresses(program, offsetof(struct ip6_hdr, ip6_src), sizeof(struct in6_addr));
	put(program, BPF_LD | BPF_B | BPF_IND, IP_AT + offsetof(struct ip6_hdr, ip6_nxt));
	no_ports = jump_unless(program, IPPROTO_TCP, IPPROTO_UDP);
	put(program, BPF_LD | BPF_W | BPF_IND, IP_AT + sizeof(struct ip6_hdr));
	put(program, BPF_ST, PORTS);
	land(program, no_ports);
	land(program, other_type);
}

static void read_ipv4(struct program *program)
{
	unsigned other_type, no_ports, fragment;

	put(program, BPF_LD | BPF_H | BPF_IND, TYPE_AT);
	other_type = jump_unless(program, ETH_P_IP, ETH_P_IP);
	read_addresses(program, offsetof(struct ip, ip_src), sizeof(struct in_addr));
	put(program, BPF_LD | BPF_B | BPF_IND, IP_AT + offsetof(struct ip, ip_p));
	no_ports = jump_unless(program, IPPROTO_TCP, IPPROTO_UDP);
	put(program, BPF_LD | BPF_H | BPF_IND, IP_AT + offsetof(struct ip, ip_off));
	put(program, BPF_ALU | BPF_AND, IP_MF | IP_OFFMASK);
	fragment = jump_unless(program, 0, 0);
	put(program, BPF_LD | BPF_B | BPF_IND, IP_AT);
	put(program, BPF_ALU | BPF_AND, 0xf);
	put(program, BPF_ALU | BPF_MUL, sizeof(uint32_t));
	put(program, BPF_ALU | BPF_ADD | BPF_X, 0);
	put(program, BPF_MISC | BPF_TAX, 0);
	put(program, BPF_LD | BPF_W | BPF_IND, IP_AT);
	put(program, BPF_ST, PORTS);
	land(program, fragment);
	land(program, no_ports);
	land(program, other_type);
}

/* The bits of an input word that count towards this bit of the hash. `key` is at that word. */
static uint32_t inputs_of(const uint8_t *key, unsigned bit)
{
	return (uint32_t)(((uint64_t)load_be32(key) << 32 | load_be32(key + 4)) >> (bit + 1));
}

/* A bit of the hash is a parity. The product sums those of the eight nibbles in its top one. */
static void hash_bit(struct program *program, const uint8_t *ipv4_key, unsigned bit)
{
	enum { NIBBLES = 0x11111111, TOP_NIBBLE = 28 };

	put(program, BPF_LD | BPF_MEM, ADDRESSES);
	put(program, BPF_ALU | BPF_AND, inputs_of(ipv4_key, bit));
	put(program, BPF_MISC | BPF_TAX, 0);
	put(program, BPF_LD | BPF_MEM, PORTS);
	put(program, BPF_ALU | BPF_AND, inputs_of(ipv4_key + 2 * sizeof(struct in_addr), bit));
	put(program, BPF_ALU | BPF_XOR | BPF_X, 0);
	for (unsigned shift = 1; shift <= 2; shift++) {
		put(program, BPF_MISC | BPF_TAX, 0);
		put(program, BPF_ALU | BPF_RSH, shift);
		put(program, BPF_ALU | BPF_XOR | BPF_X, 0);
	}
	put(program, BPF_ALU | BPF_AND, NIBBLES);
	put(program, BPF_ALU | BPF_MUL, NIBBLES);
	put(program, BPF_ALU | BPF_RSH, TOP_NIBBLE - bit);
	put(program, BPF_ALU | BPF_AND, 1U << bit);
	put(program, BPF_LDX | BPF_MEM, INDEX);
	put(program, BPF_ALU | BPF_OR | BPF_X, 0);
	put(program, BPF_ST, INDEX);
}

unsigned short rss_program_build(struct sock_filter code[RSS_PROGRAM_MAX], unsigned index_bits,
				 const uint8_t *workers, unsigned count)
{
	struct program program = { code, 0 };
	uint8_t key[RSS_KEY_BYTES];

	put(&program, BPF_LDX | BPF_IMM, 0);
	for (unsigned cell = ADDRESSES; cell <= INDEX; cell++)
		put(&program, BPF_STX, cell);
	skip_tag(&program);
	skip_tag(&program);
	put(&program, BPF_STX, OFFSET);
	read_ipv6(&program);
	read_ipv4(&program);

	/* Bits that the remainder would drop are not worked out. */
	rss_key_fill(key, ETH_P_IP);
	for (unsigned bit = 0; bit < index_bits && (1U << bit) % count; bit++)
		hash_bit(&program, key, bit);
	put(&program, BPF_LD | BPF_MEM, INDEX);
	put(&program, BPF_ALU | BPF_MOD, count);
	for (unsigned i = 0; i < count; i++) {
		unsigned other;

		if (workers[i] == i)
			continue;
		other = jump_unless(&program, i, i);
		put(&program, BPF_RET | BPF_K, workers[i]);
		land(&program, other);
	}
	put(&program, BPF_RET | BPF_A, 0);
	return program.length;
}
