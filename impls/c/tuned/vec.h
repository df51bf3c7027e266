/* The CPU's vectors, and the few operations that differ between CPUs. The kernels need no #if. */
#pragma once

#include "mlp.h"

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#ifdef __SSE2__
#include <immintrin.h>
#endif

#if defined(VECTOR_BYTES) /* chosen by a test: the compiler makes it from the vectors that it has */
#define REGISTERS (VECTOR_BYTES == 64 ? 32 : 16)
#elif defined(__AVX512F__)
#define VECTOR_BYTES 64
#define REGISTERS 32
#define X86(op, ...) \
    (DOUBLE ? (vec)_mm512_##op##_pd(AS(__m512d, __VA_ARGS__)) \
            : (vec)_mm512_##op##_ps(AS(__m512, __VA_ARGS__)))
#define NONZERO_BITS(v) (DOUBLE ? _mm512_cmp_pd_mask((__m512d)v, _mm512_setzero_pd(), _CMP_NEQ_UQ) \
                                : _mm512_cmp_ps_mask((__m512)v, _mm512_setzero_ps(), _CMP_NEQ_UQ))
#define LOAD_FIRST(count, from) (DOUBLE ? (vec)_mm512_maskz_loadu_pd((__mmask8)low_bits(count), from) \
                                        : (vec)_mm512_maskz_loadu_ps((__mmask16)low_bits(count), from))
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#define REGISTERS 16
#define X86(op, ...) \
    (DOUBLE ? (vec)_mm256_##op##_pd(AS(__m256d, __VA_ARGS__)) \
            : (vec)_mm256_##op##_ps(AS(__m256, __VA_ARGS__)))
#define NONZERO_BITS(v) \
    (DOUBLE ? _mm256_movemask_pd((__m256d)(v != 0)) : _mm256_movemask_ps((__m256)(v != 0)))
#define LOAD_FIRST(count, from) (vec)_mm256_maskload_ps((const float *)(from), (__m256i)within(count, 0))
#elif defined(__SSE2__)
#define VECTOR_BYTES 16
#define REGISTERS 16
#define NONZERO_BITS(v) (DOUBLE ? _mm_movemask_pd((__m128d)(v != 0)) : _mm_movemask_ps((__m128)(v != 0)))
#else /* NEON, or whatever the compiler makes of 16 bytes */
#define VECTOR_BYTES 16
#define REGISTERS 32
#endif
#define AS(type, a, b) (type)a, (type)b

/* A kernel's loops over registers have constant bounds once it is inlined, and must be unrolled. */
#define KERNEL static inline __attribute__((always_inline))
#define APART static __attribute__((noinline)) /* gets all the registers, and a line in a profile */
#ifdef __clang__
#define UNROLLED _Pragma("clang loop unroll(full)")
#define FOUR_AT_A_TIME _Pragma("clang loop unroll_count(4)")
#else
#define UNROLLED _Pragma("GCC unroll 64")
#define FOUR_AT_A_TIME _Pragma("GCC unroll 4")
#endif

/* For a kernel that is compiled once for each number of accumulators. */
#define EACH_WIDTH(X) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12) X(13) X(14) X(15) X(16)
enum { WIDEST = 16 };

typedef mlp_real real;
typedef real vec __attribute__((vector_size(VECTOR_BYTES), may_alias));
typedef __typeof__(_Generic((real)0, float: (int32_t)0, double: 0ll)) real_int;
typedef __typeof__(_Generic((real)0, float: (uint32_t)0, double: 0ull)) real_bits;
typedef real_int mask __attribute__((vector_size(VECTOR_BYTES))); /* comparisons give -1 or 0 in each lane */
typedef real_bits vec_bits __attribute__((vector_size(VECTOR_BYTES)));

enum {
    DOUBLE = sizeof(real) == 8,
    LANES = VECTOR_BYTES / sizeof(real),
    HALVINGS = __builtin_ctz(LANES),
    LINE_BYTES = 64, /* of a cache line */
    LINE = LINE_BYTES / sizeof(real),
};

KERNEL size_t smaller(size_t a, size_t b) { return a < b ? a : b; }
KERNEL size_t groups_of(size_t size, size_t count) { return (count + size - 1) / size; }

/* The first of the fewest nearly equal shares of `count` that are no larger than `most`. */
KERNEL size_t even_share(size_t count, size_t most) {
    return count <= most ? count : groups_of(groups_of(most, count), count);
}

KERNEL uint64_t low_bits(size_t count) { return (1ull << count) - 1; } /* for fewer than 64 */

/* Hides where a pointer came from. Otherwise gcc hoists p + 1, p + 2... into registers, and runs out. */
KERNEL void *opaque(const void *pointer) {
    __asm__("" : "+r"(pointer));
    return (void *)pointer;
}

/* Hides that a size is a product. Otherwise gcc repeats the last multiplication inside the loop. */
KERNEL size_t opaque_size(size_t size) {
    __asm__("" : "+r"(size));
    return size;
}

/* Makes a vector that is used twice be loaded once. gcc would otherwise load it for each use. */
KERNEL vec in_register(vec v) {
#ifdef X86
    __asm__("" : "+v"(v));
#endif
    return v;
}

KERNEL vec splat(real value) { return value - (vec){0}; } /* minus keeps -0, so it compiles to nothing */
KERNEL vec choose(mask where, vec yes, vec no) { return (vec)((where & (mask)yes) | (~where & (mask)no)); }
KERNEL vec keep(mask where, vec v) { return (vec)(where & (mask)v); }

KERNEL vec load_unaligned(const real *from) {
    vec v;
    memcpy(&v, from, sizeof v);
    return v;
}

KERNEL mask lane_numbers(void) {
    mask numbers = {0};
    UNROLLED for (int lane = 0; lane < LANES; lane++) numbers[lane] = lane;
    return numbers;
}

/* The lanes of vector v that lie within a row of `length` values. */
KERNEL mask within(size_t length, size_t v) { return lane_numbers() < (int)(length - v * LANES); }

/* Vector v of a row of `length` values that has no padding of its own. Nothing past the row is read. */
KERNEL vec load_padded(const real *row, size_t length, size_t v) {
    if ((v + 1) * LANES <= length) return load_unaligned(row + v * LANES);
#ifdef LOAD_FIRST
    return LOAD_FIRST(length % LANES, row + v * LANES);
#else
    vec tail = {0};
    for (size_t j = v * LANES; j < length; j++)
        tail = choose(lane_numbers() == (int)(j % LANES), splat(row[j]), tail);
    return tail;
#endif
}

/* Both pass on a NaN in b, so that divergence stays visible. */
#ifdef X86
KERNEL vec vec_max(vec a, vec b) { return X86(max, a, b); }
KERNEL vec vec_min(vec a, vec b) { return X86(min, a, b); }
#else
KERNEL vec vec_max(vec a, vec b) { return choose(a > b, a, b); }
KERNEL vec vec_min(vec a, vec b) { return choose(a < b, a, b); }
#endif

/* Bit n is set where lane n is not zero. */
KERNEL uint64_t nonzero_bits(vec v) {
#ifdef NONZERO_BITS
    return (unsigned)NONZERO_BITS(v);
#else
    const mask weighted = (v != 0) & (1 << lane_numbers());
    uint64_t bits = 0;
    UNROLLED for (int lane = 0; lane < LANES; lane++) bits += (uint64_t)weighted[lane];
    return bits;
#endif
}

/* Lane n takes lane from[n] of a and b laid end to end. `from` is known once this is inlined. */
KERNEL vec shuffle(vec a, vec b, mask from) {
#ifdef __clang__
    vec picked = a;
    UNROLLED for (int n = 0; n < LANES; n++) picked[n] = from[n] < LANES ? a[from[n]] : b[from[n] - LANES];
    return picked;
#else
    return __builtin_shuffle(a, b, from);
#endif
}

/* Lane n takes the value of lane n ^ distance. */
KERNEL vec exchange(vec v, int distance) { return shuffle(v, v, lane_numbers() ^ distance); }

/* Cuts both into groups of `distance` lanes, and swaps the odd groups of a with the even groups of b. */
KERNEL void swap_groups(vec *a, vec *b, int distance) {
    const mask even = lane_numbers() + (((lane_numbers() & distance) != 0) & (LANES - distance));
    const vec evens = shuffle(*a, *b, even), odds = shuffle(*a, *b, even + distance);
    *a = evens;
    *b = odds;
}

KERNEL void transpose_square(vec rows[LANES]) {
    UNROLLED for (int step = 0; step < HALVINGS; step++)
        UNROLLED for (int n = 0; n < LANES; n++)
            if (!(n >> step & 1)) swap_groups(&rows[n], &rows[n + (1 << step)], 1 << step);
}

/* Lane n is the sum of the lanes of rows[n]. It overwrites the rows. */
KERNEL vec lane_sums(vec rows[LANES]) {
    UNROLLED for (int step = 0; step < HALVINGS; step++)
        UNROLLED for (int n = 0; n < LANES; n++)
            if (n % (2 << step) == 0) {
                swap_groups(&rows[n], &rows[n + (1 << step)], 1 << step);
                rows[n] += rows[n + (1 << step)];
            }
    return rows[0];
}

/* The sum, or the largest, of the lanes, in every lane. */
KERNEL vec lane_sum(vec v) {
    UNROLLED for (int step = 0; step < HALVINGS; step++) v += exchange(v, 1 << step);
    return v;
}

KERNEL vec lane_max(vec v) {
    UNROLLED for (int step = 0; step < HALVINGS; step++) v = vec_max(v, exchange(v, 1 << step));
    return v;
}

/* Tells the core that this thread is only waiting, so that it leaves the shared units to others. */
KERNEL void pause_briefly(void) {
#if defined(__SSE2__)
    _mm_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

/* Arithmetic on subnormals can take a hundred times as long, and a converged network makes many.
 * Each call treats them as zero and then puts the thread's mode back. */
#if defined(__SSE2__)
#define FLUSH_SUBNORMALS 0x8040u
static inline uint64_t float_mode(void) { return _mm_getcsr(); }
static inline void set_float_mode(uint64_t mode) { _mm_setcsr((unsigned)mode); }
#elif defined(__aarch64__)
#define FLUSH_SUBNORMALS (1u << 24)
static inline uint64_t float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
static inline void set_float_mode(uint64_t mode) {
    __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}
#else
#define FLUSH_SUBNORMALS 0u
static inline uint64_t float_mode(void) { return 0; }
static inline void set_float_mode(uint64_t mode) { (void)mode; }
#endif
