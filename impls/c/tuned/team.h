/* Runs one function on several threads. Each owns a fixed share of the work, so nothing races, and the
 * same number of threads always gives the same bits. */
#pragma once

#include "product.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

enum {
    MAX_THREADS = 256,
    SPINS_BEFORE_YIELD = 1 << 12, /* a few microseconds: usually the others are about to arrive */
};

typedef struct team team;

typedef struct {
    team *team;
    size_t number;
} member;

struct team {
    void (*work)(member, const void *);
    const void *job;
    atomic_size_t size; /* 0 until every thread has started */
    _Alignas(LINE_BYTES) atomic_size_t arrived;
    _Alignas(LINE_BYTES) atomic_size_t meetings;
};

static void wait_until_changed(atomic_size_t *value, size_t old) {
    for (size_t spins = 0; *value == old; spins++)
        if (spins > SPINS_BEFORE_YIELD) sched_yield();
}

/* Returns once every member has called it. */
static void meet(member me) {
    team *t = me.team;
    if (t->size == 1) return;
    const size_t meeting = t->meetings;
    if (++t->arrived < t->size) {
        wait_until_changed(&t->meetings, meeting);
    } else {
        t->arrived = 0;
        t->meetings++;
    }
}

/* This member's part of `count` things, cut at multiples of `unit`. */
static range share_of(member me, size_t count, size_t unit) {
    const size_t units = groups_of(unit, count), size = me.team->size;
    const size_t first = units * me.number / size, end = units * (me.number + 1) / size;
    return (range){smaller(first * unit, count), smaller(end * unit, count)};
}

static void *run_member(void *who) {
    const member me = *(member *)who;
    const uint64_t mode = float_mode();
    wait_until_changed(&me.team->size, 0);
    set_float_mode(mode | FLUSH_SUBNORMALS);
    me.team->work(me, me.team->job);
    set_float_mode(mode);
    return NULL;
}

static void run_team(size_t wanted, void (*work)(member, const void *), const void *job) {
    team t = {.work = work, .job = job};
    member members[MAX_THREADS];
    pthread_t threads[MAX_THREADS];
    size_t size = 1;
    for (; size < smaller(wanted, MAX_THREADS); size++) {
        members[size] = (member){&t, size};
        if (pthread_create(&threads[size], NULL, run_member, &members[size])) break;
    }
    t.size = size;
    members[0] = (member){&t, 0};
    run_member(&members[0]);
    while (--size) pthread_join(threads[size], NULL);
}
