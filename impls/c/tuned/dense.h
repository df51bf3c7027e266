/* The product when A has few zeros: a tile of the result stays in registers while the terms go by. */
#pragma once

#include "product.h"

enum {
    /* 12 accumulators of 16 registers, or 24 of 32; the rest hold a row of B and an element of A. */
    TILE_ROWS = 6,
    TILE_VECTORS = REGISTERS / 8,
    /* Terms at a time. A tile uses B slowly enough to read it from the second-level cache, so long runs pay:
     * they spread the cost of loading and storing the result. */
    DENSE_TERMS = 400,
    /* In the update each term is another row of A, far from the last one, and fewer of those stay cached. */
    TRANSPOSED_TERMS = 128,
    /* Rows at a time: their part of A then stays in the second-level cache for all the strips. Wide strips
     * come back to A less often, so they can take more. */
    DENSE_ROWS = (VECTOR_BYTES * TILE_VECTORS > LINE_BYTES ? 96 : 24) * TILE_ROWS,
    FETCHED_TERMS = 2 * LINE, /* at a time, of each later row of A */
    LARGE_BYTES = 1 << 20,    /* weights beyond this outgrow the second-level cache */
};
_Static_assert((TILE_ROWS + 1) * TILE_VECTORS + 1 <= REGISTERS, "a tile and its operands fit the registers");
_Static_assert((int)TILE_VECTORS <= WIDEST, "there is a kernel for each width");

/* The result is made in `count` strips, each by its own pass over A. They share the fetching of later rows. */
typedef struct {
    size_t first_vector, number, count;
} pass;

/* The processor cannot foresee a walk down a strip of the weights. So where they are `large`, a tile of the
 * update fetches its own part of them, and the forward tiles of a strip share the fetching of the next one. */
KERNEL void tile(const product *p, bool transposed, bool large, size_t m, int rows, pass now, int vectors,
                 range terms) {
    const real *const *a = p->a;
    const size_t stride = p->b.stride, out_stride = p->out.stride;
    const vec *b = row_of(p->b, terms.first) + now.first_vector;
    vec *result = row_of(p->out, m) + now.first_vector, sums[TILE_ROWS][TILE_VECTORS];
    const bool fetches_rows = !transposed && p->ahead;
    const size_t in_next_strip = (vectors + m / TILE_ROWS % vectors) * LANES;

    UNROLLED for (int i = 0; i < rows; i++) {
        if (large && transposed) fetch((const real *)(result + i * out_stride), 0, vectors * LANES);
        UNROLLED for (int j = 0; j < vectors; j++) sums[i][j] = (vec){0};
    }
    for (size_t first = terms.first, end; first < terms.end; first = end) {
        end = opaque_size(fetches_rows ? smaller(first + FETCHED_TERMS * now.count, terms.end) : terms.end);
        const size_t mine = first + FETCHED_TERMS * now.number;
        UNROLLED for (int i = 0; i < rows; i++)
            if (fetches_rows && mine < end) fetch_early(a[m + i + p->ahead], mine, FETCHED_TERMS);
        FOUR_AT_A_TIME for (size_t k = first; k < end; k++, b += stride) {
            if (large && !transposed) fetch_early((const real *)b, in_next_strip, 1);
            const real *column = transposed ? opaque(a[k] + m) : NULL;
            UNROLLED for (int i = 0; i < rows; i++) {
                const vec factor = splat(transposed ? column[i] : a[m + i][k]);
                UNROLLED for (int j = 0; j < vectors; j++) sums[i][j] += factor * b[j];
            }
        }
    }
    UNROLLED for (int i = 0; i < rows; i++, result = opaque(result + out_stride))
        UNROLLED for (int j = 0; j < vectors; j++) result[j] += sums[i][j];
}

KERNEL void strip(const product *p, bool transposed, range rows, pass now, int vectors, range terms) {
    size_t m = rows.first;
    const size_t weight_vectors = length_of(transposed ? p->rows : p->terms) * p->b.vectors;
    const bool large = vectors == TILE_VECTORS && weight_vectors > LARGE_BYTES / sizeof(vec);
    /* The last eight rows go as four and four, because two rows have too few sums to keep the units busy. */
    for (; m + TILE_ROWS <= rows.end && m + 8 != rows.end; m += TILE_ROWS) {
        if (large) tile(p, transposed, true, m, TILE_ROWS, now, vectors, terms);
        else tile(p, transposed, false, m, TILE_ROWS, now, vectors, terms);
    }
    for (; m + 4 <= rows.end; m += 4) tile(p, transposed, false, m, 4, now, vectors, terms);
    for (; m + 2 <= rows.end; m += 2) tile(p, transposed, false, m, 2, now, vectors, terms);
    if (m < rows.end) tile(p, transposed, false, m, 1, now, vectors, terms);
}

#define DEFINE_AS(name, transposed, n) \
    APART void name##n(const product *p, range rows, pass now, range terms) { \
        if (n <= TILE_VECTORS) strip(p, transposed, rows, now, n, terms); \
    }
#define DEFINE(n) DEFINE_AS(strip_, false, n) DEFINE_AS(strip_transposed_, true, n)
#define LIST(n) {strip_##n, strip_transposed_##n},
EACH_WIDTH(DEFINE)
static void (*const strip_kernels[][2])(const product *, range, pass, range) = {EACH_WIDTH(LIST)};
#undef DEFINE_AS
#undef DEFINE
#undef LIST

KERNEL void dense_product(const product *p, bool transposed) {
    /* Equal shares, because a short last one would cost a whole pass over the result. */
    const size_t share = even_share(length_of(p->terms), transposed ? TRANSPOSED_TERMS : DENSE_TERMS);
    const size_t strips = groups_of(TILE_VECTORS, p->b.vectors);

    for (size_t m = p->rows.first; m < p->rows.end; m += DENSE_ROWS)
        for (size_t k = p->terms.first; k < p->terms.end; k += share) {
            const range rows = piece_of(p->rows, m, DENSE_ROWS), terms = piece_of(p->terms, k, share);
            /* Strips of nearly equal width, because a narrow one has too few sums to keep the units busy. */
            for (pass now = {0, 0, strips}; now.number < now.count; now.number++) {
                const size_t width = even_share(p->b.vectors - now.first_vector, TILE_VECTORS);
                strip_kernels[width - 1][transposed](p, rows, now, terms);
                now.first_vector += width;
            }
        }
}
