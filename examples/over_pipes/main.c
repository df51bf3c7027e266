/* The protocol of docs/protocol.md, around any implementation of mlp.h. */
#include "mlp.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { HELLO, CREATE, SET_PARAMS, SET_INPUTS, SET_TARGETS, SET_ORDER, TRAIN, GET_PARAMS, PREDICT, REQUESTS };
enum { MOST_LAYERS = 64, LARGEST_BATCH = 1024 };

static const double version = 1;
static int sizes[MOST_LAYERS + 1], activations[MOST_LAYERS];

static mlp_spec spec_of(const double *numbers) {
    const int layers = numbers[1];
    for (int n = 0; n <= layers; n++) sizes[n] = numbers[7 + n];
    for (int n = 0; n < layers; n++) activations[n] = numbers[8 + layers + n];
    return (mlp_spec){layers,        sizes,      activations, numbers[2], numbers[3],
                      LARGEST_BATCH, numbers[4], numbers[5],  numbers[6]};
}

int main(void) {
    FILE *requests = fopen(getenv("MLPBENCH_REQUESTS"), "rb"),
         *replies = fopen(getenv("MLPBENCH_REPLIES"), "wb");
    void *bodies[REQUESTS] = {0}; /* the latest of each kind */
    int64_t header[2], lengths[REQUESTS] = {0};
    mlp_spec spec = {0};
    mlp *net = NULL;
    mlp_real *outputs = NULL;

    while (fread(header, sizeof header, 1, requests)) {
        const int64_t request = header[0];
        const double *numbers = bodies[request] =
            realloc(bodies[request], (lengths[request] = header[1]) + 1);
        if (fread(bodies[request], 1, header[1], requests) != (size_t)header[1]) return 1;
        const size_t rows = net ? lengths[SET_INPUTS] / sizeof(mlp_real) / sizes[0] : 0;
        const void *reply = NULL;
        header[1] = 0;

        switch (request) {
        case HELLO:
            reply = &version;
            header[1] = sizeof(double);
            break;
        case CREATE:
            if (net) mlp_destroy(net);
            spec = spec_of(numbers);
            reply = mlp_unsupported(&spec);
            header[1] = reply ? strlen(reply) : 0;
            net = reply ? NULL : mlp_create(&spec);
            break;
        case SET_PARAMS:
            mlp_set_params(net, bodies[SET_PARAMS]);
            break;
        case TRAIN:
            if (numbers[1] > LARGEST_BATCH) {
                reply = "batches of at most 1,024 rows";
                header[1] = strlen(reply);
                break;
            }
            mlp_train(net, bodies[SET_INPUTS], bodies[SET_TARGETS], bodies[SET_ORDER], rows, numbers[0],
                      numbers[1], numbers[2]);
            break;
        case GET_PARAMS:
            mlp_get_params(net, bodies[SET_PARAMS]);
            reply = bodies[SET_PARAMS];
            header[1] = lengths[SET_PARAMS];
            break;
        case PREDICT:
            header[1] = rows * sizes[spec.layers] * sizeof *outputs;
            reply = outputs = realloc(outputs, header[1]);
            mlp_predict(net, bodies[SET_INPUTS], rows, outputs);
            break;
        }
        fwrite(header, sizeof header, 1, replies);
        if (reply) fwrite(reply, 1, header[1], replies);
        fflush(replies);
    }
    return 0;
}
