/* Bit masks that say where A is not zero. A is cut into patches, and a patch has a word per data row. */
#pragma once

#include "product.h"

enum {
    /* A patch has this many data rows and this many inputs. The part of B that it needs then stays in the
     * first-level cache. */
    PATCH_ROWS = 32,
    PATCH_INPUTS = 64,
};
_Static_assert(PATCH_INPUTS == 8 * sizeof(uint64_t), "a data row's mask fills a word");
_Static_assert(PATCH_INPUTS == 2 * PATCH_ROWS, "transpose_masks takes a patch as two squares");
_Static_assert(PATCH_INPUTS % LANES == 0, "a patch begins at a whole vector");

/* How many words hold the masks of so many data rows. They lie patch after patch. */
KERNEL size_t mask_words(size_t rows, size_t inputs) {
    return groups_of(PATCH_ROWS, rows) * groups_of(PATCH_INPUTS, inputs) * PATCH_ROWS;
}

/* Bit i is set where x[i] is not zero. */
KERNEL uint64_t mask_of(const real *x, size_t length) {
    uint64_t bits = 0;
    if (length == PATCH_INPUTS) {
        UNROLLED for (int i = 0; i < PATCH_INPUTS; i += LANES)
            bits |= nonzero_bits(load_unaligned(x + i)) << i;
    } else {
        for (size_t v = 0; v * LANES < length; v++)
            bits |= nonzero_bits(load_padded(x, length, v)) << v * LANES;
    }
    return bits;
}

KERNEL void find_masks(const real *const *a, range data, range inputs, uint64_t *masks) {
    for (size_t r = data.first; r < data.end; r++) *masks++ = mask_of(a[r] + inputs.first, length_of(inputs));
}

/* The inputs that are not zero in at least one of the rows. */
KERNEL uint64_t inputs_used(const uint64_t *masks, size_t rows) {
    uint64_t used = 0;
    for (size_t r = 0; r < rows; r++) used |= masks[r];
    return used;
}

/* From a patch's mask per data row to its mask per input. The low and the high halves of the words are two
 * squares of bits. A square is transposed by swapping the off-diagonal quarters of each of its blocks of
 * two by two, then of four by four, and so on. */
APART void transpose_masks(const uint64_t *by_row, size_t rows, uint64_t *by_input) {
    typedef uint64_t words __attribute__((vector_size(VECTOR_BYTES), may_alias));
    enum { WORDS = VECTOR_BYTES / sizeof(uint64_t), VECTORS = PATCH_ROWS / WORDS };
    words w[VECTORS], numbers[VECTORS];
    UNROLLED for (int r = 0; r < PATCH_ROWS; r++) numbers[r / WORDS][r % WORDS] = (uint64_t)r;
    UNROLLED for (int v = 0; v < VECTORS; v++) w[v] = ((const words *)by_row)[v];

    UNROLLED for (int step = 0; step < __builtin_ctz(PATCH_ROWS); step++) {
        const int distance = 1 << step;
        const uint64_t left = UINT64_MAX / ((1ull << distance) + 1); /* ...0101, then ...0011, and so on */
        words partners[VECTORS];
        UNROLLED for (int v = 0; v < VECTORS; v++)
            partners[v] = (words)exchange((vec)w[v ^ distance / WORDS], distance % WORDS * (LANES / WORDS));
        UNROLLED for (int v = 0; v < VECTORS; v++) {
            const words lower = -(numbers[v] >> step & 1), stays = lower ^ left;
            const words moved = (lower & partners[v] >> distance) | (~lower & partners[v] << distance);
            w[v] = (stays & w[v]) | (~stays & moved);
        }
    }
    UNROLLED for (int v = 0; v < VECTORS; v++) { /* the words past `rows` held whatever was there before */
        ((words *)by_input)[v] = w[v] & low_bits(rows);
        ((words *)by_input)[VECTORS + v] = w[v] >> (int)PATCH_ROWS & low_bits(rows);
    }
}
