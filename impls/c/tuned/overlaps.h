/* The dot products between the rows of a block, which let online training delay its updates. */
#pragma once

#include "net.h"

/* overlaps[t][s] = rows[t] . rows[s], for s below t. */
APART void find_overlaps(const mlp *net, const real *const *rows, size_t count) {
    enum { LATER = 4, EARLIER = 3 }; /* rows on each side of a tile: 12 sums and 4 operands in registers */
    const size_t inputs = net->layers[0].inputs, whole = inputs / LANES * LANES;
    size_t *const places = net->nonzero_places;

    for (size_t t = 0; t < count; t += LATER) {
        const real *a[LATER], *b[EARLIER];
        UNROLLED for (int m = 0; m < LATER; m++) a[m] = rows[smaller(t + m, count - 1)];
        size_t used = 0; /* places where one of the later rows is not zero */
        for (size_t i = 0; i < whole; i += LANES) {
            mask any = {0};
            UNROLLED for (int m = 0; m < LATER; m++) any |= (mask)load_unaligned(a[m] + i);
            places[used] = i;
            used += nonzero_bits((vec)any) != 0;
        }
        for (size_t s = 0; s + 1 < smaller(t + LATER, count); s += EARLIER) {
            vec sums[LATER][EARLIER] = {{{0}}};
            UNROLLED for (int n = 0; n < EARLIER; n++) b[n] = rows[smaller(s + n, count - 1)];
            for (const size_t *i = places; i < places + used; i++)
                UNROLLED for (int m = 0; m < LATER; m++)
                    UNROLLED for (int n = 0; n < EARLIER; n++)
                        sums[m][n] += load_unaligned(a[m] + *i) * load_unaligned(b[n] + *i);
            UNROLLED for (int m = 0; m < LATER; m++)
                UNROLLED for (int n = 0; n < EARLIER; n++) {
                    real sum = lane_sum(sums[m][n])[0];
                    for (size_t i = whole; i < inputs; i++) sum += a[m][i] * b[n][i];
                    ((real *)row_of(net->overlaps, t + m))[s + n] = sum;
                }
        }
    }
}
