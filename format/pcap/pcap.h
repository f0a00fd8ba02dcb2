/* The file header of classic pcap (pcap-savefile(5)). Its records are in record.h. */
#ifndef RCAP_FORMAT_PCAP_PCAP_H
#define RCAP_FORMAT_PCAP_PCAP_H

#include <stdbool.h>
#include <stdint.h>

#define PCAP_MAGIC_MICRO 0xa1b2c3d4U
#define PCAP_MAGIC_NANO 0xa1b23c4dU
#define PCAP_LINKTYPE_MASK 0x03ffffffU /* the rest tells the FCS length */

enum { PCAP_MAJOR = 2, PCAP_MINOR = 4 };

struct pcap_head {
	uint32_t magic;
	uint16_t major, minor;
	uint32_t unused[2];
	uint32_t snaplen;
	uint32_t linktype;
};

static inline bool is_pcap_magic(uint32_t word)
{
	return word == PCAP_MAGIC_MICRO || word == PCAP_MAGIC_NANO;
}

#endif
