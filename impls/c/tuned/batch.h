/* Prediction and mini-batch training, as matrix products. */
#pragma once

#include "dots.h"
#include "multiply.h"
#include "net.h"

typedef struct {
    const mlp *net;
    const real *x, *y;
    const int *order;
    real *out;
    size_t rows, epochs, batch;
    double rate;
} job;

KERNEL size_t row_number(const job *j, size_t visit) { return j->order ? (size_t)j->order[visit] : visit; }

KERNEL const real *target_of(const job *j, size_t visit) {
    return j->y + row_number(j, visit) * j->net->layers[j->net->depth - 1].outputs;
}

/* Fetches the beginning of each target, which may straddle two cache lines. */
KERNEL void fetch_targets(const job *j, range visits) {
    for (size_t visit = visits.first; visit < visits.end; visit++) {
        const uintptr_t start = (uintptr_t)target_of(j, visit);
        __builtin_prefetch((void *)start, 0, 2);
        __builtin_prefetch((void *)(start + LINE_BYTES - 1), 0, 2);
    }
}

/* How long before its turn a row of x is fetched, when these rows are taken together. */
KERNEL size_t ahead_of(range rows) { return smaller(length_of(rows), PATCH_ROWS); }

/* Points list[0], list[1] and so on at the rows of x for these visits, and then at those to be fetched. */
static size_t list_rows(const job *j, range visits, const real **list) {
    for (size_t visit = visits.first; visit < visits.end + ahead_of(visits); visit++)
        *list++ = j->x + row_number(j, smaller(visit, j->rows - 1)) * j->net->layers[0].inputs;
    return length_of(visits);
}

/* From the first layer's sums to the last layer's values. */
static void finish_forward(const mlp *net, range rows) {
    for (const layer *l = net->layers; l < net->layers + net->depth; l++) {
        if (l->by_unit) {
            for (size_t r = rows.first; r < rows.end; r++)
                for (size_t v = 0; v < l->vectors; v++)
                    row_of(l->sums, r)[v] =
                        l->biases[v] + dot_products(row_of(l[-1].values, r), &l->transposed, l->outputs, v);
        } else if (l > net->layers) {
            fill_rows(l->sums, rows, l->biases);
            add_product((product){l->sums, l[-1].value_rows, l->weights, rows, {0, l->inputs}, 0}, NULL);
        }
        activate_rows(l, rows);
    }
}

/* From the last layer's errors to every layer's deltas. */
static void backward(const mlp *net, range rows) {
    for (const layer *l = net->layers + net->depth - 1;; l--) {
        find_deltas(l, rows);
        if (l == net->layers) return;
        fill_rows(l[-1].errors, rows, NULL);
        add_product((product){l[-1].errors, l->delta_rows, l->transposed, rows, {0, l->outputs}, 0}, NULL);
    }
}

/* The weights of a layer above the first, for this member's share of its inputs. */
static void update_upper(member me, const layer *l, range rows) {
    const range inputs = share_of(me, l->inputs, LINE);
    if (l->by_unit) {
        const matrix weights = columns_of(l->transposed, inputs), values = columns_of(l[-1].values, inputs);
        add_transposed_product((product){weights, l->delta_rows, values, {0, l->outputs}, rows, 0}, NULL);
    } else {
        add_transposed_product((product){l->weights, l[-1].value_rows, l->deltas, inputs, rows, 0}, NULL);
        transpose(l->transposed, l->weights, inputs, l->outputs);
    }
}

/* From the first layer's sums to its deltas, updating all but its weights. Row r is visit `start` + r. */
static void learn_from_sums(member me, const job *j, size_t start, range batch, range mine) {
    const layer *first = j->net->layers, *last = first + j->net->depth - 1;
    const real scale = (real)(-j->rate / (double)length_of(batch));
    finish_forward(j->net, mine);
    for (size_t r = mine.first; r < mine.end; r++)
        find_output_errors(last, r, target_of(j, start + r), scale);
    backward(j->net, mine);
    meet(me);

    for (const layer *l = first; l <= last && me.number == 0; l++) update_biases_and_slopes(l, batch);
    for (const layer *l = last; l > first; l--) update_upper(me, l, batch);
}

static void predict_share(member me, const void *given) {
    const job *j = given;
    const layer *first = j->net->layers, *last = first + j->net->depth - 1;
    const workspace *w = &j->net->workspaces[me.number];
    const range mine = share_of(me, j->rows, PATCH_ROWS), inputs = {0, first->inputs};
    const size_t outputs = last->outputs;
    const size_t slot = me.number * PATCH_ROWS; /* the layers' buffers hold a block for each thread */

    for (size_t start = mine.first; start < mine.end; start += PATCH_ROWS) {
        const range rows = {slot, slot + list_rows(j, piece_of(mine, start, PATCH_ROWS), w->rows + slot)};
        fill_rows(first->sums, rows, first->biases);
        add_product((product){first->sums, w->rows, first->weights, rows, inputs, ahead_of(rows)}, NULL);
        finish_forward(j->net, rows);
        for (size_t r = rows.first; r < rows.end; r++)
            memcpy(j->out + (start + r - slot) * outputs, last->value_rows[r], outputs * sizeof(real));
    }
}

/* The first layer is shared out by inputs, so a thread reads only its own columns of x and keeps its own
 * rows of the weights in its own cache. What lies between its two products is shared out by rows. */
static void step(member me, const job *j, size_t start) {
    const mlp *net = j->net;
    const layer *first = net->layers;
    const workspace *w = &net->workspaces[me.number];
    const range epoch = {0, j->rows}, inputs = share_of(me, first->inputs, LINE);
    const range all = {0, list_rows(j, piece_of(epoch, start, j->batch), w->rows)};
    const range mine = share_of(me, all.end, 1);

    const matrix sums = me.number ? w->partial_sums : first->sums;
    fill_rows(sums, all, me.number ? NULL : first->biases);
    fetch_targets(j, (range){start + mine.first, start + mine.end});
    const product forward = {sums, w->rows, first->weights, all, inputs, ahead_of(all)};
    const bool sparse = add_product(forward, w->masks);
    meet(me);

    for (size_t other = 1; other < me.size; other++)
        for (size_t r = mine.first; r < mine.end; r++)
            for (size_t v = 0; v < first->vectors; v++)
                row_of(first->sums, r)[v] += row_of(net->workspaces[other].partial_sums, r)[v];
    learn_from_sums(me, j, start, all, mine);
    const product update = {first->weights, w->rows, first->deltas, inputs, all, 0};
    add_transposed_product(update, sparse ? w->masks : NULL);
}

static void train_batches(member me, const void *given) {
    const job *j = given;
    for (size_t epoch = 0; epoch < j->epochs; epoch++)
        for (size_t start = 0; start < j->rows; start += j->batch) step(me, j, start);
}
