/* The network's memory: one allocation, in proportion to the parameters and the batch. */
#pragma once

#include "layer.h"
#include "sparse.h"
#include "team.h"

#include <stdlib.h>
#include <sys/mman.h>

#ifdef MADV_HUGEPAGE
#define ASK_FOR_HUGE_PAGES(start, bytes) madvise(start, bytes, MADV_HUGEPAGE)
#else
#define ASK_FOR_HUGE_PAGES(start, bytes) (void)0
#endif

enum {
    ONLINE_ROWS = 32, /* that online training takes together; registry.py reads this line */
    HUGE_PAGE = 2 << 20,
};

/* What each thread has to itself. */
typedef struct {
    const real **rows;   /* of x: this step's, and then those to be fetched */
    matrix partial_sums; /* the first layer's, over this thread's share of the inputs */
    uint64_t *masks;     /* where that share is not zero, kept from the sums for the update */
} workspace;

struct mlp {
    int depth, threads;
    size_t parameters;
    layer *layers;
    workspace *workspaces;
    team *team;
    matrix overlaps; /* [ONLINE_ROWS][ONLINE_ROWS]: dot products between the rows of an online block */
    matrix columns;  /* [PATCH_INPUTS][ONLINE_ROWS]: a patch of those rows, transposed */
    const real **overlap_rows;
};

/* Hands out cache lines. With no memory yet, it only counts them. */
typedef struct {
    char *memory;
    size_t used;
} arena;

static void *take(arena *from, size_t bytes) {
    void *start = from->memory ? from->memory + from->used : NULL;
    from->used += groups_of(LINE_BYTES, bytes) * LINE_BYTES;
    return start;
}

static matrix take_matrix(arena *from, size_t rows, size_t columns) {
    /* An odd number of lines to a row spreads a column over all of the cache's sets. */
    const size_t stride = (groups_of(LINE, columns) | 1) * (LINE / LANES);
    return (matrix){take(from, rows * stride * sizeof(vec)), groups_of(LANES, columns), stride};
}

static const real **take_row_list(arena *from, matrix m, size_t rows) {
    const real **list = take(from, rows * sizeof *list);
    for (size_t r = 0; list && r < rows; r++) list[r] = (const real *)row_of(m, r);
    return list;
}

_Static_assert((int)ONLINE_ROWS <= PATCH_ROWS, "a block fits the buffers, and one row of patches");

static layer take_layer(arena *from, const mlp_spec *spec, int k, size_t rows) {
    layer l = {.inputs = (size_t)spec->sizes[k], .outputs = (size_t)spec->sizes[k + 1]};
    l.vectors = groups_of(LANES, l.outputs);
    l.activation = spec->activations[k];
    l.biased = spec->bias;
    l.error_is_delta = k == spec->layers - 1 && spec->loss == MLP_CROSS_ENTROPY;
    /* A dot product wastes no lanes on padding, but adding up its lanes costs about two more vectors. */
    l.by_unit = k && l.outputs * (groups_of(LANES, l.inputs) + 2) <= l.inputs * l.vectors;
    l.weights = take_matrix(from, l.inputs, l.outputs);
    l.transposed = take_matrix(from, k ? l.outputs : 0, l.inputs);
    l.biases = take(from, l.vectors * sizeof(vec));
    l.alphas = take(from, l.vectors * sizeof(vec));
    l.sums = take_matrix(from, rows, l.outputs);
    l.values = take_matrix(from, rows, l.outputs);
    l.errors = take_matrix(from, rows, l.outputs);
    l.deltas = take_matrix(from, rows, l.outputs);
    l.value_rows = take_row_list(from, l.values, rows);
    l.delta_rows = take_row_list(from, l.deltas, rows);
    for (size_t v = 0; l.alphas && v < l.vectors; v++)
        l.alphas[v] = splat((real)(l.activation == MLP_ELU ? spec->elu_alpha : spec->leaky_slope));
    return l;
}

static mlp *take_net(arena *from, const mlp_spec *spec) {
    mlp *placed = take(from, sizeof *placed), net = {.depth = spec->layers, .threads = spec->threads};
    if (net.threads < 1) net.threads = 1;
    const size_t blocks = PATCH_ROWS * (size_t)net.threads, batch = (size_t)spec->max_batch;
    const size_t rows = batch > blocks ? batch : blocks;

    net.layers = take(from, (size_t)net.depth * sizeof(layer));
    net.workspaces = take(from, (size_t)net.threads * sizeof(workspace));
    net.team = take(from, sizeof(team));
    helper *helpers = take(from, (size_t)(net.threads - 1) * sizeof(helper));
    if (placed) net.team->helpers = helpers;
    net.overlaps = take_matrix(from, ONLINE_ROWS, ONLINE_ROWS);
    net.columns = take_matrix(from, PATCH_INPUTS, ONLINE_ROWS);
    net.overlap_rows = take_row_list(from, net.overlaps, ONLINE_ROWS);
    for (int k = 0; k < net.depth; k++) {
        const layer l = take_layer(from, spec, k, rows);
        net.parameters += l.inputs * l.outputs;
        if (placed) net.layers[k] = l;
    }
    for (int t = 0; t < net.threads; t++) {
        workspace w;
        w.rows = take(from, (rows + PATCH_ROWS) * sizeof *w.rows);
        w.partial_sums = take_matrix(from, t ? batch : 0, (size_t)spec->sizes[1]);
        w.masks = take(from, mask_words(rows, (size_t)spec->sizes[0]) * sizeof *w.masks);
        if (placed) net.workspaces[t] = w;
    }
    if (placed) *placed = net;
    return placed;
}

static mlp *allocate(const mlp_spec *spec) {
    arena counted = {0};
    take_net(&counted, spec);
    /* Weights that outgrow the first-level TLB are read faster from huge pages. */
    const size_t alignment = counted.used > HUGE_PAGE / 8 ? HUGE_PAGE : LINE_BYTES;
    const size_t bytes = groups_of(alignment, counted.used) * alignment;
    arena memory = {aligned_alloc(alignment, bytes), 0};
    if (!memory.memory) return NULL;
    if (alignment == HUGE_PAGE) ASK_FOR_HUGE_PAGES(memory.memory, bytes);
    memset(memory.memory, 0, counted.used);
    return take_net(&memory, spec);
}
