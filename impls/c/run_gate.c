/* Trains a logic gate and prints its truth table. The build defines GATE as one of the three below.
 * The exit status is 0 if the network has learned it. */
#include "mlp.h"

#include <stdio.h>
#include <stdlib.h>

enum { INPUTS = 2, HIDDEN = 12, ROWS = 4, PARAMETERS = INPUTS * HIDDEN + HIDDEN };

const struct gate {
    const char *name;
    mlp_real targets[ROWS];
    size_t epochs;
} xor_gate = {"XOR", {0, 1, 1, 0}, 200000}, or_gate = {"OR", {0, 1, 1, 1}, 200000},
  and_gate = {"AND", {0, 0, 0, 1}, 100000};

int main(void) {
    static const int sizes[] = {INPUTS, HIDDEN, 1}, activations[] = {MLP_SIGMOID, MLP_SIGMOID};
    static const mlp_real x[ROWS * INPUTS] = {0, 0, 0, 1, 1, 0, 1, 1};
    const mlp_spec spec = {.layers = 2, .sizes = sizes, .activations = activations, .loss = MLP_MSE,
                           .max_batch = 1, .threads = 1};
    mlp_real start[PARAMETERS], out[ROWS];
    mlp *net = mlp_create(&spec);
    if (!net) return EXIT_FAILURE;

    srand(1); /* under glibc, this is the start of the workload of the same name */
    for (int p = 0; p < PARAMETERS; p++) start[p] = (mlp_real)((double)rand() / RAND_MAX * 0.2 - 0.1);
    mlp_set_params(net, start);
    mlp_train(net, x, GATE.targets, NULL, ROWS, GATE.epochs, 1, 0.05);
    mlp_predict(net, x, ROWS, out);
    mlp_destroy(net);

    int wrong = 0;
    for (int row = 0; row < ROWS; row++) {
        printf("%g %s %g = %f\n", x[INPUTS * row], GATE.name, x[INPUTS * row + 1], out[row]);
        wrong += !(GATE.targets[row] > 0 ? out[row] > 0.5 : out[row] < 0.5);
    }
    return wrong ? EXIT_FAILURE : EXIT_SUCCESS;
}
