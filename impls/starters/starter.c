/* A network with one hidden layer, for mlpbench. It is right, and it is slow: make it yours.
 *
 *   mlpbench check FILE.c               is it right? (add --sanitize to find memory errors)
 *   mlpbench run --impl FILE.c          how fast is it?
 *
 * It is compiled twice, with mlp_real as float and as double. */
#include "mlp.h"

#include <stdlib.h>
#include <string.h>
#include <tgmath.h>

typedef struct {
    size_t inputs, outputs;
    size_t offset; /* in the flat parameters: weights [inputs][outputs], then biases if any */
    int activation;
    mlp_real *values, *deltas; /* [outputs], for the current row */
} layer;

struct mlp {
    const mlp_spec *spec;
    layer hidden, output;
    size_t count; /* of parameters */
    mlp_real *params, *gradient;
};

/* Say what you do not support, and you are checked and timed on the rest. */
const char *mlp_unsupported(const mlp_spec *spec) {
    if (spec->layers != 2) return "one hidden layer only";
    const int hidden = spec->activations[0], last = spec->activations[1];
    if (hidden != MLP_SIGMOID && hidden != MLP_RELU) return "the hidden layer must be sigmoid or relu";
    if (last != MLP_SIGMOID && spec->loss != MLP_CROSS_ENTROPY) return "mse needs a sigmoid output";
    return NULL;
}

mlp *mlp_create(const mlp_spec *spec) {
    const size_t inputs = spec->sizes[0], hidden = spec->sizes[1], outputs = spec->sizes[2];
    const size_t first = (inputs + spec->bias) * hidden, count = first + (hidden + spec->bias) * outputs;
    mlp *net = calloc(1, sizeof *net + 2 * (count + hidden + outputs) * sizeof(mlp_real));
    if (!net) return NULL;
    mlp_real *params = (mlp_real *)(net + 1), *h = params + 2 * count, *o = h + 2 * hidden;
    *net = (mlp){spec,
                 {inputs, hidden, 0, spec->activations[0], h, h + hidden},
                 {hidden, outputs, first, spec->activations[1], o, o + outputs},
                 count, params, params + count};
    return net;
}

void mlp_destroy(mlp *net) { free(net); }
void mlp_set_params(mlp *net, const mlp_real *flat) { memcpy(net->params, flat, net->count * sizeof *flat); }
void mlp_get_params(const mlp *net, mlp_real *flat) { memcpy(flat, net->params, net->count * sizeof *flat); }

static void forward(const mlp *net, const layer *l, const mlp_real *in) {
    const size_t n = l->outputs;
    const mlp_real *w = net->params + l->offset;
    mlp_real *a = l->values, largest = -INFINITY, total = 0;

    for (size_t j = 0; j < n; j++) a[j] = net->spec->bias ? w[l->inputs * n + j] : 0;
    for (size_t i = 0; i < l->inputs; i++)
        for (size_t j = 0; j < n; j++) a[j] += in[i] * w[i * n + j];

    if (l->activation == MLP_SOFTMAX) {
        for (size_t j = 0; j < n; j++) largest = fmax(largest, a[j]);
        for (size_t j = 0; j < n; j++) total += a[j] = exp(a[j] - largest); /* cannot overflow */
        for (size_t j = 0; j < n; j++) a[j] /= total;
    } else {
        for (size_t j = 0; j < n; j++) a[j] = l->activation == MLP_RELU ? a[j] * (a[j] > 0) : 1 / (1 + exp(-a[j]));
    }
}

/* Of the activation, from its value. */
static mlp_real derivative(const layer *l, mlp_real a) { return l->activation == MLP_RELU ? a > 0 : a * (1 - a); }

static void add_gradient(const mlp *net, const layer *l, const mlp_real *in) {
    mlp_real *g = net->gradient + l->offset;
    for (size_t i = 0; i < l->inputs + net->spec->bias; i++) {
        const mlp_real input = i < l->inputs ? in[i] : 1; /* the biases are weights on a constant 1 */
        for (size_t j = 0; j < l->outputs; j++) g[i * l->outputs + j] += input * l->deltas[j];
    }
}

static void learn_row(const mlp *net, const mlp_real *x, const mlp_real *y) {
    const layer *h = &net->hidden, *o = &net->output;
    forward(net, h, x);
    forward(net, o, h->values);
    for (size_t j = 0; j < o->outputs; j++)
        o->deltas[j] = (o->values[j] - y[j]) * (net->spec->loss == MLP_MSE ? derivative(o, o->values[j]) : 1);
    for (size_t i = 0; i < h->outputs; i++) {
        mlp_real error = 0;
        for (size_t j = 0; j < o->outputs; j++) error += net->params[o->offset + i * o->outputs + j] * o->deltas[j];
        h->deltas[i] = error * derivative(h, h->values[i]);
    }
    add_gradient(net, o, h->values);
    add_gradient(net, h, x);
}

void mlp_train(mlp *net, const mlp_real *x, const mlp_real *y, const int *order, size_t rows,
               size_t epochs, size_t batch, double rate) {
    for (size_t epoch = 0; epoch < epochs; epoch++)
        for (size_t start = 0; start < rows; start += batch) {
            const size_t length = rows - start < batch ? rows - start : batch; /* the last may be short */
            memset(net->gradient, 0, net->count * sizeof(mlp_real));
            for (size_t visit = start; visit < start + length; visit++) {
                const size_t row = order ? (size_t)order[visit] : visit;
                learn_row(net, x + row * net->hidden.inputs, y + row * net->output.outputs);
            }
            const mlp_real step = rate / length;
            for (size_t p = 0; p < net->count; p++) net->params[p] -= step * net->gradient[p];
        }
}

void mlp_predict(mlp *net, const mlp_real *x, size_t rows, mlp_real *out) {
    for (size_t row = 0; row < rows; row++) {
        forward(net, &net->hidden, x + row * net->hidden.inputs);
        forward(net, &net->output, net->hidden.values);
        memcpy(out + row * net->output.outputs, net->output.values, net->output.outputs * sizeof *out);
    }
}
