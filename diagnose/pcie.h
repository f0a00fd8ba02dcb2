/*
 * What sysfs says of the PCI Express card behind an interface: its way to the host, and the speed
 * of the ports that share it. The result is plain data. Needs no privilege; any thread may call.
 */
#ifndef RCAP_DIAGNOSE_PCIE_H
#define RCAP_DIAGNOSE_PCIE_H

#include <limits.h>
#include <stdbool.h>

/* All zeroes if it is not known. */
struct pcie_link {
	double gt_per_s;
	unsigned lanes;
	char address[NAME_MAX + 1]; /* of the function or bridge that reports it */
};

struct pcie_card {
	struct pcie_link own;	  /* of the physical function */
	struct pcie_link slowest; /* of that and every bridge above it */
	struct pcie_link best;	  /* that the card can do */
	unsigned ports;		  /* those that have a link of known speed */
	double ports_gbit_per_s;  /* their sum */
};

/* False if the interface is not on a PCI function. A virtual one gives its parent's figures. */
bool pcie_card_read(struct pcie_card *card, const char *interface_name);

/* In one direction, less the line code. */
double pcie_link_gbit_per_s(const struct pcie_link *link);

#endif
