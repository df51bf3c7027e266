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
KERNEL void masks_by_row(const real *const *rows, size_t count, range inputs, uint64_t *masks) {
    for (size_t r = 0; r < count; r++) {
        const real *x = rows[r] + inputs.first;
        const size_t length = inputs.end - inputs.first;
        uint64_t bits = 0;
        if (length == PATCH_INPUTS) {
            UNROLLED for (int i = 0; i < PATCH_INPUTS; i += LANES) bits |= nonzero_bits(load_unaligned(x + i)) << i;
        } else {
            size_t i = 0;
            for (; i + LANES <= length; i += LANES) bits |= nonzero_bits(load_unaligned(x + i)) << i;
            for (; i < length; i++) bits |= (uint64_t)(x[i] != 0) << i;
        }
        masks[r] = bits;
    }
}

/* masks[i] gets bit r where rows[r][inputs.first + i] is not zero. */
KERNEL void masks_by_input(const real *const *rows, size_t count, range inputs, uint64_t *masks) {
    enum { GROUP = 4 }; /* vectors that share the load of a row pointer */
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

KERNEL void panel(const product *p, bool transposed, range rows, size_t first_term, const uint64_t *masks,
                  size_t v, int vectors) {
    const real *const *a = p->a;
    const matrix result = p->out;
    const size_t stride = p->b.stride;
    const vec *b = row_of(p->b, first_term) + v;

    for (size_t m = rows.first; m < rows.end; m++) {
        uint64_t bits = *masks++;
        if (!bits) continue;
        fetch_ahead(p->next, transposed ? 1 : 2);
        vec *out = row_of(result, m) + v, sums[PANEL_VECTORS];
        UNROLLED for (int j = 0; j < vectors; j++) sums[j] = out[j];
        do {
            const size_t k = (size_t)__builtin_ctzll(bits);
            const vec factor = splat(element(a, transposed, m, first_term + k));
            UNROLLED for (int j = 0; j < vectors; j++) sums[j] += factor * b[k * stride + j];
        } while (bits &= bits - 1);
        UNROLLED for (int j = 0; j < vectors; j++) out[j] = sums[j];
    }
}

KERNEL void patch(const product *p, bool transposed, range rows, range terms) {
    uint64_t masks[PATCH_INPUTS];
    if (transposed) masks_by_input(p->a + terms.first, terms.end - terms.first, rows, masks);
    else masks_by_row(p->a + rows.first, rows.end - rows.first, terms, masks);

    /* Panels of nearly equal width, because a narrow one takes as long as a full one. */
    for (size_t v = 0, panels = groups_of(PANEL_VECTORS, p->b.vectors); panels; panels--) {
        const size_t vectors = groups_of(panels, p->b.vectors - v);
        UNROLLED for (int width = 1; width <= PANEL_VECTORS; width++)
            if (vectors == (size_t)width) panel(p, transposed, rows, terms.first, masks, v, width);
        v += vectors;
    }
}

KERNEL void sparse_product(const product *p, bool transposed) {
    const range data = transposed ? p->terms : p->rows, inputs = transposed ? p->rows : p->terms;
    for (size_t r = data.first; r < data.end; r += PATCH_ROWS)
        for (size_t i = inputs.first; i < inputs.end; i += PATCH_INPUTS) {
            const range some_data = piece_of(data, r, PATCH_ROWS), some_inputs = piece_of(inputs, i, PATCH_INPUTS);
            patch(p, transposed, transposed ? some_inputs : some_data, transposed ? some_data : some_inputs);
        }
}
