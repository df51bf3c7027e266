/* c-tuned: the network in vector C. docs/tuned.md explains the design; this file only dispatches.
 *
 * The headers hold the code, so that the compiler sees all of it at once. */
#define _DEFAULT_SOURCE /* for madvise */

#include "batch.h"
#include "online.h"

/* Multiply-adds that make a thread worth its meetings, or worth starting. */
enum { STEP_WORK_PER_THREAD = 1 << 20, CALL_WORK_PER_THREAD = 1 << 23 };

static size_t threads_for(const mlp *net, size_t rows, size_t work_per_thread) {
    return smaller((size_t)net->threads, groups_of(work_per_thread, rows * net->parameters));
}

const char *mlp_unsupported(const mlp_spec *spec) {
    (void)spec;
    return NULL;
}

mlp *mlp_create(const mlp_spec *spec) { return allocate(spec); }

void mlp_destroy(mlp *net) {
    if (net) end_team(net->team);
    free(net);
}

void mlp_train(mlp *net, const mlp_real *x, const mlp_real *y, const int *order, size_t rows,
               size_t epochs, size_t batch, double rate) {
    const job j = {net, x, y, order, NULL, rows, epochs, batch, rate};
    const size_t threads = batch == 1 ? 1 : threads_for(net, batch, STEP_WORK_PER_THREAD);
    if (threads == 1 && blocks_pay(net->layers, batch)) run_team(net->team, 1, train_in_blocks, &j);
    else run_team(net->team, threads, batch == 1 ? train_by_row : train_batches, &j);

    /* Where only the transposed weights were trained, the others catch up. */
    for (const layer *l = net->layers + 1; l < net->layers + net->depth; l++)
        if (batch == 1 || l->by_unit)
            transpose(l->weights, l->transposed, (range){0, l->outputs}, l->inputs);
}

void mlp_predict(mlp *net, const mlp_real *x, size_t rows, mlp_real *out) {
    const job j = {.net = net, .x = x, .out = out, .rows = rows};
    run_team(net->team, threads_for(net, rows, CALL_WORK_PER_THREAD), predict_share, &j);
}

/* A layer's flat parameters are rows of equal length: the weights', then the biases, then the slopes. */
static vec *flat_row(const layer *l, size_t row) {
    if (row < l->inputs) return row_of(l->weights, row);
    if (row == l->inputs && l->biased) return l->biases;
    return row == l->inputs + l->biased && l->activation == MLP_PRELU ? l->alphas : NULL;
}

void mlp_set_params(mlp *net, const mlp_real *flat) {
    for (const layer *l = net->layers; l < net->layers + net->depth; l++) {
        vec *values;
        for (size_t row = 0; (values = flat_row(l, row)); row++, flat += l->outputs)
            for (size_t v = 0; v < l->vectors; v++) values[v] = load_padded(flat, l->outputs, v);
        if (l > net->layers) transpose(l->transposed, l->weights, (range){0, l->inputs}, l->outputs);
    }
}

void mlp_get_params(const mlp *net, mlp_real *flat) {
    for (const layer *l = net->layers; l < net->layers + net->depth; l++) {
        const vec *values;
        for (size_t row = 0; (values = flat_row(l, row)); row++, flat += l->outputs)
            memcpy(flat, values, l->outputs * sizeof *flat);
    }
}
