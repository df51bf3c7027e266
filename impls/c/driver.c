/* Runs one call of mlp.h as a program, for the builds that Python cannot load: those with sanitizers,
 * and those for another CPU. Each array is a block of its own, so that a sanitizer sees any overrun.
 *
 * Usage: driver REQUEST ANSWER. driver.py writes the first file and reads the second. */
#include "mlp.h"

#undef main /* the build renames any other */

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { UNSUPPORTED = 3, FAILED = 4 };

typedef struct {
    int64_t layers, loss, bias, threads, parameters, rows, epochs /* 0: predict */, batch, ordered;
    double leaky_slope, elu_alpha, rate;
} request;

static void *read_block(FILE *file, size_t count, size_t size) {
    void *block = count ? malloc(count * size) : NULL;
    if (count && (!block || fread(block, size, count, file) != count)) exit(FAILED);
    return block;
}

int main(int argc, char **argv) {
    FILE *in = argc == 3 ? fopen(argv[1], "rb") : NULL, *out = in ? fopen(argv[2], "wb") : NULL;
    request r;
    if (!out || fread(&r, sizeof r, 1, in) != 1) return FAILED;

    const size_t layers = (size_t)r.layers, rows = (size_t)r.rows, parameters = (size_t)r.parameters;
    int *sizes = read_block(in, layers + 1, sizeof(int)), *activations = read_block(in, layers, sizeof(int));
    int *order = read_block(in, r.ordered ? rows : 0, sizeof(int));
    const size_t outputs = rows * (size_t)sizes[layers];
    mlp_real *flat = read_block(in, parameters, sizeof(mlp_real));
    mlp_real *x = read_block(in, rows * (size_t)sizes[0], sizeof(mlp_real));
    mlp_real *y = read_block(in, outputs, sizeof(mlp_real)); /* the targets, or room for the outputs */

    const mlp_spec spec = {(int)layers,  sizes,          activations,   (int)r.loss, (int)r.bias,
                           (int)r.batch, (int)r.threads, r.leaky_slope, r.elu_alpha};
    const char *reason = mlp_unsupported(&spec);
    if (reason) {
        fputs(reason, out);
    } else {
        mlp *net = mlp_create(&spec);
        if (!net) return FAILED;
        mlp_set_params(net, flat);
        if (r.epochs) mlp_train(net, x, y, order, rows, (size_t)r.epochs, (size_t)r.batch, r.rate);
        else mlp_predict(net, x, rows, y);
        mlp_get_params(net, flat);
        mlp_destroy(net);
        fwrite(flat, sizeof *flat, parameters, out);
        fwrite(x, sizeof *x, rows * (size_t)sizes[0], out);
        fwrite(y, sizeof *y, outputs, out);
    }
    void *blocks[] = {sizes, activations, order, flat, x, y};
    for (size_t n = 0; n < sizeof blocks / sizeof *blocks; n++) free(blocks[n]);
    fclose(in);
    return fclose(out) ? FAILED : reason ? UNSUPPORTED : 0;
}
