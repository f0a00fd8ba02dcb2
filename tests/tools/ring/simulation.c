#include "tests/tools/ring/simulation.h"

struct host hosts[HOSTS_MAX];
struct simulation_plan plan = { .hosts = 64, .packets = 100000, .culprit = hosts };
struct simulation_tally tally;
struct agenda agenda;
struct roce_capture capture;
uint64_t random_state, end_ns = NEVER;

/* SplitMix64. */
uint64_t draw(uint64_t low, uint64_t high)
{
	uint64_t bits = random_state += 0x9e3779b97f4a7c15;

	bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
	bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
	return low + (bits ^ bits >> 31) % (high - low + 1);
}

bool one_in(unsigned count)
{
	return draw(1, count) == 1;
}

bool happens(unsigned ppm)
{
	return ppm && draw(1, PPM) <= ppm;
}

uint64_t draw_scale(uint64_t low, unsigned doublings)
{
	low <<= draw(0, doublings - 1);
	return draw(low, 2 * low);
}

void at(uint64_t time_ns, void (*happen)(void *), void *subject)
{
	agenda_add(&agenda, MAX(time_ns, agenda.now_ns), happen, subject);
}
