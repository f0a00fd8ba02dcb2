/*
 * Ordering against the card's DMA, which C11 fences do not promise. The instructions are those of
 * rdma-core's util/udma_barrier.h and util/mmio.h, which it does not install.
 */
#ifndef RCAP_CAPTURE_MLX5_BARRIER_H
#define RCAP_CAPTURE_MLX5_BARRIER_H

#if defined(__x86_64__)
#define DMA_BARRIER(x86_64, aarch64) __asm__ volatile(x86_64 ::: "memory")
#elif defined(__aarch64__)
#define DMA_BARRIER(x86_64, aarch64) __asm__ volatile(aarch64 ::: "memory")
#else
#error "the mlx5 source has DMA barriers for x86-64 and aarch64 only"
#endif

/* Between seeing that a CQE is ours and reading the rest of it, or its packet. */
static inline void barrier_after_ownership(void)
{
	DMA_BARRIER("lfence", "dmb oshld");
}

/* Between our reads and writes of the rings and the doorbell record that hands them over. */
static inline void barrier_before_record(void)
{
	DMA_BARRIER("", "dmb osh");
}

/* On each side of a store to the card's registers, which may be write-combining. */
static inline void barrier_around_register(void)
{
	DMA_BARRIER("sfence", "dsb st");
}

#endif
