/* The network as it is usually first written in C: one neuron at a time.
 *
 * W is stored [inputs][outputs], so a neuron's weights are a column, and every inner loop here strides
 * through memory. c-O3 does the same arithmetic along the rows. To see what that costs beside -O3:
 *
 *   mlpbench run --impl examples/by_neuron.c --cflags=-O0 --cflags=-O3 --workload mnist-online */
#include "mlp.h"

#include <stdlib.h>
#include <string.h>
#include <tgmath.h>

typedef struct {
    int inputs, neurons;
    mlp_real *weights, *biases; /* biases may be NULL */
    mlp_real *outputs, *deltas;
} layer;

struct mlp {
    layer hidden, output;
    size_t count; /* of parameters, which come first in memory */
    mlp_real memory[];
};

const char *mlp_unsupported(const mlp_spec *spec) {
    if (spec->layers != 2 || spec->activations[0] != MLP_SIGMOID || spec->activations[1] != MLP_SIGMOID)
        return "two sigmoid layers only";
    if (spec->loss != MLP_MSE) return "squared error only";
    return spec->max_batch > 1 ? "one row at a time only" : NULL;
}

static void activate(layer *l, const mlp_real *in) {
    for (int neuron = 0; neuron < l->neurons; neuron++) {
        mlp_real sum = l->biases ? l->biases[neuron] : 0;
        for (int i = 0; i < l->inputs; i++) sum += in[i] * l->weights[i * l->neurons + neuron];
        l->outputs[neuron] = 1 / (1 + exp(-sum));
    }
}

static void adjust(layer *l, const mlp_real *in, mlp_real rate) {
    for (int neuron = 0; neuron < l->neurons; neuron++) {
        const mlp_real step = rate * l->deltas[neuron];
        for (int i = 0; i < l->inputs; i++) l->weights[i * l->neurons + neuron] -= step * in[i];
        if (l->biases) l->biases[neuron] -= step;
    }
}

static void learn(layer *h, layer *o, const mlp_real *x, const mlp_real *y, mlp_real rate) {
    activate(h, x);
    activate(o, h->outputs);
    for (int k = 0; k < o->neurons; k++)
        o->deltas[k] = (o->outputs[k] - y[k]) * o->outputs[k] * (1 - o->outputs[k]);
    for (int j = 0; j < h->neurons; j++) {
        mlp_real error = 0;
        for (int k = 0; k < o->neurons; k++) error += o->deltas[k] * o->weights[j * o->neurons + k];
        h->deltas[j] = error * h->outputs[j] * (1 - h->outputs[j]);
    }
    adjust(o, h->outputs, rate);
    adjust(h, x, rate);
}

void mlp_train(mlp *net, const mlp_real *x, const mlp_real *y, const int *order, size_t rows,
               size_t epochs, size_t batch, double rate) {
    (void)batch;
    for (size_t epoch = 0; epoch < epochs; epoch++)
        for (size_t visit = 0; visit < rows; visit++) {
            const size_t row = order ? (size_t)order[visit] : visit;
            learn(&net->hidden, &net->output, x + row * net->hidden.inputs,
                  y + row * net->output.neurons, rate);
        }
}

void mlp_predict(mlp *net, const mlp_real *x, size_t rows, mlp_real *out) {
    for (size_t row = 0; row < rows; row++) {
        activate(&net->hidden, x + row * net->hidden.inputs);
        activate(&net->output, net->hidden.outputs);
        memcpy(out + row * net->output.neurons, net->output.outputs, net->output.neurons * sizeof *out);
    }
}

static layer place(int inputs, int neurons, int bias, mlp_real *params, mlp_real *buffers) {
    return (layer){inputs, neurons, params, bias ? params + inputs * neurons : NULL,
                   buffers, buffers + neurons};
}

mlp *mlp_create(const mlp_spec *spec) {
    const int inputs = spec->sizes[0], hidden = spec->sizes[1], outputs = spec->sizes[2];
    const int first = (inputs + spec->bias) * hidden, count = first + (hidden + spec->bias) * outputs;
    mlp *net = malloc(sizeof *net + (count + 2 * (hidden + outputs)) * sizeof(mlp_real));
    if (!net) return NULL;
    net->count = count;
    net->hidden = place(inputs, hidden, spec->bias, net->memory, net->memory + count);
    net->output = place(hidden, outputs, spec->bias, net->memory + first, net->memory + count + 2 * hidden);
    return net;
}

void mlp_set_params(mlp *net, const mlp_real *flat) { memcpy(net->memory, flat, net->count * sizeof *flat); }
void mlp_get_params(const mlp *net, mlp_real *flat) { memcpy(flat, net->memory, net->count * sizeof *flat); }
void mlp_destroy(mlp *net) { free(net); }
