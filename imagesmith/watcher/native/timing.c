// Estimates for how long kernels kept the GPU busy. It puts two events around a sample of the
// launches, since timing every launch would make a program of small kernels much slower.
#include "inject.h"

#include <pthread.h>

// The first launches of each kernel are all timed. Then the share falls, to one in MOST_WEIGHT.
enum { LAUNCHES_PER_STEP = 32, MOST_WEIGHT = 64, MOST_TIMERS = 2048 };
enum { NOT_READY = 600 }; // the driver's error

#define PER_THREAD_STREAM ((void *)2)

struct timer {
    enum { UNUSED, STARTED, STOPPED } state;
    void *context, *start, *stop;
    int weight;          // how many launches this launch stands for
    double idle_seconds; // between the two events, the GPU waited this long for the host
};

static struct timer timers[MOST_TIMERS];
static int timers_made;
static _Atomic int timers_stopped;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

// The launch that this thread is in.
static __thread struct {
    struct timer *timer;
    void *stream;
    double began;
} current;

static struct {
    int (*create)(void **, unsigned);
    int (*destroy)(void *);
    int (*record)(void *, void *);
    int (*query)(void *);
    int (*elapsed)(float *, void *, void *);
} events;

static void find_event_functions(void) {
    events.destroy = driver_function("cuEventDestroy_v2");
    events.record = driver_function("cuEventRecord");
    events.query = driver_function("cuEventQuery");
    events.elapsed = driver_function("cuEventElapsedTime");
    if (events.destroy && events.record && events.query && events.elapsed)
        events.create = driver_function("cuEventCreate");
}

// The grid, block and shared memory of a launch, and its stream, as the driver lays them out.
struct launch_shape {
    unsigned sizes[7];
    void *stream;
};

// Finds the stream of a launch. Returns 0 for the launches of CUDA 3, which are not timed.
static int find_stream(const struct call *call, enum role role, void **stream) {
    if (role == GRAPH_LAUNCH)
        *stream = call->parameters[1];
    else if (starts_with(call->name, "cuLaunchKernelEx"))
        *stream = call->parameters[0] ? ((struct launch_shape *)call->parameters[0])->stream : NULL;
    else if (strstr(call->name, "Kernel"))
        *stream = ((const struct launch_shape *)(call->parameters + 1))->stream;
    else
        return 0;
    if (!*stream && strstr(call->name, "_ptsz"))
        *stream = PER_THREAD_STREAM;
    return 1;
}

// Draws at random, since a fixed step could always meet the same layer of a model.
static int is_drawn(int weight) {
    static __thread uint64_t state;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (state >> 33) % weight == 0;
}

static void collect_time(struct timer *timer) {
    float milliseconds;
    int error = events.query(timer->stop);
    if (error == NOT_READY)
        return;
    note_fault("", error);
    if (!error && events.elapsed(&milliseconds, timer->start, timer->stop) == 0) {
        double seconds = milliseconds / 1e3 - timer->idle_seconds;
        if (seconds > 0)
            table->busy_ns += (uint64_t)(seconds * 1e9 * timer->weight);
        table->timed++;
    }
    timer->state = UNUSED;
    timers_stopped--;
}

// Adds up the launches that have ended. During a capture, a query would spoil the graph.
void collect_times(void) {
    if (!timers_stopped || captures)
        return;
    pthread_mutex_lock(&lock);
    for (int i = 0; i < timers_made; i++)
        if (timers[i].state == STOPPED)
            collect_time(&timers[i]);
    pthread_mutex_unlock(&lock);
}

// Returns an unused timer of the current context, or NULL if there are too many.
static struct timer *take_timer(void *context) {
    struct timer *timer = NULL;
    pthread_mutex_lock(&lock);
    for (int i = 0; i < timers_made && !timer; i++)
        if (timers[i].state == UNUSED && (timers[i].context == context || !timers[i].context))
            timer = &timers[i];
    if (!timer && timers_made < MOST_TIMERS)
        timer = &timers[timers_made++];
    if (timer && !timer->context) {
        if (events.create(&timer->start, 0) == 0 && events.create(&timer->stop, 0) == 0)
            timer->context = context;
        else
            timer = NULL;
    }
    if (timer)
        timer->state = STARTED;
    pthread_mutex_unlock(&lock);
    return timer;
}

// Records an event before a launch, if the launch is in the sample.
void start_timing(const struct call *call, enum role role, uint64_t earlier_launches) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    static __thread int started;
    uint64_t step = 1 + earlier_launches / LAUNCHES_PER_STEP;
    int weight = step < MOST_WEIGHT ? step : MOST_WEIGHT;
    if (!is_drawn(weight))
        return;
    pthread_once(&once, find_event_functions);
    if (!events.create || !call->context || !find_stream(call, role, &current.stream))
        return;
    if (started++ % 16 == 0) // so that a program that never waits does not use up the timers
        collect_times();
    current.timer = take_timer(call->context);
    if (!current.timer)
        return;
    current.timer->weight = weight;
    if (events.record(current.timer->start, current.stream) != 0) {
        current.timer->state = UNUSED;
        current.timer = NULL;
    }
    current.began = now();
}

static int launches_block(void) {
    const char *setting = getenv("CUDA_LAUNCH_BLOCKING");
    return setting && atoi(setting);
}

// Records an event after the launch that `start_timing` has chosen.
void stop_timing(const struct call *call) {
    struct timer *timer = current.timer;
    current.timer = NULL;
    if (!timer)
        return;
    double seconds_in_call = now() - current.began;
    if (*call->result || captures || events.record(timer->stop, current.stream) != 0) {
        timer->state = UNUSED;
        return;
    }
    // If the GPU has already reached the first event, it has waited for the host, which may have
    // been loading the kernel. That is not the kernel's time.
    int gpu_was_idle = events.query(timer->start) == 0 && !launches_block();
    pthread_mutex_lock(&lock);
    timer->idle_seconds = gpu_was_idle ? seconds_in_call : 0;
    timer->state = STOPPED;
    timers_stopped++;
    pthread_mutex_unlock(&lock);
}

// Destroys the events, before their context may be destroyed.
void forget_timers(void) {
    pthread_mutex_lock(&lock);
    for (struct timer *timer = timers; timer < timers + timers_made; timer++) {
        if (!timer->context || timer->state == STARTED)
            continue;
        events.destroy(timer->start);
        events.destroy(timer->stop);
        timers_stopped -= timer->state == STOPPED;
        *timer = (struct timer){UNUSED};
    }
    pthread_mutex_unlock(&lock);
}
