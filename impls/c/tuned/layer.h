/* A layer's buffers, and its activation forward and backward. */
#pragma once

#include "exp.h"
#include "product.h"

#include <math.h>

typedef struct {
    size_t inputs, outputs, vectors; /* vectors: in a row of outputs */
    int activation;
    bool biased;
    bool error_is_delta;    /* cross-entropy's derivative cancels that of the activation */
    matrix weights;         /* [inputs][outputs] */
    matrix transposed;      /* [outputs][inputs], above the first layer */
    vec *biases;            /* zeros if there are none */
    vec *alphas;            /* each unit's slope below zero (leaky_relu, prelu) or scale (elu) */
    matrix sums, values;    /* [rows][outputs]: before and after the activation */
    matrix errors, deltas;  /* [rows][outputs]: the loss's derivative by each of those, times -rate / rows */
    const real **value_rows, **delta_rows;
} layer;

/* Vector v of a row's values. Softmax leaves its sums as they are, for finish_row. */
KERNEL vec activate(const layer *l, int activation, vec z, size_t v) {
    switch (activation) {
    case MLP_SIGMOID:    return keep(within(l->outputs, v), vec_sigmoid(z)); /* the others keep 0 at 0 */
    case MLP_TANH:       return vec_tanh(z);
    case MLP_RELU:       return vec_max((vec){0}, z);
    case MLP_LEAKY_RELU:
    case MLP_PRELU:      return choose(z >= 0, z, l->alphas[v] * z);
    case MLP_ELU:        return choose(z >= 0, z, l->alphas[v] * vec_expm1(z));
    default:             return z;
    }
}

/* Vector v of a row's deltas, from its errors e. Softmax needs their mean subtracted first. */
KERNEL vec delta_of(const layer *l, int activation, vec z, vec a, vec e, size_t v) {
    switch (activation) {
    case MLP_SIGMOID:    return e * (a - a * a);
    case MLP_TANH:       return e * (1 - a * a);
    case MLP_RELU:       return keep(z > 0, e);
    case MLP_LEAKY_RELU:
    case MLP_PRELU:      return choose(z >= 0, e, e * l->alphas[v]);
    case MLP_ELU:        return choose(z >= 0, e, e * (a + l->alphas[v]));
    case MLP_SOFTMAX:    return e * a;
    default:             return e;
    }
}

static inline void softmax(const layer *l, vec *a) {
    vec largest = splat(-INFINITY), total = {0};
    for (size_t v = 0; v < l->vectors; v++)
        largest = vec_max(largest, choose(within(l->outputs, v), a[v], largest));
    largest = lane_max(largest);
    for (size_t v = 0; v < l->vectors; v++)
        total += a[v] = keep(within(l->outputs, v), vec_exp(a[v] - largest));
    total = lane_sum(total);
    for (size_t v = 0; v < l->vectors; v++) a[v] /= total;
}

static inline void activate_row(const layer *shared, size_t row) {
    const layer l = *shared; /* a copy, which the stores below cannot alias */
    const vec *z = row_of(l.sums, row);
    vec *a = row_of(l.values, row);
    for (size_t v = 0; v < l.vectors; v++) a[v] = activate(&l, l.activation, z[v], v);
    if (l.activation == MLP_SOFTMAX) softmax(&l, a);
}

static inline void find_deltas(const layer *shared, size_t row) {
    const layer l = *shared;
    const int activation = l.error_is_delta ? MLP_IDENTITY : l.activation;
    const vec *z = row_of(l.sums, row), *a = row_of(l.values, row), *e = row_of(l.errors, row);
    vec *d = row_of(l.deltas, row), mean = {0};
    if (activation == MLP_SOFTMAX) {
        for (size_t v = 0; v < l.vectors; v++) mean += e[v] * a[v];
        mean = lane_sum(mean);
    }
    for (size_t v = 0; v < l.vectors; v++) d[v] = delta_of(&l, activation, z[v], a[v], e[v] - mean, v);
}

/* Vector v of a row of `length` values that has no padding of its own. */
KERNEL vec load_padded(const real *row, size_t length, size_t v) {
    if ((v + 1) * LANES <= length) return load_unaligned(row + v * LANES);
    vec tail = {0};
    for (size_t j = v * LANES; j < length; j++)
        tail = choose(lane_numbers() == (int)(j % LANES), splat(row[j]), tail);
    return tail;
}

static inline void find_output_errors(const layer *l, size_t row, const real *target, real scale) {
    for (size_t v = 0; v < l->vectors; v++)
        row_of(l->errors, row)[v] = scale * (row_of(l->values, row)[v] - load_padded(target, l->outputs, v));
}

static inline void update_biases_and_slopes(const layer *l, range rows) {
    if (!l->biased && l->activation != MLP_PRELU) return;
    for (size_t v = 0; v < l->vectors; v++) {
        vec bias = {0}, slope = {0};
        for (size_t r = rows.first; r < rows.end; r++) {
            bias += row_of(l->deltas, r)[v];
            if (l->activation == MLP_PRELU)
                slope += row_of(l->errors, r)[v] * vec_min((vec){0}, row_of(l->sums, r)[v]);
        }
        if (l->biased) l->biases[v] += bias;
        l->alphas[v] += slope;
    }
}

/* to[j][i] = from[i][j], for i in `rows` and j below `columns`. */
static void transpose(matrix to, matrix from, range rows, size_t columns) {
    for (size_t first = rows.first; first < rows.end; first += LINE)
        for (size_t j = 0; j < columns; j++) {
            const real *source = (const real *)row_of(from, first) + j;
            real *target = (real *)row_of(to, j);
            for (size_t i = first; i < smaller(first + LINE, rows.end); i++, source += from.stride * LANES)
                target[i] = *source;
        }
}
