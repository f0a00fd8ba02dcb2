/*
 * Memory barriers that order the processor against the card's DMA, which C11 fences do not promise
 * to do. The instructions are those of rdma-core's util/udma_barrier.h and util/mmio.h, which it
 * does not install. FENCE_MEMORY is stronger than its "dmb oshst": a doorbell record gives buffers
 * back, so our reads of them must be complete too.
 */
#ifndef RCAP_CAPTURE_MLX5_BARRIER_H
#define RCAP_CAPTURE_MLX5_BARRIER_H

#if defined(__x86_64__)
#define FENCE_READS "lfence"
#define FENCE_MEMORY "" /* x86-64 never moves a store before an earlier access */
#define FENCE_WRITES "sfence"
#elif defined(__aarch64__)
#define FENCE_READS "dmb oshld"
#define FENCE_MEMORY "dmb osh"
#define FENCE_WRITES "dsb st"
#else
#error "the mlx5 source has DMA barriers for x86-64 and aarch64 only"
#endif

/* Between seeing that a CQE is ours and reading the rest of it, or its packet. */
static inline void barrier_after_ownership(void)
{
	__asm__ volatile(FENCE_READS ::: "memory");
}

/* Between our reads and writes of the rings and the doorbell record that hands them over. */
static inline void barrier_before_record(void)
{
	__asm__ volatile(FENCE_MEMORY ::: "memory");
}

/* On each side of a store to the card's registers, which may be write-combining. */
static inline void barrier_around_register(void)
{
	__asm__ volatile(FENCE_WRITES ::: "memory");
}

#endif
