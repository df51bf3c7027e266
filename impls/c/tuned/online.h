/* Training one row at a time, or a few.
 *
 * For a single row, the layers above the first use only their transposed weights: a unit's incoming weights
 * are then one row, which serves its sum, its share of the errors below and its update. */
#pragma once

#include "batch.h"
#include "overlaps.h"

/* Vectors at a time on the way down: enough chains of multiply-adds to hide their latency. */
enum { PASS_VECTORS = 4 };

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

/* The errors of the layer below, at `vectors` vectors from v on, and the update of their weights. */
KERNEL void pass_down(const layer *l, size_t row, size_t v, int vectors) {
    const real *deltas = l->delta_rows[row];
    const size_t units = l->outputs, stride = l->transposed.stride;
    vec *w = l->transposed.start + v, inputs[PASS_VECTORS], errors[PASS_VECTORS];
    UNROLLED for (int n = 0; n < vectors; n++) {
        inputs[n] = row_of(l[-1].values, row)[v + n];
        errors[n] = splat(0);
    }
    for (size_t unit = 0; unit < units; unit++, w += stride) {
        const vec delta = splat(deltas[unit]);
        UNROLLED for (int n = 0; n < vectors; n++) {
            errors[n] += delta * w[n];
            w[n] += delta * inputs[n];
        }
    }
    UNROLLED for (int n = 0; n < vectors; n++) set_error(l - 1, row, v + n, inputs[n], errors[n]);
}

/* From the first layer's values in `row` to its deltas, updating all but its weights on the way. */
KERNEL void learn_from_values(const mlp *net, size_t row, const real *target, real scale) {
    const layer *first = net->layers, *last = first + net->depth - 1;
    const bool errors_need_whole_row = last == first || last->activation == MLP_SOFTMAX;

    for (const layer *l = first + 1; l <= last; l++)
        for (size_t v = 0; v < l->vectors; v++) {
            const vec *below = row_of(l[-1].values, row);
            const vec z = l->biases[v] + dot_products(below, &l->transposed, l->outputs, v);
            const vec a = set_sum(l, row, v, z);
            if (l == last && !errors_need_whole_row)
                set_error(l, row, v, a, scale * (a - load_padded(target, l->outputs, v)));
        }
    if (errors_need_whole_row) {
        const range one = {row, row + 1};
        if (last->activation == MLP_SOFTMAX) activate_rows(last, one);
        find_output_errors(last, row, target, scale);
        find_deltas(last, one);
        update_biases_and_slopes(last, one);
    }
    for (const layer *l = last; l > first; l--) {
        size_t v = 0;
        for (; v + PASS_VECTORS <= l[-1].vectors; v += PASS_VECTORS) pass_down(l, row, v, PASS_VECTORS);
        for (; v < l[-1].vectors; v++) pass_down(l, row, v, 1);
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

/* Row s adds x_s' d_s to the weights, so a row t of a later batch sees x_t W plus (x_t . x_s) d_s. Adding
 * those terms by hand is the same algebra as updating after each batch, but reads and writes the weights
 * once for a whole block. */
APART void learn_block(member me, const job *j, range visits) {
    const mlp *net = j->net;
    const layer *first = net->layers;
    const workspace *w = net->workspaces;
    const range all = {0, list_rows(j, visits, w->rows)}, inputs = {0, first->inputs};

    fill_rows(first->sums, all, NULL);
    fetch_targets(j, visits);
    const product forward = {first->sums, w->rows, first->weights, all, inputs, ahead_of(all)};
    uint64_t *masks = add_product(forward, w->masks) ? w->masks : NULL;
    find_overlaps(net, w->rows, all.end, masks);

    for (size_t done = 0; done < all.end; done += j->batch) {
        const range batch = piece_of(all, done, j->batch);
        for (size_t t = done; t < batch.end; t++) {
            uint64_t earlier = low_bits(done);
            const range row = {t, t + 1};
            const product correction = {first->sums, net->overlap_rows, first->deltas, row, {0, done}, 0};
            row_panels(&correction, &earlier, false);
            for (size_t v = 0; v < first->vectors; v++) row_of(first->sums, t)[v] += first->biases[v];
        }
        if (j->batch > 1) {
            learn_from_sums(me, j, visits.first, batch, batch);
        } else {
            activate_rows(first, batch);
            learn_from_values(net, done, target_of(j, visits.first + done), (real)-j->rate);
        }
    }
    add_transposed_product((product){first->weights, w->rows, first->deltas, inputs, all, 0}, masks);
}

/* Blocks save passes over the weights, and cost a product of the rows with each other. */
static bool blocks_pay(const layer *first, size_t batch) {
    if (first->inputs < ONLINE_ROWS * batch) return false;
    return batch == 1 || (batch < TILE_ROWS && first->vectors >= 2 * batch);
}

static void train_in_blocks(member me, const void *given) {
    const job *j = given;
    const size_t block = ONLINE_ROWS / j->batch * j->batch;
    for (size_t epoch = 0; epoch < j->epochs; epoch++)
        for (size_t start = 0; start < j->rows; start += block)
            learn_block(me, j, piece_of((range){0, j->rows}, start, block));
}

static void train_by_row(member me, const void *given) {
    const job *j = given;
    (void)me;
    for (size_t epoch = 0; epoch < j->epochs; epoch++) learn_rows(j);
}
