"""The soak test: rounds of random trouble under numbered traffic, each audited exactly."""
