/* The product when much of A is zero: a bit mask per row of the result names the terms that count. */
#pragma once

#include "masks.h"

enum {
    /* Accumulators at a time. Eight keep two multiply-add units of latency 4 busy, and more save passes.
     * With the widest vectors, the limit is that a patch of B must stay in the first-level cache. */
    PANEL_VECTORS = REGISTERS == 32 ? 12 : 14,
    PAIR_VECTORS = REGISTERS == 32 ? 8 : 6, /* for each row of a pair */
};
_Static_assert((int)PANEL_VECTORS <= WIDEST && PAIR_VECTORS <= PANEL_VECTORS, "there is a kernel for each width");
_Static_assert(PANEL_VECTORS + 2 <= REGISTERS, "the sums, a factor and a term fit the registers");
_Static_assert(2 * PAIR_VECTORS + 3 <= REGISTERS, "a pair's sums, two factors and a term fit the registers");

/* Vectors v to v + vectors of a result that has a row for each data row. masks[n] names the terms of row n.
 * With `finds_masks` they are found on the way, a row ahead of their use, while the units are busy. */
KERNEL void row_panel(const product *p, uint64_t *masks, bool finds_masks, size_t v, int vectors) {
    const size_t stride_bytes = opaque_size(p->b.stride * sizeof(vec)), out_stride = p->out.stride;
    const size_t first = p->terms.first, terms = length_of(p->terms), rows = length_of(p->rows);
    const char *b = opaque(row_of(p->b, first) + v);
    const real *const *a = opaque(p->a + p->rows.first), *const *later = opaque(a + p->ahead);
    vec *result = row_of(p->out, p->rows.first) + v;

    if (finds_masks) masks[0] = mask_of(a[0] + first, terms);
    for (size_t n = 0; n < rows; n++, result = opaque(result + out_stride)) {
        uint64_t bits = masks[n];
        if (finds_masks) {
            fetch_early(later[n], first, PATCH_INPUTS);
            /* Rows are seldom aligned, and a load that straddles two lines is slow to miss the cache. */
            if (n + 2 < rows) fetch(a[n + 2], first, PATCH_INPUTS + 1);
            if (n + 1 < rows) masks[n + 1] = mask_of(a[n + 1] + first, terms);
        }
        if (!bits) continue;
        const real *factors = opaque(a[n] + first);
        vec sums[PANEL_VECTORS];
        UNROLLED for (int j = 0; j < vectors; j++) sums[j] = result[j];
        do {
            const size_t k = (unsigned)__builtin_ctzll(bits);
            const vec *term = opaque(b + k * stride_bytes);
            UNROLLED for (int j = 0; j < vectors; j++) sums[j] += factors[k] * term[j];
        } while (bits &= bits - 1);
        UNROLLED for (int j = 0; j < vectors; j++) result[j] = sums[j];
    }
}

/* The transposed product's, with a row for each input. It takes `height` neighbours together, from each of
 * the inputs that are set in `starts`. masks[n] names the terms of input n. */
KERNEL void input_panel(const product *p, const uint64_t *masks, uint64_t starts, int height, size_t v,
                        int vectors) {
    const size_t stride_bytes = opaque_size(p->b.stride * sizeof(vec)), m = p->rows.first;
    const char *b = opaque(row_of(p->b, p->terms.first) + v);
    const real *const *a = opaque(p->a + p->terms.first);
    const matrix out = {row_of(p->out, m) + v, (size_t)vectors, p->out.stride};

    for (; starts; starts &= starts - 1) {
        const size_t n = (unsigned)__builtin_ctzll(starts);
        uint64_t bits = masks[n] | masks[n + height - 1];
        vec *results[2], sums[2][PANEL_VECTORS];
        UNROLLED for (int i = 0; i < height; i++) {
            results[i] = opaque(row_of(out, n + i));
            UNROLLED for (int j = 0; j < vectors; j++) sums[i][j] = results[i][j];
        }
        do {
            const size_t k = (unsigned)__builtin_ctzll(bits);
            const real *factors = a[k] + (m + n);
            const vec *term = opaque(b + k * stride_bytes);
            UNROLLED for (int j = 0; j < vectors; j++) {
                const vec value = height > 1 ? in_register(term[j]) : term[j];
                UNROLLED for (int i = 0; i < height; i++) sums[i][j] += factors[i] * value;
            }
        } while (bits &= bits - 1);
        UNROLLED for (int i = 0; i < height; i++)
            UNROLLED for (int j = 0; j < vectors; j++) results[i][j] = sums[i][j];
    }
}

/* The kernels, compiled for each width that they can have. */
#define DEFINE(n) \
    APART void panel_by_row_##n(const product *p, uint64_t *masks, bool finds_masks, size_t v) { \
        if (n <= PANEL_VECTORS && finds_masks) row_panel(p, masks, true, v, n); \
        else if (n <= PANEL_VECTORS) row_panel(p, masks, false, v, n); \
    } \
    APART void panel_by_input_##n(const product *p, const uint64_t *masks, uint64_t starts, size_t v) { \
        if (n <= PANEL_VECTORS) input_panel(p, masks, starts, 1, v, n); \
    } \
    APART void panel_by_pair_##n(const product *p, const uint64_t *masks, uint64_t starts, size_t v) { \
        if (n <= PAIR_VECTORS) input_panel(p, masks, starts, 2, v, n); \
    }
#define LIST(n) {panel_by_row_##n, {panel_by_input_##n, panel_by_pair_##n}},
EACH_WIDTH(DEFINE)
static const struct {
    void (*by_row)(const product *, uint64_t *, bool, size_t);
    void (*by_height[2])(const product *, const uint64_t *, uint64_t, size_t);
} panel_kernels[] = {EACH_WIDTH(LIST)};
#undef DEFINE
#undef LIST

KERNEL void row_panels(const product *p, uint64_t *masks, bool finds_masks) {
    for (size_t v = 0, width; v < p->b.vectors; v += width) {
        width = even_share(p->b.vectors - v, PANEL_VECTORS);
        panel_kernels[width - 1].by_row(p, masks, finds_masks && v == 0, v);
    }
}

KERNEL void input_panels(const product *p, const uint64_t *masks, uint64_t starts, int height) {
    for (size_t v = 0, width; starts && v < p->b.vectors; v += width) {
        width = even_share(p->b.vectors - v, height == 2 ? PAIR_VECTORS : PANEL_VECTORS);
        panel_kernels[width - 1].by_height[height - 1](p, masks, starts, v);
    }
}

#define EVEN_BITS (UINT64_MAX / 3)

/* A pair of inputs shares its loads of B, but takes a term where either input is not zero. That pays where
 * neighbours are mostly zero together, as in pictures. Every fourth row is enough to tell. */
KERNEL bool pairs_pay(const uint64_t *masks, size_t rows) {
    int both = 0, one = 0;
    for (size_t r = 0; r < rows; r += 4) {
        both += __builtin_popcountll(masks[r] & masks[r] >> 1 & EVEN_BITS);
        one += __builtin_popcountll((masks[r] ^ masks[r] >> 1) & EVEN_BITS);
    }
    return 3 * both > 2 * one;
}

static void transposed_patch(const product *p, const uint64_t *masks) {
    const size_t rows = length_of(p->terms);
    const uint64_t used = inputs_used(masks, rows);
    const uint64_t pairs = pairs_pay(masks, rows) ? used & used >> 1 & EVEN_BITS : 0;
    _Alignas(vec) uint64_t by_input[PATCH_INPUTS];
    transpose_masks(masks, rows, by_input);
    input_panels(p, by_input, pairs, 2);
    input_panels(p, by_input, used & ~(pairs | pairs << 1), 1);
}

/* `kept` has room for all the masks, or is NULL. The transposed product expects to find them there. It also
 * goes backwards, so that each product begins with the rows and the weights that were used last. */
KERNEL void sparse_product(const product *p, bool transposed, uint64_t *kept) {
    const range data = transposed ? p->terms : p->rows, inputs = transposed ? p->rows : p->terms;
    const size_t blocks = groups_of(PATCH_ROWS, length_of(data));
    const size_t patches = groups_of(PATCH_INPUTS, length_of(inputs));
    _Alignas(vec) uint64_t own[PATCH_ROWS] = {0};
    product patch = *p;

    for (size_t block = 0; block < blocks; block++)
        for (size_t n = 0; n < patches; n++) {
            const size_t r = transposed ? blocks - 1 - block : block, i = transposed ? patches - 1 - n : n;
            const range some_data = piece_of(data, data.first + r * PATCH_ROWS, PATCH_ROWS);
            const range some_inputs = piece_of(inputs, inputs.first + i * PATCH_INPUTS, PATCH_INPUTS);
            uint64_t *masks = kept ? kept + (r * patches + i) * PATCH_ROWS : own;
            patch.rows = transposed ? some_inputs : some_data;
            patch.terms = transposed ? some_data : some_inputs;
            if (transposed && !kept) find_masks(p->a, some_data, some_inputs, own);
            if (transposed) transposed_patch(&patch, masks);
            else row_panels(&patch, masks, true);
        }
}
