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

enum { MOST_ROWS = 32768, MOST_PATTERNS = 32, PATH_SIZE = 512, UUID_SIZE = 48 };
enum { JIT_DISABLED = 223 }; // the driver's error

enum kind {
    UNWRITTEN,
    LAUNCHED, // a kernel, or a graph of them
    REFUSED,  // a call that failed
    COMPILED, // PTX of a library that uses the JIT by design
    GPU,      // one that a kernel ran on; `kernel` holds its UUID
    LOADED,   // a CUDA library that a process had loaded
};

struct row {
    _Atomic int kind; // written last
    int code;
    _Atomic int is_replaced; // the same library went on to load another module
    _Atomic uint64_t count;
    double first; // when it was first seen
    uint64_t key;
    char call[64];
    char library[PATH_SIZE];
    char kernel[400];
};

struct patterns {
    int count;
    char each[MOST_PATTERNS][64];
};

struct table {
    // Set before the command starts.
    char folder[PATH_SIZE]; // of the watcher's files
    char cupti[PATH_SIZE];
    char cache[PATH_SIZE];
    int jit;
    struct patterns by_design;

    _Atomic int processes; // that started CUDA
    _Atomic int changed;   // one of them had other JIT or cache variables
    _Atomic int waiting;   // threads that wait for the GPU
    _Atomic int used;      // rows; more than MOST_ROWS if some were dropped
    char trouble[PATH_SIZE];
    struct row rows[MOST_ROWS];
};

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

// Writes it as NVML does, and returns CUDA's error. For a MIG instance, the older call would give
// the UUID of its GPU.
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
