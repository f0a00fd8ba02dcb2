#include "capture/mlx5/discover.h"

#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A physical or virtual function is the parent of both its interface and its RDMA device. */
static bool find_device(struct rdma_port *port, const char *interface)
{
	char path[PATH_MAX];
	const struct dirent *entry;
	bool found = false;
	DIR *directory;

	snprintf(path, sizeof(path), "/sys/class/net/%s/device/infiniband", interface);
	directory = opendir(path);
	if (!directory)
		return false;
	while (!found && (entry = readdir(directory))) {
		size_t size = strlen(entry->d_name) + 1;

		found = entry->d_name[0] != '.' && size <= sizeof(port->device);
		if (found)
			memcpy(port->device, entry->d_name, size);
	}
	closedir(directory);
	return found;
}

/* Counts from 0, which is also right for a function that does not say. */
static unsigned long read_dev_port(const char *interface)
{
	char path[PATH_MAX], text[16];
	unsigned long number = 0;
	FILE *file;

	snprintf(path, sizeof(path), "/sys/class/net/%s/dev_port", interface);
	file = fopen(path, "re");
	if (!file)
		return 0;
	if (fgets(text, sizeof(text), file))
		number = strtoul(text, NULL, 10);
	fclose(file);
	return number;
}

int rdma_port_find(struct rdma_port *port, const struct interface *interface, struct error *err)
{
	if (!find_device(port, interface->name))
		return fail(err, 0,
			    "use --backend kernel, or for a ConnectX load the mlx5_ib module",
			    "%s has no RDMA device", interface->name);
	port->number = (uint8_t)(read_dev_port(interface->name) + 1);
	return 0;
}
