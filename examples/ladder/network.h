/* All that the rungs share: the network of mnist-batch, around two matrix products that each rung writes.
 * Every width is padded to a multiple of 16, so no product has a tail. docs/tuning.md walks up the ladder. */
#include "mlp.h"

#include <stdlib.h>
#include <string.h>
#include <tgmath.h>

enum { PAD = 16, PREDICT_ROWS = 32, MOST_TERMS = 1024 };
typedef mlp_real real;

/* For the later rungs: the compiler's own vector type, and how many of them to keep in registers. It must
 * be no wider than the processor's, or the compiler keeps it in memory. */
#if defined(__AVX512F__)
enum { VECTOR_BYTES = 64 };
#elif defined(__AVX__)
enum { VECTOR_BYTES = 32 };
#else
enum { VECTOR_BYTES = 16 };
#endif
typedef real vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(real)), may_alias));
enum { LANES = VECTOR_BYTES / sizeof(real), TILE = 8 };

/* out[rows][width] += in[rows][inputs] times weights[inputs][width] */
static void multiply(int rows, int inputs, int width, const real *in, const real *weights, real *out);
/* weights[inputs][width] += the transpose of in[rows][inputs], times steps[rows][width] */
static void update(int rows, int inputs, int width, const real *in, const real *steps, real *weights);

typedef struct {
    int inputs, outputs, width; /* the weights have `inputs` real rows, and `stride` in all */
    int stride;
    real *weights, *biases, *values, *steps;
} layer;

struct mlp {
    layer hidden, output;
    real *batch, *transposed;
};

const char *mlp_unsupported(const mlp_spec *spec) {
    if (spec->layers != 2 || spec->activations[0] != MLP_RELU || spec->activations[1] != MLP_SOFTMAX ||
        spec->loss != MLP_CROSS_ENTROPY || !spec->bias)
        return "it takes only relu, then softmax with cross-entropy, with biases";
    const int *sizes = spec->sizes;
    const int fits = sizes[0] <= MOST_TERMS && sizes[1] <= MOST_TERMS && sizes[2] <= MOST_TERMS;
    return fits && spec->max_batch <= MOST_TERMS ? NULL : "at most 1,024 units or rows";
}

static real *zeros(int count) {
    const size_t bytes = (count * sizeof(real) / 64 + 1) * 64;
    return memset(aligned_alloc(64, bytes), 0, bytes);
}

static layer new_layer(int inputs, int stride, int outputs, int rows) {
    const int width = (outputs + PAD - 1) / PAD * PAD;
    return (layer){inputs,
                   outputs,
                   width,
                   stride,
                   zeros(stride * width),
                   zeros(width),
                   zeros(rows * width),
                   zeros(rows * width)};
}

mlp *mlp_create(const mlp_spec *spec) {
    const int *sizes = spec->sizes, rows = spec->max_batch + PREDICT_ROWS;
    mlp *net = malloc(sizeof *net);
    net->hidden = new_layer(sizes[0], sizes[0], sizes[1], rows);
    net->output = new_layer(sizes[1], net->hidden.width, sizes[2], rows);
    net->batch = zeros(rows * sizes[0]);
    net->transposed = zeros(net->output.width * net->hidden.width);
    return net;
}

void mlp_destroy(mlp *net) {
    const layer *h = &net->hidden, *o = &net->output;
    void *blocks[] = {h->weights, h->biases, h->values,  h->steps,        o->weights, o->biases,
                      o->values,  o->steps,  net->batch, net->transposed, net};
    for (size_t n = 0; n < sizeof blocks / sizeof *blocks; n++) free(blocks[n]);
}

/* In flat order, the biases are one more row after the weights. */
static real *flat_row(const layer *l, int i) { return i < l->inputs ? l->weights + i * l->width : l->biases; }

void mlp_set_params(mlp *net, const real *flat) {
    const layer *layers[] = {&net->hidden, &net->output};
    for (int n = 0; n < 2; n++)
        for (int i = 0; i <= layers[n]->inputs; i++, flat += layers[n]->outputs)
            memcpy(flat_row(layers[n], i), flat, layers[n]->outputs * sizeof *flat);
}

void mlp_get_params(const mlp *net, real *flat) {
    const layer *layers[] = {&net->hidden, &net->output};
    for (int n = 0; n < 2; n++)
        for (int i = 0; i <= layers[n]->inputs; i++, flat += layers[n]->outputs)
            memcpy(flat, flat_row(layers[n], i), layers[n]->outputs * sizeof *flat);
}

static void sum_up(const layer *l, int rows, const real *in) {
    for (int r = 0; r < rows; r++) memcpy(l->values + r * l->width, l->biases, l->width * sizeof(real));
    multiply(rows, l->stride, l->width, in, l->weights, l->values);
}

static void forward(const mlp *net, int rows, const real *x) {
    const layer *h = &net->hidden, *o = &net->output;
    sum_up(h, rows, x);
    for (int n = 0; n < rows * h->width; n++) h->values[n] = h->values[n] > 0 ? h->values[n] : 0;
    sum_up(o, rows, h->values);
    for (real *a = o->values; a < o->values + rows * o->width; a += o->width) {
        real largest = a[0], total = 0;
        for (int j = 0; j < o->outputs; j++) largest = a[j] > largest ? a[j] : largest;
        for (int j = 0; j < o->outputs; j++) total += a[j] = exp(a[j] - largest);
        for (int j = 0; j < o->outputs; j++) a[j] /= total;
    }
}

static void descend(const layer *l, int rows, const real *in) {
    update(rows, l->stride, l->width, in, l->steps, l->weights);
    for (int r = 0; r < rows; r++)
        for (int j = 0; j < l->width; j++) l->biases[j] += l->steps[r * l->width + j];
}

/* A step is a delta, times minus the rate over the rows. */
static void learn(const mlp *net, int rows) {
    const layer *h = &net->hidden, *o = &net->output;
    for (int i = 0; i < h->width; i++)
        for (int j = 0; j < o->outputs; j++) net->transposed[j * h->width + i] = o->weights[i * o->width + j];
    memset(h->steps, 0, rows * h->width * sizeof(real));
    multiply(rows, o->width, h->width, o->steps, net->transposed, h->steps);
    for (int n = 0; n < rows * h->width; n++) h->steps[n] *= (real)(h->values[n] > 0);
    descend(o, rows, h->values);
    descend(h, rows, net->batch);
}

void mlp_train(mlp *net, const real *x, const real *y, const int *order, size_t rows, size_t epochs,
               size_t batch, double rate) {
    const layer *h = &net->hidden, *o = &net->output;
    for (size_t epoch = 0; epoch < epochs; epoch++)
        for (size_t start = 0; start < rows; start += batch) {
            const int length = rows - start < batch ? rows - start : batch;
            const real scale = -rate / length;
            size_t visited[MOST_TERMS];
            for (int r = 0; r < length; r++) {
                visited[r] = order ? (size_t)order[start + r] : start + r;
                memcpy(net->batch + r * h->inputs, x + visited[r] * h->inputs, h->inputs * sizeof *x);
            }
            forward(net, length, net->batch);
            for (int r = 0; r < length; r++)
                for (int j = 0, n = r * o->width; j < o->outputs; j++, n++)
                    o->steps[n] = scale * (o->values[n] - y[visited[r] * o->outputs + j]);
            learn(net, length);
        }
}

void mlp_predict(mlp *net, const real *x, size_t rows, real *out) {
    const layer *o = &net->output;
    for (size_t start = 0; start < rows; start += PREDICT_ROWS) {
        const int length = rows - start < PREDICT_ROWS ? rows - start : PREDICT_ROWS;
        forward(net, length, x + start * net->hidden.inputs);
        for (int r = 0; r < length; r++)
            memcpy(out + (start + r) * o->outputs, o->values + r * o->width, o->outputs * sizeof *out);
    }
}
