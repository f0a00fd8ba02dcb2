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

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
	(void)status;
	(void)type;
	(void)place;
	return remove(path);
}

static void test_each_kind_of_interface(void **state)
{
	static const struct {
		const char *entries[9];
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
		/* A macvlan or a bridge has frames of its own. */
		{ { "net/if0/lower_a/", ON_FUNCTION("a", "mlx5_0") }, "", "has no RDMA device", 0 },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		char root[] = "/tmp/rcap-sysfs-XXXXXX";
		struct rdma_port port;
		struct error err;
		int result;

		assert_non_null(mkdtemp(root));
		for (size_t j = 0; j < ARRAY_SIZE(cases[i].entries) && cases[i].entries[j]; j++)
			make_entry(root, cases[i].entries[j]);
		result = rdma_port_find_under(root, &port, "if0", &err);
		nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
		assert_string_equal(port.device, cases[i].device);
		assert_int_equal(result, cases[i].refusal ? -1 : 0);
		if (cases[i].refusal)
			assert_non_null(strstr(err.what, cases[i].refusal));
		else
			assert_int_equal(port.number, cases[i].port);
	}
}

int main(void)
{
	static const struct CMUnitTest tests[] = { cmocka_unit_test(test_each_kind_of_interface) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
