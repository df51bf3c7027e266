/* Chooses, for each product, between the dense and the sparse kernel. Either is right for any data. */
#pragma once

#include "dense.h"
#include "sparse.h"

enum { SAMPLED_ROWS = 3 }; /* enough to tell handwriting from noise, and too few to cost anything */

static bool zeros_pay(const real *const *a, range data, range inputs, size_t vectors) {
    size_t values = 0, nonzeros = 0;
    for (size_t r = data.first; r < smaller(data.end, data.first + SAMPLED_ROWS); r++)
        for (size_t i = inputs.first; i + LANES <= inputs.end; i += LANES, values += LANES)
            nonzeros += (size_t)__builtin_popcountll(nonzero_bits(load_unaligned(a[r] + i)));
    /* In multiply-adds: a sparse term costs a panel and a half, however narrow the panel is. */
    const size_t term_cost = groups_of(PANEL_VECTORS, vectors) * (3 * PANEL_VECTORS / 2);
    return nonzeros * term_cost + values < values * vectors;
}

/* A(m, k) is a[m][k]. */
APART void add_product(product p) {
    if (zeros_pay(p.a, p.rows, p.terms, p.b.vectors)) sparse_product(&p, false);
    else dense_product(&p, false);
}

/* A(m, k) is a[k][m]. */
APART void add_transposed_product(product p) {
    if (zeros_pay(p.a, p.terms, p.rows, p.b.vectors)) sparse_product(&p, true);
    else dense_product(&p, true);
}
