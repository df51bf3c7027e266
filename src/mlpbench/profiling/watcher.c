/* Watches a shared library from inside its own process, so it needs neither root nor perf.
 *
 * A timer interrupts the program, and notes where it was. On x86-64 it can also follow the program for a
 * few hundred instructions, with the processor's trap flag, and note the registers at each. */
#define _GNU_SOURCE

#include <execinfo.h>
#include <linux/perf_event.h>
#include <signal.h>
#include <stdint.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <ucontext.h>
#include <unistd.h>

enum { MOST = 1 << 15, REGISTERS = 17, BURST = 256, FRAMES = 32, TRAP_FLAG = 0x100 };

/* For each: where it landed, then the innermost address of the stack that is in the library. */
uint64_t interrupts[MOST][2];
/* Each step is the registers in the order of ucontext_t, which ends with the address. Zeros end a burst. */
uint64_t steps[MOST][REGISTERS];
int interrupt_count, step_count;

static uint64_t first, last;
static long microseconds;
static int is_tracing, burst_left;

static int is_inside(uint64_t address) { return first <= address && address < last; }

static void set_timer(long delay) {
    const struct itimerval timer = {{0, is_tracing ? 0 : delay}, {0, delay}};
    setitimer(ITIMER_REAL, &timer, NULL);
}

#if defined(__x86_64__)
static uint64_t address_of(const mcontext_t *machine) { return machine->gregs[REG_RIP]; }

static void step(mcontext_t *machine) {
    if (burst_left-- > 0 && is_inside(address_of(machine)) && step_count < MOST - 1) {
        memcpy(steps[step_count++], machine->gregs, sizeof *steps);
        machine->gregs[REG_EFL] |= TRAP_FLAG;
    } else {
        machine->gregs[REG_EFL] &= ~TRAP_FLAG;
        if (step_count < MOST && step_count && steps[step_count - 1][REGISTERS - 1]) step_count++;
        set_timer(microseconds);
    }
}
#else
static uint64_t address_of(const mcontext_t *machine) { return machine->pc; }
static void step(mcontext_t *machine) { (void)machine; }
#endif

static void note_interrupt(uint64_t address) {
    uint64_t caller = is_inside(address) ? address : 0;
    if (!caller && first < last) {
        void *frames[FRAMES];
        const int depth = backtrace(frames, FRAMES);
        for (int n = 0; n < depth && !caller; n++)
            if (is_inside((uint64_t)frames[n])) caller = (uint64_t)frames[n] - 1; /* inside the call itself */
    }
    if (interrupt_count == MOST) return;
    interrupts[interrupt_count][0] = address;
    interrupts[interrupt_count++][1] = caller;
}

static void on_signal(int number, siginfo_t *info, void *context) {
    mcontext_t *machine = &((ucontext_t *)context)->uc_mcontext;
    (void)info;
    if (!is_tracing) return note_interrupt(address_of(machine));
    if (number == SIGALRM) burst_left = BURST;
    step(machine);
}

/* The library lies from `from` up to `to`. An interval of 0 stops the timer. */
void watch(uint64_t from, uint64_t to, long interval, int tracing) {
    void *frame;
    backtrace(&frame, 1); /* its first call loads a library, which a signal handler must not do */
    const struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_RESTART};
    sigaction(SIGALRM, &action, NULL);
    sigaction(SIGTRAP, &action, NULL);
    first = from, last = to, microseconds = interval, is_tracing = tracing;
    set_timer(interval);
}

/* A file from which this thread's count can be read, or -1 where the kernel has no such counter. */
int open_counter(uint32_t type, uint64_t config) {
    const struct perf_event_attr counter = {
        .type = type, .size = sizeof counter, .config = config, .exclude_kernel = 1, .exclude_hv = 1};
    return syscall(SYS_perf_event_open, &counter, 0, -1, -1, 0);
}
