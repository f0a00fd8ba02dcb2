#include "engine/input/tunnel_sample.h"

#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/bytes.h"
#include "format/pcap/reader.h"

enum {
	SAMPLE_PACKETS = 200,
	SAMPLE_HEAD_BYTES = 512,
	DENSE_BATCHES = 16, /* then the gaps grow by this fraction of all so far */
};

/* A later fragment does not show what it is a part of. */
static void add_packet(struct tunnel_sample *sample, uint32_t linktype, const struct packet *packet,
		       uint64_t weight)
{
	struct headers headers;
	struct tunnel tunnel;

	headers_parse(&headers, linktype, packet);
	sample->packets += headers.fragment_offset ? 0 : weight;
	if (tunnel_find(&tunnel, &sample->stripped, &headers) == TUNNEL_FOUND ||
	    tunnel_find(&tunnel, &tunnel_set_all, &headers) != TUNNEL_FOUND)
		return;
	sample->tunnels += weight;
	tunnel_set_merge(&sample->found, &(struct tunnel_set){ 1 << tunnel.kind,
							       TUNNEL_UDP_KINDS >> tunnel.kind & 1,
							       { { load_be16(headers.rest.data + 2),
								   tunnel.kind } } });
}

void tunnel_sample_add_batch(struct tunnel_sample *sample, const struct batch *batch)
{
	uint64_t stands_for = 1 + sample->next_batch / DENSE_BATCHES;

	sample->next_batch += stands_for;
	for (unsigned i = 0; i < batch->count; i++)
		add_packet(sample, batch->linktype, &batch->packets[i], stands_for);
}

void tunnel_sample_read_file(struct tunnel_sample *sample, const char *path)
{
	struct link_table *links;
	struct reader reader;
	struct error ignored;
	struct stat status;
	struct batch batch;

	if (!strcmp(path, "-") || stat(path, &status) || !S_ISREG(status.st_mode) ||
	    !(links = calloc(1, sizeof(*links))))
		return;
	if (!reader_open(&reader, path, INPUT_FRUGAL, links, &ignored))
		while (sample->next_batch < DENSE_BATCHES &&
		       reader_read(&reader, &batch, &ignored) == READ_MORE)
			tunnel_sample_add_batch(sample, &batch);
	reader_close(&reader);
	free(links);
}

void tunnel_sample_listen(struct tunnel_sample *sample, int interface_index)
{
	struct sockaddr_ll address = { .sll_family = AF_PACKET,
				       .sll_protocol = htobe16(ETH_P_ALL),
				       .sll_ifindex = interface_index };

	sample->fd = socket(AF_PACKET, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	sample->listens = sample->fd >= 0;
	if (sample->listens && bind(sample->fd, (struct sockaddr *)&address, sizeof(address)))
		tunnel_sample_close(sample);
}

void tunnel_sample_receive(struct tunnel_sample *sample)
{
	uint8_t head[SAMPLE_HEAD_BYTES];

	while (sample->listens) {
		struct sockaddr_ll from = { 0 };
		ssize_t bytes = recvfrom(sample->fd, head, sizeof(head), MSG_TRUNC,
					 (struct sockaddr *)&from, &(socklen_t){ sizeof(from) });
		uint16_t type = be16toh(from.sll_protocol);
		struct packet packet = { .data = head, .wirelen = (uint32_t)bytes };

		if (bytes < 0)
			return;
		if (type == ETH_P_IP || type == ETH_P_IPV6)
			packet.caplen = MIN(packet.wirelen, sizeof(head));
		add_packet(sample, LINK_RAW, &packet, 1);
		if (++sample->batches == SAMPLE_PACKETS)
			tunnel_sample_close(sample);
	}
}

void tunnel_sample_close(struct tunnel_sample *sample)
{
	if (sample->listens)
		close(sample->fd);
	sample->listens = false;
}
