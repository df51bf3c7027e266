/* Nothing but independent multiply-adds on the widest vectors: the speed that no kernel can exceed. */
#include "vec.h"

enum { CHAINS = 12 }; /* more than units times latency, and few enough for 16 registers */

/* Returns the number of floating-point operations done. */
double multiply_add(size_t repeats) {
    static volatile real seed = 0.5, sink;
    const vec factor = splat(seed), term = splat(seed);
    vec chains[CHAINS], total = {0};

    UNROLLED for (int c = 0; c < CHAINS; c++) chains[c] = splat(seed);
    for (size_t n = 0; n < repeats; n++)
        UNROLLED for (int c = 0; c < CHAINS; c++) chains[c] = chains[c] * factor + term;
    UNROLLED for (int c = 0; c < CHAINS; c++) total += chains[c];
    sink = lane_sum(total)[0];
    return sink > 0 ? 2.0 * LANES * CHAINS * (double)repeats : 0;
}
