"""The soak test: rounds of random faults under numbered traffic, with each frame checked."""
