/* From an interface to its RDMA device, in sysfs trees laid out as Linux lays them out. */
#include <ftw.h>
#include <limits.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "capture/mlx5/discover.h"

/* Last, because it has a macro named fail. */
#include <cmocka.h>

#define ON_FUNCTION(interface, device) "net/" interface "/device/infiniband/" device "/"
#define WITH_ID(vendor, id) \
	ON_FUNCTION("if0", "mlx5_0"), "net/if0/device/vendor=" vendor, "net/if0/device/device=" id
#define ETHERNET(device, port) "infiniband/" device "/ports/" port "/link_layer=Ethernet"
#define TWO_PORTS \
	ETHERNET("mlx5_0", "1"), ETHERNET("mlx5_0", "2"), ON_FUNCTION("a", "mlx5_0"), \
		ON_FUNCTION("b", "mlx5_0"), "net/b/dev_port=1"
#define SIW_GID "infiniband/siw0/ports/1/gids/0=021a:2b3c:4d5e:0000:0000:0000:0000:0000"
/* The bond BOND over FIRST, whose RDMA device udev has renamed, and b, at this PCI address. */
#define RENAMED_UNDER(bond, first, address) \
	"net/" bond "/bonding/", "net/" bond "/lower_" first "/", "net/" bond "/lower_b/", \
		"net/" first "/master>../" bond, "net/b/master>../" bond, \
		"0000:03:00.0/infiniband/rocep3s0f0/", "net/" first "/device>../../0000:03:00.0", \
		"net/b/device>../../" address

/* "a/b/" is a directory, "a/b=text" a file, and "a/b>target" a symbolic link. */
static void make_entry(const char *root, const char *entry)
{
	const char *text = strpbrk(entry, "=>");
	char path[PATH_MAX];
	FILE *file;

	snprintf(path, sizeof(path), "%s/class/%.*s", root, (int)strcspn(entry, "=>"), entry);
	for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/'));) {
		*slash = '\0';
		mkdir(path, 0700);
		*slash = '/';
	}
	if (!text)
		return;
	if (*text == '>') {
		assert_int_equal(symlink(text + 1, path), 0);
		return;
	}
	file = fopen(path, "w");
	assert_non_null(file);
	fprintf(file, "%s\n", text + 1);
	fclose(file);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
	(void)status;
	(void)type;
	(void)walk;
	return remove(path);
}

#define ROOT_TEMPLATE "/tmp/rcap-sysfs-XXXXXX"

enum { ENTRIES_MAX = 10 };

static void make_tree(char *root, const char *const entries[ENTRIES_MAX])
{
	assert_non_null(mkdtemp(root));
	for (size_t i = 0; i < ENTRIES_MAX && entries[i]; i++)
		make_entry(root, entries[i]);
}

static void remove_tree(const char *root)
{
	nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static void test_each_kind_of_interface(void **state)
{
	static const struct {
		const char *entries[ENTRIES_MAX];
		const char *device, *refusal;
		unsigned port;
	} cases[] = {
		{ { "net/if0/" }, "", "has no RDMA device", 0 },
		{ { ON_FUNCTION("if0", "mlx5_0"), "net/if0/phys_port_name=p0" },
		  "mlx5_0",
		  NULL,
		  1 },
		{ { ON_FUNCTION("if0", "mlx5_0"), "net/if0/dev_port=1",
		    "infiniband/mlx5_0/ports/2/" },
		  "mlx5_0",
		  NULL,
		  2 },
		{ { ON_FUNCTION("if0", "mlx5_1"), "net/if0/dev_port=1",
		    "infiniband/mlx5_1/ports/1/" },
		  "mlx5_1",
		  NULL,
		  1 },
		{ { ON_FUNCTION("if0", "mlx5_0"), "net/if0/phys_port_name=pf0vf3" },
		  "mlx5_0",
		  "representor",
		  0 },
		{ { "infiniband/rxe0/parent=if0" }, "rxe0", "in software", 0 },
		{ { "infiniband/siw0/ports/1/gid_attrs/ndevs/0=if0" }, "siw0", "in software", 0 },
		{ { SIW_GID, "net/if0/address=02:1a:2b:3c:4d:5e" }, "siw0", "in software", 0 },
		{ { SIW_GID, "net/if0/address=02:1a:2b:3c:4d:5f" }, "", "has no RDMA device", 0 },
		{ { "infiniband/rxe0/parent=if01" }, "", "has no RDMA device", 0 },
		{ { ON_FUNCTION("if0", "rxe0"), "infiniband/rxe0/parent=if0" },
		  "rxe0",
		  "in software",
		  0 },
		{ { ON_FUNCTION("if0", "rxe0"), "infiniband/rxe0/parent=if0",
		    ON_FUNCTION("if0", "mlx5_0") },
		  "mlx5_0",
		  NULL,
		  1 },
		{ { "net/if0/bonding/", "net/if0/lower_a/", "net/if0/lower_b/",
		    ON_FUNCTION("b", "mlx5_bond_0") },
		  "mlx5_bond_0",
		  NULL,
		  1 },
		{ { "net/if0/bonding/", "net/if0/lower_a/", ON_FUNCTION("a", "mlx5_0") },
		  "mlx5_0",
		  "without hardware LAG",
		  0 },
		{ { "net/if0/bonding/", "net/if0/lower_a/" }, "", "no member", 0 },
		{ { "net/if0/master/", ON_FUNCTION("if0", "mlx5_bond_0") },
		  "mlx5_bond_0",
		  "other members",
		  0 },
		{ { RENAMED_UNDER("if0", "a", "0000:03:00.1") }, "rocep3s0f0", NULL, 1 },
		{ { RENAMED_UNDER("bond0", "if0", "0000:03:00.1") },
		  "rocep3s0f0",
		  "other members",
		  0 },
		/* Another card; a function with a device of its own; one that is a second port. */
		{ { RENAMED_UNDER("if0", "a", "0000:04:00.1") },
		  "rocep3s0f0",
		  "without hardware LAG",
		  0 },
		{ { RENAMED_UNDER("bond0", "if0", "0000:03:00.1"),
		    "0000:03:00.1/infiniband/rocep3s0f1/" },
		  "rocep3s0f0",
		  NULL,
		  1 },
		{ { RENAMED_UNDER("if0", "a", "0000:03:00.1"), "infiniband/rocep3s0f0/ports/2/" },
		  "rocep3s0f0",
		  "without hardware LAG",
		  0 },
		/* In switchdev mode the device has many ports, under LAG too. */
		{ { RENAMED_UNDER("if0", "a", "0000:03:00.1"), "infiniband/rocep3s0f0/ports/2/",
		    "infiniband/rocep3s0f0/ports/3/" },
		  "rocep3s0f0",
		  NULL,
		  1 },
		/* A bond of representors has none of the uplink's frames. */
		{ { "net/if0/bonding/", "net/if0/lower_a/", ON_FUNCTION("a", "mlx5_bond_0"),
		    "net/a/phys_port_name=pf0vf3" },
		  "mlx5_bond_0",
		  "without hardware LAG",
		  0 },
		{ { ON_FUNCTION("if0", "mlx5_0"), "net/if0/phys_port_name=3" },
		  "mlx5_0",
		  "representor",
		  0 },
		{ { ON_FUNCTION("if0", "mlx5_0"), "net/if0/phys_port_name=c1pf0sf8" },
		  "mlx5_0",
		  "representor",
		  0 },
		/* A macvlan or a bridge has frames of its own. */
		{ { "net/if0/lower_a/", ON_FUNCTION("a", "mlx5_0") }, "", "has no RDMA device", 0 },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		char root[] = ROOT_TEMPLATE;
		struct rdma_port port;
		struct error err;
		int result;

		make_tree(root, cases[i].entries);
		result = rdma_port_find_under(root, &port, "if0", &err);
		remove_tree(root);
		assert_string_equal(port.device, cases[i].device);
		assert_int_equal(result, cases[i].refusal ? -1 : 0);
		if (cases[i].refusal)
			assert_non_null(strstr(err.what, cases[i].refusal));
		else
			assert_int_equal(port.number, cases[i].port);
	}
}

static void test_virtual_functions_and_sub_functions(void **state)
{
	static const struct {
		const char *entries[ENTRIES_MAX];
		bool is_virtual;
	} cases[] = {
		{ { WITH_ID("0x15b3", "0x1017") }, false },
		{ { WITH_ID("0x15b3", "0x1018") }, true },
		{ { WITH_ID("0x15b3", "0x101e") }, true },
		{ { WITH_ID("0x15b3", "0xa2d3") }, true },
		{ { WITH_ID("0x15b3", "0xa2d6") }, false },
		{ { WITH_ID("0x8086", "0x1018") }, false },
		{ { WITH_ID("0x15b3", "0x2000"), "net/if0/device/physfn/" }, true },
		{ { ON_FUNCTION("if0", "mlx5_0"), "net/if0/device/sfnum=88" }, true },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		char root[] = ROOT_TEMPLATE;
		struct rdma_port port;
		struct error err;
		int result;

		make_tree(root, cases[i].entries);
		result = rdma_port_find_under(root, &port, "if0", &err);
		remove_tree(root);
		assert_int_equal(result, 0);
		assert_int_equal(port.is_virtual, cases[i].is_virtual);
	}
}

static void test_from_a_port_to_its_interface(void **state)
{
	static const struct {
		const char *entries[ENTRIES_MAX];
		const char *name, *interface;
		int result;
	} cases[] = {
		{ { TWO_PORTS }, "mlx5_0", "a", 1 },
		{ { TWO_PORTS }, "mlx5_0:2", "b", 1 },
		{ { TWO_PORTS }, "mlx5_0:3", "", -1 },
		{ { TWO_PORTS, ETHERNET("mlx5_0", "3") }, "mlx5_0:1", "", -1 },
		{ { TWO_PORTS }, "mlx5_0:x", "", 0 },
		{ { TWO_PORTS }, "mlx5_1", "", 0 },
		{ { TWO_PORTS }, "..", "", 0 },
		{ { ETHERNET("mlx5_0", "1"), ON_FUNCTION("a", "mlx5_0"), ON_FUNCTION("b", "mlx5_0"),
		    "net/a/phys_port_name=pf0vf3", "net/b/phys_port_name=p0" },
		  "mlx5_0",
		  "b",
		  1 },
		{ { ETHERNET("rocep3s0f0", "1"), RENAMED_UNDER("bond0", "a", "0000:03:00.1") },
		  "rocep3s0f0",
		  "bond0",
		  1 },
		/* Without hardware LAG the device is its member's alone. */
		{ { ETHERNET("rocep3s0f0", "1"), RENAMED_UNDER("bond0", "a", "0000:04:00.1") },
		  "rocep3s0f0",
		  "a",
		  1 },
		{ { ETHERNET("rxe0", "1"), "infiniband/rxe0/parent=b", "net/a/", "net/b/" },
		  "rxe0",
		  "b",
		  1 },
		{ { ETHERNET("mlx5_0", "1"), "net/a/" }, "mlx5_0", "", -1 },
		{ { "infiniband/mlx5_0/ports/1/link_layer=InfiniBand", ON_FUNCTION("a", "mlx5_0") },
		  "mlx5_0",
		  "",
		  -1 },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		char root[] = ROOT_TEMPLATE, found[IF_NAMESIZE] = "";
		struct error err;
		int result;

		make_tree(root, cases[i].entries);
		result = rdma_port_find_interface_under(root, cases[i].name, found, &err);
		remove_tree(root);
		assert_string_equal(found, cases[i].interface);
		assert_int_equal(result, cases[i].result);
	}
}

int main(void)
{
	static const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_each_kind_of_interface),
		cmocka_unit_test(test_virtual_functions_and_sub_functions),
		cmocka_unit_test(test_from_a_port_to_its_interface),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
