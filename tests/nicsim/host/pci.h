/* The PCIe link between the card, which can do 8 GT/s on 16 lanes, and its slot. */
#ifndef NICSIM_HOST_PCI_H
#define NICSIM_HOST_PCI_H

#include "tests/nicsim/card/switches.h"

/* Each writes the link's files into that directory of the view. */
void pci_show_bridge(const char *bridge, const int64_t switches[SWITCHES]);
void pci_show_function(const char *function, const int64_t switches[SWITCHES], bool is_virtual);

#endif
