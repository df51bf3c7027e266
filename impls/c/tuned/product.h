/* The operation that nearly all the time goes to: out += A * B.
 *
 *   forward:   sums    += inputs    * weights
 *   backward:  errors  += deltas    * weights'
 *   update:    weights += inputs'   * deltas
 *
 * A is a list of row pointers, so a shuffled batch is read where it lies and is never copied. */
#pragma once

#include "vec.h"

/* Rows of whole vectors. The padding at the end of each holds zeros. */
typedef struct {
    vec *start;
    size_t vectors, stride;
} matrix;

KERNEL vec *row_of(matrix m, size_t row) { return m.start + row * m.stride; }

typedef struct {
    size_t first, end;
} range;

KERNEL size_t length_of(range r) { return r.end - r.first; }

KERNEL range piece_of(range whole, size_t first, size_t size) {
    return (range){first, smaller(first + size, whole.end)};
}

/* The columns must begin at a whole vector. */
KERNEL matrix columns_of(matrix m, range columns) {
    return (matrix){m.start + columns.first / LANES, groups_of(LANES, length_of(columns)), m.stride};
}

/* Sets each of the rows to `values`, or to zeros if that is NULL. */
static inline void fill_rows(matrix m, range rows, const vec *values) {
    for (size_t v = 0; v < m.vectors; v++) {
        const vec value = values ? values[v] : splat(0);
        FOUR_AT_A_TIME for (size_t r = rows.first; r < rows.end; r++) row_of(m, r)[v] = value;
    }
}

/* Asks for the lines of `count` values, which may run past the end of their row. */
KERNEL void fetch(const real *row, size_t first, int count) {
    const uintptr_t start = (uintptr_t)row + first * sizeof(real);
    UNROLLED for (int i = 0; i < count; i += LINE) __builtin_prefetch((void *)(start + i * sizeof(real)));
}

/* The same for rows that are needed much later, and should stay out of the first-level cache until then. */
KERNEL void fetch_early(const real *row, size_t first, int count) {
    const uintptr_t start = (uintptr_t)row + first * sizeof(real);
    UNROLLED for (int i = 0; i < count; i += LINE) __builtin_prefetch((void *)(start + i * sizeof(real)), 0, 2);
}

/* For each m in `rows`: out[m] += the sum over k in `terms` of A(m, k) * b[k]. */
typedef struct {
    matrix out;
    const real *const *a;
    matrix b;
    range rows, terms;
    /* While a kernel reads part of a[m], it fetches the same part of a[m + ahead], so that waiting for memory
     * overlaps arithmetic. It is 0 where A is in the cache already. */
    size_t ahead;
} product;
