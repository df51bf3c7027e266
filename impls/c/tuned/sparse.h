/* The product when much of A is zero: a bit mask per row of the result names the terms that count. */
#pragma once

#include "product.h"

enum {
    /* Accumulators at a time: enough to keep two multiply-add units of latency 4 busy. */
    PANEL_VECTORS = 8,
    /* A is taken in patches of this many data rows by this many inputs. A mask then fits a word, and
     * the panel of B that a patch needs stays in the first-level cache. */
    PATCH_ROWS = 32,
    PATCH_INPUTS = 64,
};

/* masks[r] gets bit i where rows[r][inputs.first + i] is not zero. */
APART void masks_by_row(const real *const *rows, size_t count, range inputs, uint64_t *masks) {
    for (size_t r = 0; r < count; r++) {
        const real *x = rows[r] + inputs.first;
        const size_t length = inputs.end - inputs.first;
        uint64_t bits = 0;
        if (length == PATCH_INPUTS) {
            UNROLLED for (int i = 0; i < PATCH_INPUTS; i += LANES)
                bits |= nonzero_bits(load_unaligned(x + i)) << i;
        } else {
            size_t i = 0;
            for (; i + LANES <= length; i += LANES) bits |= nonzero_bits(load_unaligned(x + i)) << i;
            for (; i < length; i++) bits |= (uint64_t)(x[i] != 0) << i;
        }
        masks[r] = bits;
    }
}

/* masks[i] gets bit r where rows[r][inputs.first + i] is not zero. */
APART void masks_by_input(const real *const *rows, size_t count, range inputs, uint64_t *masks) {
    enum { GROUP = LINE / LANES }; /* a cache line of each row at a time */
    size_t i = inputs.first;
    for (; i + GROUP * LANES <= inputs.end; i += GROUP * LANES) {
        vec_bits bits[GROUP] = {{0}};
        for (size_t r = count; r--;)
            UNROLLED for (int g = 0; g < GROUP; g++)
                bits[g] = bits[g] + bits[g] - (vec_bits)(load_unaligned(rows[r] + i + g * LANES) != 0);
        UNROLLED for (int n = 0; n < GROUP * LANES; n++) *masks++ = bits[n / LANES][n % LANES];
    }
    for (; i < inputs.end; i++) {
        uint64_t bits = 0;
        for (size_t r = count; r--;) bits = bits + bits + (rows[r][i] != 0);
        *masks++ = bits;
    }
}

KERNEL void panel(const product *p, bool transposed, const uint64_t *masks, size_t v, int vectors) {
    const size_t stride_bytes = p->b.stride * sizeof(vec);
    const char *b = opaque(row_of(p->b, p->terms.first) + v);

    for (size_t m = p->rows.first; m < p->rows.end; m++) {
        uint64_t bits = *masks++;
        if (!bits) continue;
        fetch_ahead(p->next, transposed ? 1 : VECTOR_BYTES / 16);
        const real *const *a_rows = transposed ? opaque(p->a + p->terms.first) : NULL;
        const real *a_row = transposed ? NULL : opaque(p->a[m] + p->terms.first);
        vec *out = opaque(row_of(p->out, m) + v), sums[PANEL_VECTORS];
        UNROLLED for (int j = 0; j < vectors; j++) sums[j] = out[j];
        do {
            const size_t k = (unsigned)__builtin_ctzll(bits);
            const vec factor = splat(transposed ? a_rows[k][m] : a_row[k]);
            const vec *term = opaque(b + k * stride_bytes);
            UNROLLED for (int j = 0; j < vectors; j++) sums[j] += factor * term[j];
        } while (bits &= bits - 1);
        UNROLLED for (int j = 0; j < vectors; j++) out[j] = sums[j];
    }
}

/* The kernel, compiled for each width and for both ways of reading A. */
#define EACH_WIDTH(X) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8)
#define DEFINE_AS(name, transposed, n) \
    APART void name(const product *p, const uint64_t *masks, size_t v) { panel(p, transposed, masks, v, n); }
#define DEFINE(n) DEFINE_AS(panel_##n, false, n) DEFINE_AS(panel_transposed_##n, true, n)
#define LIST(n) {panel_##n, panel_transposed_##n},
EACH_WIDTH(DEFINE)
typedef void panel_kernel(const product *, const uint64_t *, size_t);
static panel_kernel *const panel_kernels[PANEL_VECTORS][2] = {EACH_WIDTH(LIST)};

/* The product over the terms that `masks` names: a word for each row, counted from the first term. */
static void panels(const product *p, bool transposed, const uint64_t *masks) {
    /* Of nearly equal width, because a narrow one takes as long as a full one. */
    for (size_t v = 0, left = groups_of(PANEL_VECTORS, p->b.vectors); left; left--) {
        const size_t vectors = groups_of(left, p->b.vectors - v);
        panel_kernels[vectors - 1][transposed](p, masks, v);
        v += vectors;
    }
}

KERNEL void sparse_product(const product *p, bool transposed) {
    const range data = transposed ? p->terms : p->rows, inputs = transposed ? p->rows : p->terms;
    product patch = *p;
    uint64_t masks[PATCH_INPUTS];
    for (size_t r = data.first; r < data.end; r += PATCH_ROWS)
        for (size_t i = inputs.first; i < inputs.end; i += PATCH_INPUTS) {
            const range some_data = piece_of(data, r, PATCH_ROWS);
            const range some_inputs = piece_of(inputs, i, PATCH_INPUTS);
            patch.rows = transposed ? some_inputs : some_data;
            patch.terms = transposed ? some_data : some_inputs;
            (transposed ? masks_by_input : masks_by_row)(p->a + r, some_data.end - r, some_inputs, masks);
            panels(&patch, transposed, masks);
        }
}
