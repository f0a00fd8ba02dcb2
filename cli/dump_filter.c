#include "cli/dump_filter.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/if_packet.h>
#include <pcap/pcap.h>
#include <stdlib.h>

#include "capture/file/files.h"
#include "cli/args/interfaces.h"
#include "cli/term/console.h"

static int link_of_file(struct link *link, const char *path, struct error *err)
{
	struct link_table *links = calloc(1, sizeof(*links));
	struct source *files;

	if (!links)
		return fail(err, errno, NULL, "%s", path);
	files = file_source_open(&path, 1, (struct time_window){ 0 }, (struct file_choice){ 0 },
				 links, NULL, err);
	*link = links->links[0];
	if (files)
		files->ops->close(files);
	free(links);
	return files ? 0 : -1;
}

static int find_link_type(void *context, struct error *err)
{
	struct link *link = context;
	struct interface interface;

	if (interface_find(&interface, link->name, err))
		return -1;
	link->linktype = interface.linktype;
	return 0;
}

static int choose_link(struct link *link, const struct options *options, struct error *err)
{
	if (options->files.count)
		return link_of_file(link, options->files.items[0], err);
	*link = (struct link){ .linktype = LINK_ETHERNET,
			       .snaplen = options->capture.session.sources.snaplen };
	if (options->link_type) {
		int linktype = link_type_by_name(options->link_type, err);

		link->linktype = (uint32_t)linktype;
		return linktype < 0 ? -1 : 0;
	}
	if (!options->interfaces.count) {
		fputs("Warning: assuming Ethernet\n", stderr);
		return 0;
	}
	snprintf(link->name, sizeof(link->name), "%s", options->interfaces.items[0]);
	return netns_visit(options_netns(options, 0), find_link_type, link, err);
}

/* Makes each instruction that accepts a packet return the snap length, as tcpdump's do. */
static void append(struct bpf_program *whole, const struct bpf_program *part, uint32_t snaplen)
{
	for (unsigned i = 0; i < part->bf_len; i++) {
		struct bpf_insn *copy = &whole->bf_insns[whole->bf_len++];

		*copy = part->bf_insns[i];
		if (copy->code == (BPF_RET | BPF_K) && copy->k)
			copy->k = snaplen;
	}
}

/*
 * A filter that tests the direction has two programs. They are printed as one, which chooses
 * between them by the kernel's packet type, as tcpdump's would.
 */
static int dump(const struct filter *filter, uint32_t snaplen, unsigned level, struct error *err)
{
	const struct bpf_program *program = filter_program(filter);
	const struct filter *sent = filter_for_sent(filter);
	struct bpf_insn choice[] = {
		BPF_STMT(BPF_LD | BPF_H | BPF_ABS, SKF_AD_OFF + SKF_AD_PKTTYPE),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, PACKET_OUTGOING, 0, 1),
		BPF_STMT(BPF_JMP | BPF_JA, program->bf_len),
	};
	size_t room =
		ARRAY_SIZE(choice) + program->bf_len + (sent ? filter_program(sent)->bf_len : 0);
	struct bpf_program whole = { 0, calloc(room, sizeof(struct bpf_insn)) };

	if (!whole.bf_insns)
		return fail(err, errno, NULL, "cannot print the filter");
	if (sent)
		append(&whole, &(struct bpf_program){ ARRAY_SIZE(choice), choice }, snaplen);
	append(&whole, program, snaplen);
	if (sent)
		append(&whole, filter_program(sent), snaplen);
	bpf_dump(&whole, (int)level);
	free(whole.bf_insns);
	return 0;
}

int dump_filter(const struct options *options)
{
	struct filter *filter = NULL;
	struct link link;
	struct error err;
	int result = choose_link(&link, options, &err);

	if (!result)
		filter = filter_compile(options->capture.filter,
					&(struct filter_options){ .linktype = link.linktype,
								  .literal_vlan = true,
								  .swapped = link.swapped },
					&err);
	if (filter && filter_warning(filter))
		console_warn("%s", filter_warning(filter));
	if (filter && options->capture.decap.kinds)
		console_warn("with --decap this program judges the packet inside each tunnel; rcap "
			     "explain --decap shows what is let in for it");
	result = filter ? dump(filter, link.snaplen, options->dump_level, &err) : -1;
	filter_free(filter);
	return result ? console_error(&err) : EXIT_SUCCESS;
}
