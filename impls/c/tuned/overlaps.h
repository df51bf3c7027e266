/* The dot products between the rows of a block, which let online training delay its updates. They are the
 * product of the rows with their own transpose, which is made a patch at a time so that it stays in the
 * first-level cache. */
#pragma once

#include "multiply.h"
#include "net.h"

_Static_assert(ONLINE_ROWS % LANES == 0, "a block is transposed in whole squares");

/* Vector v of each row of `columns`, from the LANES rows of x. Inputs that are not `used` may be left out. */
KERNEL void transpose_rows(matrix columns, size_t v, const real *const *x, size_t inputs, uint64_t used) {
    for (size_t u = 0; u * LANES < inputs; u++) {
        if (!(used >> u * LANES & low_bits(LANES))) continue;
        vec square[LANES];
        UNROLLED for (int n = 0; n < LANES; n++) square[n] = load_padded(x[n], inputs, u);
        transpose_square(square);
        UNROLLED for (int n = 0; n < LANES; n++) row_of(columns, u * LANES + n)[v] = square[n];
    }
}

/* overlaps[t][s] = rows[t] . rows[s], for s below t. `masks` is what add_product filled, or NULL. */
APART void find_overlaps(const mlp *net, const real *const *rows, size_t count, uint64_t *masks) {
    const range all = {0, count}, inputs = {0, net->layers[0].inputs};
    fill_rows(net->overlaps, all, NULL);

    for (size_t i = 0; i < inputs.end; i += PATCH_INPUTS) {
        const range terms = {0, length_of(piece_of(inputs, i, PATCH_INPUTS))};
        const real *patch[ONLINE_ROWS];
        for (size_t r = 0; r < ONLINE_ROWS; r++) patch[r] = rows[smaller(r, count - 1)] + i;

        /* Each group of rows needs its own columns and the earlier ones. */
        for (size_t v = 0, t = 0; t < count; v++, t += LANES) {
            uint64_t *from_here = masks ? masks + mask_words(1, i) + t : NULL;
            const uint64_t used = masks ? inputs_used(from_here, count - t) : UINT64_MAX;
            transpose_rows(net->columns, v, patch + t, terms.end, used);
            const matrix earlier = columns_of(net->columns, (range){0, t + LANES});
            const product p = {net->overlaps, patch, earlier, piece_of(all, t, LANES), terms, 0};
            if (masks) row_panels(&p, from_here, false);
            else add_product(p, NULL);
        }
    }
}
