/*
 * A count that one thread changes and any thread reads. With a single writer, an add needs no
 * locked instruction: the atomics only keep a reader from seeing half a value. They order nothing
 * else.
 */
#ifndef RCAP_BASE_COUNTER_H
#define RCAP_BASE_COUNTER_H

#include <stdatomic.h>
#include <stdint.h>

struct counter {
	_Atomic uint64_t value;
};

static inline uint64_t counter_read(const struct counter *counter)
{
	return atomic_load_explicit(&counter->value, memory_order_relaxed);
}

static inline void counter_set(struct counter *counter, uint64_t value)
{
	atomic_store_explicit(&counter->value, value, memory_order_relaxed);
}

static inline void counter_add(struct counter *counter, uint64_t amount)
{
	counter_set(counter, counter_read(counter) + amount);
}

#endif
