/* Training one row at a time.
 *
 * Above the first layer only the transposed weights are used: a unit's incoming weights are then one
 * row, which serves its sum, its share of the errors below and its update. */
#pragma once

#include "batch.h"
#include "overlaps.h"

/* With this many inputs or more, the first layer's updates wait for the end of a block. */
enum { DELAY_INPUTS = 32 };

/* A small network's step is one chain of dependent operations. So each vector goes from sum to value, and
 * from error to delta, in a register: a trip through memory would add to the chain. */

KERNEL vec set_sum(const layer *l, size_t row, size_t v, vec z) {
    row_of(l->sums, row)[v] = z;
    return row_of(l->values, row)[v] = activate(l, l->activation, z, v);
}

KERNEL void set_error(const layer *l, size_t row, size_t v, vec a, vec error) {
    const vec z = row_of(l->sums, row)[v];
    const vec delta = l->error_is_delta ? error : delta_of(l, l->activation, z, a, error, v);
    row_of(l->deltas, row)[v] = delta;
    if (l->biased) l->biases[v] += delta;
    if (l->activation == MLP_PRELU) l->alphas[v] += error * vec_min((vec){0}, z);
}

KERNEL vec dot(const vec *a, const vec *b, size_t vectors) {
    vec even = a[0] * b[0], odd = {0};
    size_t v = 1;
    for (; v + 1 < vectors; v += 2) {
        odd += a[v] * b[v];
        even += a[v + 1] * b[v + 1];
    }
    if (v < vectors) odd += a[v] * b[v];
    return lane_sum(even + odd);
}

/* From the first layer's values in `row` to its deltas, updating all but its weights on the way. */
KERNEL void learn_from_values(const mlp *net, size_t row, const real *target, real scale) {
    const layer *first = net->layers, *last = first + net->depth - 1;
    const bool errors_need_whole_row = last == first || last->activation == MLP_SOFTMAX;

    for (const layer *l = first + 1; l <= last; l++)
        for (size_t v = 0; v < l->vectors; v++) {
            vec z = l->biases[v];
            for (size_t unit = v * LANES; unit < smaller((v + 1) * LANES, l->outputs); unit++) {
                const vec sum = dot(row_of(l->transposed, unit), row_of(l[-1].values, row), l[-1].vectors);
                z += keep(lane_numbers() == (int)(unit % LANES), sum);
            }
            const vec a = set_sum(l, row, v, z);
            if (l == last && !errors_need_whole_row)
                set_error(l, row, v, a, scale * (a - load_padded(target, l->outputs, v)));
        }
    if (errors_need_whole_row) {
        activate_row(last, row);
        find_output_errors(last, row, target, scale);
        find_deltas(last, row);
        update_biases_and_slopes(last, (range){row, row + 1});
    }
    for (const layer *l = last; l > first; l--) {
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
            set_error(l - 1, row, v, input, error);
        }
    }
}

APART void learn_rows(const job *j) {
    const layer first = j->net->layers[0];
    const size_t outputs = j->net->layers[j->net->depth - 1].outputs;

    for (size_t visit = 0; visit < j->rows; visit++) {
        const real *x = j->x + row_number(j, visit) * first.inputs;
        for (size_t v = 0; v < first.vectors; v++) {
            vec z = first.biases[v];
            for (size_t i = 0; i < first.inputs; i++) z += x[i] * row_of(first.weights, i)[v];
            set_sum(&first, 0, v, z);
        }
        learn_from_values(j->net, 0, j->y + row_number(j, visit) * outputs, (real)-j->rate);
        for (size_t v = 0; v < first.vectors; v++)
            for (size_t i = 0; i < first.inputs; i++)
                row_of(first.weights, i)[v] += x[i] * first.deltas.start[v];
    }
}

/* Row s adds x_s' d_s to the weights, so a later row t sees x_t W plus (x_t . x_s) d_s. Adding those
 * terms by hand is the same algebra as updating after each row, but reads and writes the weights once
 * for a whole block, with the batch kernels. */
APART void learn_block(const job *j, size_t start) {
    const mlp *net = j->net;
    const layer *first = net->layers;
    const size_t outputs = first[net->depth - 1].outputs;
    const workspace *w = net->workspaces;
    const range epoch = {0, j->rows}, inputs = {0, first->inputs};
    const range all = {0, list_rows(j, piece_of(epoch, start, BLOCK_ROWS), w->rows)};
    lookahead next = look_ahead(j, w, piece_of(epoch, start + BLOCK_ROWS, BLOCK_ROWS), inputs);

    fill_rows(first->sums, all, NULL);
    add_product((product){first->sums, w->rows, first->weights, all, inputs, &next});
    find_overlaps(net, w->rows, all.end);
    for (size_t t = 0; t < all.end; t++) {
        const uint64_t earlier = (1ull << t) - 1;
        const product correction = {first->sums, net->overlap_rows, first->deltas, {t, t + 1}, {0, t}, &next};
        panels(&correction, false, &earlier);
        for (size_t v = 0; v < first->vectors; v++)
            set_sum(first, t, v, row_of(first->sums, t)[v] + first->biases[v]);
        learn_from_values(net, t, j->y + row_number(j, start + t) * outputs, (real)-j->rate);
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
            learn_rows(j);
    }
    for (const layer *l = net->layers + 1; l < net->layers + net->depth; l++)
        transpose(l->weights, l->transposed, (range){0, l->outputs}, l->inputs);
}
