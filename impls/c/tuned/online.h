/* Training one row at a time.
 *
 * Above the first layer only the transposed weights are used: a unit's incoming weights are then one
 * row, which serves its sum, its share of the errors below and its update. */
#pragma once

#include "batch.h"

/* With this many inputs or more, the first layer's updates wait for the end of a block. */
enum { DELAY_INPUTS = 32 };

KERNEL vec dot(const vec *a, const vec *b, size_t vectors) {
    vec sums[4] = {{0}};
    size_t v = 0;
    for (; v + 4 <= vectors; v += 4)
        UNROLLED for (int n = 0; n < 4; n++) sums[n] += a[v + n] * b[v + n];
    vec sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    for (; v < vectors; v++) sum += a[v] * b[v];
    return lane_sum(sum);
}

/* From the first layer's sums in `row` to its deltas, updating all but its weights on the way. */
static void learn_from_sums(const mlp *net, size_t row, const real *target, real scale) {
    const layer *first = net->layers, *last = first + net->depth - 1;

    activate_row(first, row);
    for (const layer *l = first + 1; l <= last; l++) {
        for (size_t v = 0; v < l->vectors; v++) {
            vec z = l->biases[v];
            for (size_t unit = v * LANES; unit < smaller((v + 1) * LANES, l->outputs); unit++) {
                const vec sum = dot(row_of(l->transposed, unit), row_of(l[-1].values, row), l[-1].vectors);
                z += keep(lane_numbers() == (int)(unit % LANES), sum);
            }
            row_of(l->sums, row)[v] = z;
        }
        activate_row(l, row);
    }
    find_output_errors(last, row, target, scale);
    for (const layer *l = last;; l--) {
        find_deltas(l, row);
        update_biases_and_slopes(l, (range){row, row + 1});
        if (l == first) return;
        const real *deltas = l->delta_rows[row];
        const matrix weights = l->transposed;
        const size_t units = l->outputs;
        for (size_t v = 0; v < weights.vectors; v++) {
            const vec input = row_of(l[-1].values, row)[v];
            vec error = {0};
            for (size_t unit = 0; unit < units; unit++) {
                vec *w = row_of(weights, unit) + v;
                error += deltas[unit] * *w;
                *w += deltas[unit] * input;
            }
            row_of(l[-1].errors, row)[v] = error;
        }
    }
}

static void learn_row(const job *j, size_t number) {
    const layer *first = j->net->layers;
    const real *x = j->x + number * first->inputs;

    for (size_t v = 0; v < first->vectors; v++) {
        vec z = first->biases[v];
        for (size_t i = 0; i < first->inputs; i++) z += x[i] * row_of(first->weights, i)[v];
        first->sums.start[v] = z;
    }
    learn_from_sums(j->net, 0, j->y + number * first[j->net->depth - 1].outputs, (real)-j->rate);
    for (size_t i = 0; i < first->inputs; i++)
        for (size_t v = 0; v < first->vectors; v++) row_of(first->weights, i)[v] += x[i] * first->deltas.start[v];
}

/* overlaps[t][s] = rows[t] . rows[s], for s below t. */
static void find_overlaps(matrix overlaps, const real *const *rows, size_t count, size_t inputs) {
    enum { LATER = 4, EARLIER = 2 }; /* rows on each side of a tile: 8 sums and 6 operands in registers */
    for (size_t t = 0; t < count; t += LATER)
        for (size_t s = 0; s < smaller(t + LATER, count) - 1; s += EARLIER) {
            const real *a[LATER], *b[EARLIER];
            vec sums[LATER][EARLIER] = {{{0}}};
            UNROLLED for (int m = 0; m < LATER; m++) a[m] = rows[smaller(t + m, count - 1)];
            UNROLLED for (int n = 0; n < EARLIER; n++) b[n] = rows[s + n];
            size_t i = 0;
            for (; i + LANES <= inputs; i += LANES)
                UNROLLED for (int m = 0; m < LATER; m++)
                    UNROLLED for (int n = 0; n < EARLIER; n++)
                        sums[m][n] += load_unaligned(a[m] + i) * load_unaligned(b[n] + i);
            UNROLLED for (int m = 0; m < LATER; m++)
                UNROLLED for (int n = 0; n < EARLIER; n++) {
                    real sum = lane_sum(sums[m][n])[0];
                    for (size_t rest = i; rest < inputs; rest++) sum += a[m][rest] * b[n][rest];
                    ((real *)row_of(overlaps, t + m))[s + n] = sum;
                }
        }
}

/* Row s adds x_s' d_s to the weights, so a later row t sees x_t W plus (x_t . x_s) d_s. Adding those
 * terms by hand is the same algebra as updating after each row, but reads and writes the weights once
 * for a whole block, with the batch kernels. */
static void learn_block(const job *j, size_t start) {
    const mlp *net = j->net;
    const layer *first = net->layers;
    const workspace *w = net->workspaces;
    const range epoch = {0, j->rows}, inputs = {0, first->inputs};
    const range all = {0, list_rows(j, piece_of(epoch, start, BLOCK_ROWS), w->rows)};
    lookahead next = look_ahead(j, w, piece_of(epoch, start + BLOCK_ROWS, BLOCK_ROWS), inputs);

    fill_rows(first->sums, all, NULL);
    add_product((product){first->sums, w->rows, first->weights, all, inputs, &next});
    find_overlaps(net->overlaps, w->rows, all.end, first->inputs);
    for (size_t t = 0; t < all.end; t++) {
        const real *overlaps = (const real *)row_of(net->overlaps, t);
        for (size_t v = 0; v < first->vectors; v++) {
            vec z = row_of(first->sums, t)[v] + first->biases[v];
            for (size_t s = 0; s < t; s++) z += overlaps[s] * row_of(first->deltas, s)[v];
            row_of(first->sums, t)[v] = z;
        }
        learn_from_sums(net, t, j->y + row_number(j, start + t) * first[net->depth - 1].outputs, (real)-j->rate);
    }
    add_transposed_product((product){first->weights, w->rows, first->deltas, inputs, all, &next});
}

static void train_online(member me, const void *given) {
    const job *j = given;
    const mlp *net = j->net;
    (void)me;
    for (size_t epoch = 0; epoch < j->epochs; epoch++) {
        if (net->layers[0].inputs >= DELAY_INPUTS)
            for (size_t start = 0; start < j->rows; start += BLOCK_ROWS) learn_block(j, start);
        else
            for (size_t visit = 0; visit < j->rows; visit++) learn_row(j, row_number(j, visit));
    }
    for (const layer *l = net->layers + 1; l < net->layers + net->depth; l++)
        transpose(l->weights, l->transposed, (range){0, l->outputs}, l->inputs);
}
