/* The network in standard C11: the source of c-O0, c-O3 and c-asm.
 *
 * Every inner loop walks along a row of W, so memory is read in order and the compiler may vectorise. */
#include "mlp.h"

#include <stdlib.h>
#include <string.h>
#include <tgmath.h>

enum { CACHE_LINE = 64 }; /* bytes */

typedef struct {
    size_t inputs, outputs;
    int activation;
    mlp_real alpha;             /* leaky_relu's slope, or elu's scale */
    mlp_real *weights;          /* [inputs][outputs] */
    mlp_real *biases, *slopes;  /* [outputs], or NULL */
    mlp_real *sums, *values;    /* [max_batch][outputs]: before and after the activation */
    mlp_real *errors, *deltas;  /* [max_batch][outputs]: the loss's derivative by each of those */
} layer;

struct mlp {
    const mlp_spec *spec;
    size_t parameters;
    mlp_real *memory; /* the parameters in flat order, then the layers' buffers */
    layer layers[];
};

/* to += scale * from */
static void add_scaled(mlp_real *restrict to, mlp_real scale, const mlp_real *restrict from, size_t n) {
    for (size_t j = 0; j < n; j++) to[j] += scale * from[j];
}

static mlp_real dot(const mlp_real *a, const mlp_real *b, size_t n) {
    mlp_real sum = 0;
    for (size_t j = 0; j < n; j++) sum += a[j] * b[j];
    return sum;
}

static void softmax(const mlp_real *z, mlp_real *a, size_t n) {
    mlp_real largest = z[0], total = 0;
    for (size_t j = 1; j < n; j++) largest = z[j] > largest ? z[j] : largest;
    for (size_t j = 0; j < n; j++) total += a[j] = exp(z[j] - largest);
    for (size_t j = 0; j < n; j++) a[j] /= total;
}

/* exp is kept finite, so that a build with -ffast-math, which assumes so, is still right. */
static mlp_real sigmoid(mlp_real z) {
    const mlp_real lowest = sizeof z == sizeof(float) ? -87 : -708;
    return 1 / (1 + exp(z < lowest ? -lowest : -z));
}

/* Fills row `slot` of the layer's sums and values. */
static const mlp_real *forward(const layer *l, const mlp_real *in, size_t slot) {
    const size_t n = l->outputs;
    mlp_real *z = l->sums + slot * n, *a = l->values + slot * n;

    for (size_t j = 0; j < n; j++) z[j] = l->biases ? l->biases[j] : 0;
    for (size_t i = 0; i < l->inputs; i++) add_scaled(z, in[i], l->weights + i * n, n);

    switch (l->activation) {
    case MLP_IDENTITY:   for (size_t j = 0; j < n; j++) a[j] = z[j]; break;
    case MLP_SIGMOID:    for (size_t j = 0; j < n; j++) a[j] = sigmoid(z[j]); break;
    case MLP_TANH:       for (size_t j = 0; j < n; j++) a[j] = tanh(z[j]); break;
    case MLP_RELU:       for (size_t j = 0; j < n; j++) a[j] = z[j] < 0 ? 0 : z[j]; break;
    case MLP_LEAKY_RELU: for (size_t j = 0; j < n; j++) a[j] = z[j] >= 0 ? z[j] : l->alpha * z[j]; break;
    case MLP_PRELU:      for (size_t j = 0; j < n; j++) a[j] = z[j] >= 0 ? z[j] : l->slopes[j] * z[j]; break;
    case MLP_ELU:
        for (size_t j = 0; j < n; j++) a[j] = z[j] >= 0 ? z[j] : l->alpha * expm1(z[j]);
        break;
    case MLP_SOFTMAX:    softmax(z, a, n); break;
    }
    return a;
}

/* Turns row `slot` of the layer's errors into its deltas, as if it had this activation. */
static void backward(const layer *l, int activation, size_t slot) {
    const size_t n = l->outputs;
    const mlp_real *z = l->sums + slot * n, *a = l->values + slot * n, *e = l->errors + slot * n;
    const mlp_real mean_error = activation == MLP_SOFTMAX ? dot(e, a, n) : 0;
    mlp_real *d = l->deltas + slot * n;

    switch (activation) {
    case MLP_IDENTITY:   for (size_t j = 0; j < n; j++) d[j] = e[j]; break;
    case MLP_SIGMOID:    for (size_t j = 0; j < n; j++) d[j] = e[j] * a[j] * (1 - a[j]); break;
    case MLP_TANH:       for (size_t j = 0; j < n; j++) d[j] = e[j] * (1 - a[j] * a[j]); break;
    case MLP_RELU:       for (size_t j = 0; j < n; j++) d[j] = e[j] * (z[j] > 0); break;
    case MLP_LEAKY_RELU: for (size_t j = 0; j < n; j++) d[j] = e[j] * (z[j] >= 0 ? 1 : l->alpha); break;
    case MLP_PRELU:      for (size_t j = 0; j < n; j++) d[j] = e[j] * (z[j] >= 0 ? 1 : l->slopes[j]); break;
    case MLP_ELU:
        for (size_t j = 0; j < n; j++) d[j] = e[j] * (z[j] >= 0 ? 1 : a[j] + l->alpha);
        break;
    case MLP_SOFTMAX:    for (size_t j = 0; j < n; j++) d[j] = a[j] * (e[j] - mean_error); break;
    }
}

/* Adds `scale` times the gradient of row `slot`, whose inputs were `in`. */
static void update(const layer *l, const mlp_real *in, size_t slot, mlp_real scale) {
    const size_t n = l->outputs;
    const mlp_real *z = l->sums + slot * n, *e = l->errors + slot * n, *d = l->deltas + slot * n;

    for (size_t i = 0; i < l->inputs; i++) add_scaled(l->weights + i * n, scale * in[i], d, n);
    if (l->biases) add_scaled(l->biases, scale, d, n);
    if (l->slopes)
        for (size_t j = 0; j < n; j++) l->slopes[j] += z[j] < 0 ? scale * e[j] * z[j] : 0;
}

static const mlp_real *forward_all(const mlp *net, const mlp_real *in, size_t slot) {
    for (int k = 0; k < net->spec->layers; k++) in = forward(&net->layers[k], in, slot);
    return in;
}

static void find_deltas(const mlp *net, const mlp_real *x, const mlp_real *y, size_t slot) {
    const layer *l = &net->layers[net->spec->layers - 1];
    const mlp_real *out = forward_all(net, x, slot);

    for (size_t j = 0; j < l->outputs; j++) l->errors[slot * l->outputs + j] = out[j] - y[j];
    /* Cross-entropy's derivative cancels that of the sigmoid or softmax before it. */
    backward(l, net->spec->loss == MLP_CROSS_ENTROPY ? MLP_IDENTITY : l->activation, slot);
    for (; l > net->layers; l--) {
        const layer *below = l - 1;
        for (size_t i = 0; i < l->inputs; i++)
            below->errors[slot * l->inputs + i] =
                dot(l->weights + i * l->outputs, l->deltas + slot * l->outputs, l->outputs);
        backward(below, below->activation, slot);
    }
}

void mlp_train(mlp *net, const mlp_real *x, const mlp_real *y, const int *order, size_t rows,
               size_t epochs, size_t batch, double rate) {
    const int depth = net->spec->layers;
    const size_t inputs = net->layers[0].inputs, outputs = net->layers[depth - 1].outputs;

    for (size_t epoch = 0; epoch < epochs; epoch++) {
        for (size_t start = 0; start < rows; start += batch) {
            const size_t count = rows - start < batch ? rows - start : batch;
            const mlp_real scale = (mlp_real)(-rate / (double)count);

            /* All of a step's deltas are found before any parameter moves. */
            for (size_t slot = 0; slot < count; slot++) {
                const size_t row = order ? (size_t)order[start + slot] : start + slot;
                find_deltas(net, x + row * inputs, y + row * outputs, slot);
            }
            for (size_t slot = 0; slot < count; slot++) {
                const mlp_real *in = x + (order ? (size_t)order[start + slot] : start + slot) * inputs;
                for (const layer *l = net->layers; l < net->layers + depth; l++) {
                    update(l, in, slot, scale);
                    in = l->values + slot * l->outputs;
                }
            }
        }
    }
}

void mlp_predict(mlp *net, const mlp_real *x, size_t rows, mlp_real *out) {
    const size_t inputs = net->layers[0].inputs, outputs = net->layers[net->spec->layers - 1].outputs;
    for (size_t row = 0; row < rows; row++)
        memcpy(out + row * outputs, forward_all(net, x + row * inputs, 0), outputs * sizeof *out);
}

const char *mlp_unsupported(const mlp_spec *spec) {
    (void)spec;
    return NULL;
}

static mlp_real *take(mlp_real **next, size_t count) {
    *next += count;
    return *next - count;
}

mlp *mlp_create(const mlp_spec *spec) {
    size_t parameters = 0, buffers = 0;
    for (int k = 0; k < spec->layers; k++) {
        const size_t n = (size_t)spec->sizes[k + 1];
        parameters += n * ((size_t)spec->sizes[k] + !!spec->bias + (spec->activations[k] == MLP_PRELU));
        buffers += 4 * n * (size_t)spec->max_batch;
    }
    mlp *net = malloc(sizeof *net + (size_t)spec->layers * sizeof(layer));
    /* Where malloc happens to put the weights would change the speed of wide vectors by a sixth. */
    const size_t lines = (parameters + buffers) * sizeof(mlp_real) / CACHE_LINE + 1;
    mlp_real *memory = aligned_alloc(CACHE_LINE, lines * CACHE_LINE);
    if (!net || !memory) {
        free(net);
        free(memory);
        return NULL;
    }
    net->spec = spec;
    net->parameters = parameters;
    net->memory = memset(memory, 0, lines * CACHE_LINE);

    mlp_real *next_parameter = memory, *next_buffer = memory + parameters;
    for (int k = 0; k < spec->layers; k++) {
        layer *l = &net->layers[k];
        l->inputs = (size_t)spec->sizes[k];
        l->outputs = (size_t)spec->sizes[k + 1];
        l->activation = spec->activations[k];
        l->alpha = (mlp_real)(l->activation == MLP_ELU ? spec->elu_alpha : spec->leaky_slope);
        l->weights = take(&next_parameter, l->inputs * l->outputs);
        l->biases = spec->bias ? take(&next_parameter, l->outputs) : NULL;
        l->slopes = l->activation == MLP_PRELU ? take(&next_parameter, l->outputs) : NULL;

        const size_t size = l->outputs * (size_t)spec->max_batch;
        l->sums = take(&next_buffer, size);
        l->values = take(&next_buffer, size);
        l->errors = take(&next_buffer, size);
        l->deltas = take(&next_buffer, size);
    }
    return net;
}

void mlp_set_params(mlp *net, const mlp_real *flat) {
    memcpy(net->memory, flat, net->parameters * sizeof *flat);
}

void mlp_get_params(const mlp *net, mlp_real *flat) {
    memcpy(flat, net->memory, net->parameters * sizeof *flat);
}

void mlp_destroy(mlp *net) {
    if (net) free(net->memory);
    free(net);
}
