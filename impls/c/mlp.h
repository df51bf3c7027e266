/* The interface of a C implementation. docs/network.md gives the arithmetic.
 *
 * The build defines MLP_REAL as float or double. Arguments are checked before they get here. */
#ifndef MLP_H
#define MLP_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef MLP_REAL mlp_real;

enum { MLP_IDENTITY, MLP_SIGMOID, MLP_TANH, MLP_RELU, MLP_LEAKY_RELU, MLP_PRELU, MLP_ELU, MLP_SOFTMAX };
enum { MLP_MSE, MLP_CROSS_ENTROPY };

typedef struct {
    int layers;             /* weight layers */
    const int *sizes;       /* layers + 1: the inputs, then each layer's outputs */
    const int *activations; /* layers */
    int loss, bias, max_batch, threads;
    double leaky_slope, elu_alpha;
} mlp_spec;

typedef struct mlp mlp;

/* NULL if this network can be run, or else the reason. */
const char *mlp_unsupported(const mlp_spec *spec);

/* NULL when out of memory. spec outlives the result. */
mlp *mlp_create(const mlp_spec *spec);

/* Flat order, layer by layer: weights [inputs][outputs], then biases if any, then PReLU slopes if any. */
void mlp_set_params(mlp *net, const mlp_real *flat);
void mlp_get_params(const mlp *net, mlp_real *flat);

/* Plain SGD. Each epoch visits rows order[0] to order[rows - 1] of x and y, or rows 0 to rows - 1 when
 * order is NULL, batch rows to a step. batch is at most max_batch; the last step may be shorter. */
void mlp_train(mlp *net, const mlp_real *x, const mlp_real *y, const int *order, size_t rows,
               size_t epochs, size_t batch, double rate);

/* Writes a row of outputs for each row of x. rows may exceed max_batch. */
void mlp_predict(mlp *net, const mlp_real *x, size_t rows, mlp_real *out);

void mlp_destroy(mlp *net);

#ifdef __cplusplus
}
#endif

#endif
