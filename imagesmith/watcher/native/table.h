// What watched processes note down. They share one mapped file, so a crash loses nothing.
#pragma once

#define _GNU_SOURCE
#include <dlfcn.h>
#include <fnmatch.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#define INJECTION_VARIABLE "CUDA_INJECTION64_PATH"
#define TABLE_VARIABLE "IMAGESMITH_WATCH"
#define GRAPH_NAME "a CUDA graph" // in place of a kernel's name

enum { MOST_ROWS = 32768, MOST_PATTERNS = 32, MOST_PROCESSES = 256 };
enum { PATH_SIZE = 512, UUID_SIZE = 48 };
enum { JIT_DISABLED = 223 }; // the driver's error

enum kind {
    UNWRITTEN,
    LAUNCHED, // a kernel, or a graph of them
    REFUSED,  // a call that failed
    COMPILED, // PTX of a library that uses the JIT by design
    JITTED,   // a kernel that was fetched from PTX; `library` is the file that held the PTX
    GPU,      // a GPU that a kernel ran on; `kernel` holds its UUID
    MAPPED,   // a program or library that a process had mapped
};

struct row {
    _Atomic int kind; // written last
    int code;
    _Atomic uint64_t count;
    double first; // when it was first seen
    uint64_t key;

    // For a call that failed. The last three count those of the failures that lost no work.
    double last;             // when it last failed
    _Atomic int is_replaced; // the same library went on to load another module
    _Atomic uint64_t asked;  // the program only asked about the kernel
    _Atomic uint64_t tuned;  // the program was timing candidates, and left this candidate out
    _Atomic uint64_t empty;  // the module was PTX whose kernels do nothing

    char call[64];
    char library[PATH_SIZE];
    char kernel[400];
};

struct patterns {
    int count;
    char each[MOST_PATTERNS][64];
};

// The GPU memory that one process has allocated.
struct allocated {
    _Atomic int process; // 0 if the place is free
    _Atomic int64_t bytes;
};

struct table {
    // Set before the command starts.
    char folder[PATH_SIZE]; // of the watcher's files
    char cupti[PATH_SIZE];
    char cache[PATH_SIZE];
    int jit;
    struct timespec began; // when the first run of any workload began, by the calendar
    struct patterns by_design;

    _Atomic int processes;         // that started CUDA
    _Atomic int changed_jit;       // a process had another value of the JIT's switch
    _Atomic int had_own_cache;     // a process had named another cache, and was given ours
    _Atomic int waiting;           // threads that wait for the GPU
    _Atomic int has_new_launch;    // set at each launch, and cleared by `watch`
    _Atomic int left_kernels;      // a process ended before its kernels did
    _Atomic int cupti_error;       // the error behind `trouble`, if CUPTI gave one
    _Atomic uint64_t timed;        // launches whose time was measured
    _Atomic uint64_t busy_ns;      // the time of all kernels, estimated from those launches
    _Atomic int64_t peak_memory;   // the highest sum of `allocated`
    struct allocated allocated[MOST_PROCESSES];
    char trouble[PATH_SIZE];

    _Atomic int used; // rows; more than MOST_ROWS if some were dropped
    struct row rows[MOST_ROWS];
};

// rows.c
struct row *row_for(struct table *table, enum kind kind, const char *call, int code,
                    const char *library, const char *kernel);
void note_mapped_files(struct table *table, int process);

#define SET_TEXT(field, ...) snprintf(field, sizeof field, __VA_ARGS__)

static inline double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static inline int rows_in(struct table *table) {
    int used = table->used;
    return used < MOST_ROWS ? used : MOST_ROWS;
}

static inline const char *file_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static inline int starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static inline int matches(const struct patterns *patterns, const char *path) {
    for (int i = 0; i < patterns->count; i++)
        if (fnmatch(patterns->each[i], file_name(path), 0) == 0)
            return 1;
    return 0;
}

// Writes a device's UUID as NVML does, and returns CUDA's error. For a MIG instance, the older
// call would give the UUID of its GPU.
static inline int read_uuid(void *driver, int device, char text[UUID_SIZE]) {
    char name[256] = "";
    unsigned char bytes[16];
    int (*name_of)(char *, int, int) = dlsym(driver, "cuDeviceGetName");
    int is_instance = name_of && name_of(name, sizeof name, device) == 0 && strstr(name, " MIG ");
    int (*uuid_of)(void *, int) =
        dlsym(driver, is_instance ? "cuDeviceGetUuid_v2" : "cuDeviceGetUuid");
    int error = uuid_of ? uuid_of(bytes, device) : -1;
    if (error)
        return error;
    text += sprintf(text, is_instance ? "MIG" : "GPU");
    for (int i = 0; i < 16; i++)
        text +=
            sprintf(text, i == 0 || (i >= 4 && i <= 10 && i % 2 == 0) ? "-%02x" : "%02x", bytes[i]);
    return 0;
}
