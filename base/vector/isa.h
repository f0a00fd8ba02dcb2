/*
 * Which vector instructions this processor has. One binary serves every processor of its
 * architecture, so a hot loop is compiled once for each instruction set, and chosen at run time.
 * Any thread may call.
 */
#ifndef RCAP_BASE_VECTOR_ISA_H
#define RCAP_BASE_VECTOR_ISA_H

/* Each includes those before it. */
enum isa {
	ISA_BASE, /* SSE2 on x86-64, and NEON on aarch64: every processor has them */
	ISA_AVX2,
	ISA_AVX512,
};

#ifdef __x86_64__
#include <immintrin.h>

#define TARGET_AVX2 __attribute__((target("avx2,bmi,bmi2,popcnt")))
#define TARGET_AVX512 __attribute__((target("avx512f,avx2,bmi,bmi2,popcnt")))
#endif

/* Only reads a variable of the compiler's library, so it may be asked for each batch. */
static inline enum isa isa_best(void)
{
#ifdef __x86_64__
	if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("bmi2"))
		return ISA_BASE;
	/* Those that lack VBMI (Skylake, Cascade Lake) slow their clock for 512-bit moves. */
	return __builtin_cpu_supports("avx512vbmi") ? ISA_AVX512 : ISA_AVX2;
#else
	return ISA_BASE;
#endif
}

#endif
