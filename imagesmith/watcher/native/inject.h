// The parts of inject.so, which the driver loads into each process that starts CUDA.
#pragma once

#include "table.h"

#include <stdlib.h>
#include <unistd.h>

// The start of CUpti_CallbackData, which no release has changed.
struct call {
    int is_exit;
    const char *name;
    void *const *parameters;
    const int *result;
    const char *kernel;
    void *context;
};

// What a call does.
enum role {
    IGNORED,
    LAUNCH,
    RUNTIME_LAUNCH, // can fail before it reaches the driver
    GRAPH_LAUNCH,
    GRAPH_KERNEL,
    BEGIN_CAPTURE,
    END_CAPTURE,
    LOAD,        // the second parameter is the code
    LOAD_FILE,   // the second parameter is the path of the code
    LINK,        // the second parameter is the kind of input
    MODULE_OF,   // gives the module of the library in the second parameter
    LOOKUP,      // the second parameter is a module, and the third is a kernel's name
    QUESTION,    // the runtime is asked about a kernel, and looks the kernel up to answer
    WAIT,        // reports a fault of an earlier kernel
    MARK_TIME,   // records an event
    READ_TIME,   // gives the time between two events
    ALLOCATE,    // the parameters are the place for the address, and the size
    ALLOCATE_2D, // the places for the address and the pitch, the width, and the height
    FREE,
    MAP, // the parameters are the address and the size, as for UNMAP
    UNMAP,
    END_CONTEXT,
    OTHER, // matters only if it fails
};

// inject.c
extern struct table *table;
extern char program[PATH_SIZE];
extern _Atomic int captures;       // streams that are being captured into graphs
extern __thread int is_in_watcher; // the watcher itself calls CUDA, so the calls do not count
void *driver_function(const char *name);

// stack.c
void start_reading_stacks(void *libgcc);
const char *file_holding(const void *address);
const char *caller(void);
uint64_t hash_of_stack(void);

// code.c
int is_empty_ptx(const char *code);
void compile_ahead(const char *library, const char *code);
void note_origin_of_code(const struct call *call, enum role role);

// failures.c
extern __thread int open_questions;
void note_failure(const struct call *call, enum role role);
void note_success(const struct call *call, enum role role);
void note_fault(const char *call, int error);

// timing.c
void start_timing(const struct call *call, enum role role, uint64_t earlier_launches);
void stop_timing(const struct call *call);
void collect_times(void);
void forget_timers(void);

// memory.c
void note_memory(const struct call *call, enum role role);

// ending.c
void watch_context(void *context);
void wait_for_kernels(void);
