#include "diagnose/doctor.h"

#include <errno.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/sysfs.h"
#include "capture/mlx5/ring.h"
#include "engine/process/privilege.h"
#include "engine/stats/stats.h"

#define HUGE_PAGES "/sys/kernel/mm/hugepages/hugepages-2048kB"
#define TRANSPARENT_HUGE_PAGES "/sys/kernel/mm/transparent_hugepage/enabled"

static void examine_capabilities(struct diagnosis *diagnosis)
{
	struct findings *host = &diagnosis->host;
	char program[PATH_MAX] = "", quoted[QUOTED_MAX];

	diagnosis->can_capture = privilege_can_capture();
	if (diagnosis->can_capture) {
		findings_add(host, "capabilities", FINDING_OK, "has CAP_NET_RAW");
		return;
	}
	findings_add(host, "capabilities", FINDING_PROBLEM,
		     "capturing needs CAP_NET_RAW: use sudo, or grant it once");
	findings_fix(host, "sudo setcap cap_net_raw=ep %s",
		     readlink("/proc/self/exe", program, sizeof(program) - 1) > 0
			     ? shell_quote(program, quoted)
			     : "$(command -v rcap)");
}

static size_t read_huge_pages(const char *name)
{
	char text[SYSFS_TEXT_MAX];

	return sysfs_read(text, HUGE_PAGES "/%s", name) ? strtoul(text, NULL, 10) : 0;
}

/* Looks for each kind in the order in which memory_map() tries them. */
static void examine_huge_pages(struct findings *host, size_t wanted_bytes)
{
	size_t wanted = ROUND_UP(wanted_bytes, HUGE_PAGE) / HUGE_PAGE;
	size_t free_pages = read_huge_pages("free_hugepages");
	char modes[SYSFS_TEXT_MAX];
	bool has_transparent = sysfs_read(modes, TRANSPARENT_HUGE_PAGES);

	if (free_pages >= wanted) {
		findings_add(host, "huge pages", FINDING_OK,
			     "%zu of 2 MiB are free, and %zu wanted", free_pages, wanted);
	} else if (has_transparent && !strstr(modes, "[never]")) {
		findings_add(host, "huge pages", FINDING_OK, "transparent huge pages are on");
	} else if (sysfs_exists(HUGE_PAGES)) {
		findings_add(host, "huge pages", FINDING_WARNING,
			     "%zu of 2 MiB are free, and %zu wanted; small pages cost more CPU",
			     free_pages, wanted);
		findings_fix(host, "echo %zu | sudo tee " HUGE_PAGES "/nr_hugepages",
			     read_huge_pages("nr_hugepages") + wanted - free_pages);
	} else if (has_transparent) {
		findings_add(host, "huge pages", FINDING_WARNING,
			     "there are none; small pages cost more CPU");
		findings_fix(host, "echo madvise | sudo tee " TRANSPARENT_HUGE_PAGES);
	} else {
		findings_add(host, "huge pages", FINDING_NOTE,
			     "this kernel shows none; small pages cost more CPU");
	}
}

/* A capture opens it while it is root, in case the clock's register is hidden. */
static void open_clock(struct interface_diagnosis *subject)
{
	struct interface interface;
	struct rdma_port port;
	struct error ignored;

	if (!interface_find(&interface, subject->name, &ignored) &&
	    !rdma_port_find(&port, interface.name, &ignored))
		phc_open(&subject->phc, port.netdev);
}

static int conclude(struct diagnosis *diagnosis, const struct doctor_config *config,
		    struct error *err)
{
	bool lacks_memory = diagnosis->host.lacks_memory;
	unsigned working = 0;

	for (unsigned i = 0; i < diagnosis->interface_count; i++) {
		working += !findings_have(&diagnosis->interfaces[i].findings, FINDING_PROBLEM);
		lacks_memory |= diagnosis->interfaces[i].findings.lacks_memory;
	}
	diagnosis->works = !findings_have(&diagnosis->host, FINDING_PROBLEM) &&
			   working >= (config->needs_all ? diagnosis->interface_count : 1);
	return lacks_memory ? fail(err, ENOMEM, NULL, "cannot hold the findings") : 0;
}

int doctor_examine(struct diagnosis *diagnosis, const struct doctor_config *config,
		   struct error *err)
{
	struct identity identity;

	*diagnosis = (struct diagnosis){ .interfaces = calloc(config->interface_count + 1,
							      sizeof(*diagnosis->interfaces)) };
	if (!diagnosis->interfaces)
		return fail(err, errno, NULL, "cannot hold the findings");
	examine_capabilities(diagnosis);
	if (doctor_examine_output(&diagnosis->host, config, &identity, err))
		return -1;
	diagnosis->interface_count = config->interface_count;
	for (unsigned i = 0; i < config->interface_count; i++) {
		diagnosis->interfaces[i].name = config->interfaces[i];
		open_clock(&diagnosis->interfaces[i]);
	}
	/* The interfaces are tried with just the rights that a capture would have by then. */
	privilege_raise_locked_memory();
	if (privilege_drop(&identity, KEEP_NET_RAW | KEEP_IPC_LOCK, err))
		return -1;
	diagnosis->locked_bytes_allowed =
		privilege_can_lock_memory() ? SIZE_MAX : locked_memory_allowed();
	for (unsigned i = 0; i < config->interface_count; i++)
		if (doctor_examine_interface(diagnosis, &diagnosis->interfaces[i], config, err))
			return -1;
	if (diagnosis->buffer_bytes)
		examine_huge_pages(&diagnosis->host, diagnosis->buffer_bytes);
	return conclude(diagnosis, config, err);
}

void diagnosis_free(struct diagnosis *diagnosis)
{
	findings_free(&diagnosis->host);
	for (unsigned i = 0; i < diagnosis->interface_count; i++) {
		phc_close(&diagnosis->interfaces[i].phc);
		findings_free(&diagnosis->interfaces[i].findings);
	}
	free(diagnosis->interfaces);
}

static json_t *text_json(const char *text)
{
	return text ? name_json(text) : json_null();
}

static json_t *findings_json(const struct findings *findings)
{
	json_t *list = json_array();

	for (unsigned i = 0; i < findings->count; i++) {
		const struct finding *finding = &findings->items[i];

		json_array_append_new(list, json_pack("{ss ss so so}", "topic", finding->topic,
						      "level", finding_level_name(finding->level),
						      "text", text_json(finding->text), "fix",
						      text_json(finding->fix)));
	}
	return list;
}

static json_t *interface_json(const struct interface_diagnosis *subject)
{
	return json_pack("{so so so sI so}", "name", text_json(subject->name), "backend",
			 text_json(subject->backend), "tap", text_json(subject->tap),
			 "locked_bytes_needed", (json_int_t)subject->locked_bytes, "findings",
			 findings_json(&subject->findings));
}

char *diagnosis_json(const struct diagnosis *diagnosis)
{
	size_t allowed = diagnosis->locked_bytes_allowed;
	json_t *interfaces = json_array(), *json;
	char *text;

	for (unsigned i = 0; i < diagnosis->interface_count; i++)
		json_array_append_new(interfaces, interface_json(&diagnosis->interfaces[i]));
	json = json_pack("{sb so so so}", "works", diagnosis->works, "locked_bytes_allowed",
			 allowed == SIZE_MAX ? json_null() : json_integer((json_int_t)allowed),
			 "findings", findings_json(&diagnosis->host), "interfaces", interfaces);
	text = json ? json_dumps(json, JSON_INDENT(2) | JSON_ENSURE_ASCII) : NULL;
	json_decref(json);
	return text;
}
