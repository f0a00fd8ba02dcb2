#include "steer/filter/keywords.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/macros.h"
#include "steer/filter/lexer.h"

/* Those of pcap-filter(7), in the order of strcmp(). */
static const char *const keywords[] = {
	"aarp",	    "addr1",	"addr2",   "addr3",    "addr4",	     "address1",  "address2",
	"address3", "address4", "ah",	   "and",      "arp",	     "atalk",	  "broadcast",
	"byte",	    "carp",	"clnp",	   "csnp",     "decnet",     "dir",	  "direction",
	"dst",	    "es-is",	"esis",	   "esp",      "ether",	     "fddi",	  "gateway",
	"geneve",   "greater",	"host",	   "icmp",     "icmp6",	     "icmp6code", "icmp6type",
	"icmpcode", "icmptype", "ifindex", "igmp",     "igrp",	     "iih",	  "inbound",
	"ip",	    "ip6",	"ipx",	   "is-is",    "isis",	     "iso",	  "l1",
	"l2",	    "lat",	"len",	   "length",   "less",	     "link",	  "llc",
	"lsp",	    "mask",	"mopdl",   "moprc",    "mpls",	     "multicast", "net",
	"netbeui",  "not",	"or",	   "outbound", "pim",	     "port",	  "portrange",
	"ppp",	    "pppoed",	"pppoes",  "proto",    "protochain", "psnp",	  "ra",
	"radio",    "rarp",	"sca",	   "sctp",     "slip",	     "snp",	  "src",
	"stp",	    "subtype",	"ta",	   "tcp",      "tcpflags",   "tr",	  "type",
	"udp",	    "vlan",	"vrrp",	   "vxlan",    "wlan",
};

static int keyword_compare(const void *key, const void *entry)
{
	const struct token *word = key;
	const char *keyword = *(const char *const *)entry;

	return strncasecmp(word->text, keyword, word->length) ?: -(keyword[word->length] != '\0');
}

bool is_filter_keyword(const char *text, size_t bytes)
{
	struct token key = { text, bytes };

	return isalpha((unsigned char)*text) &&
	       bsearch(&key, keywords, ARRAY_SIZE(keywords), sizeof(*keywords), keyword_compare);
}

bool is_filter_constant(const char *text, size_t bytes)
{
	static const char *const families[] = { "tcp-", "icmp-", "icmp6-" };

	for (size_t i = 0; i < ARRAY_SIZE(families); i++)
		if (bytes > strlen(families[i]) &&
		    !strncasecmp(text, families[i], strlen(families[i])))
			return true;
	return false;
}

void keywords_offer(struct spelling *spelling)
{
	for (size_t i = 0; i < ARRAY_SIZE(keywords); i++)
		spelling_offer(spelling, keywords[i]);
}

void keywords_lower(char *filter)
{
	struct token previous = { filter, 0 }; /* the last word, unless that was a name */

	for (struct token token = token_at(filter); token.length; token = token_next(token)) {
		bool escaped = *token.text == '\\';
		struct token word = { token.text + escaped, token.length - escaped };
		char *letters = filter + (word.text - filter);

		if (!isalnum((unsigned char)*letters) && *letters != '$')
			continue;
		if (*letters == '$' ||
		    (!escaped && !TOKEN_SPELLS(word, "not") &&
		     TOKEN_SPELLS(previous, "host", "net", "gateway", "proto", "protochain"))) {
			previous.length = 0;
			continue;
		}
		if (is_filter_keyword(letters, word.length) ||
		    is_filter_constant(letters, word.length) || TOKEN_SPELLS(previous, "port"))
			for (size_t i = 0; i < word.length; i++)
				letters[i] = (char)tolower((unsigned char)letters[i]);
		previous = word;
	}
}
