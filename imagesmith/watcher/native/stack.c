// Finds out which code made the current call to CUDA.
#include "inject.h"

#include <link.h>

// These only pass a call on.
static const struct patterns NOT_CALLERS = {
    4, {"inject.so", "libcupti*", "libcuda.so*", "libcudart*.so*"}};

static int (*unwind)(int (*)(void *, void *), void *);
static uintptr_t (*address_in)(void *);

void start_reading_stacks(void *libgcc) {
    unwind = dlsym(libgcc, "_Unwind_Backtrace");
    address_in = dlsym(libgcc, "_Unwind_GetIP");
}

struct search {
    uintptr_t address;
    const char *path;
};

static int holds_address(struct dl_phdr_info *object, size_t size, void *data) {
    struct search *search = data;
    for (int i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        uintptr_t offset = search->address - object->dlpi_addr - segment->p_vaddr;
        if (segment->p_type == PT_LOAD && offset < segment->p_memsz) {
            search->path = object->dlpi_name[0] ? object->dlpi_name : program;
            return 1;
        }
    }
    return 0;
}

// Returns the library or program that an address lies in, or NULL if it lies in neither.
const char *file_holding(const void *address) {
    struct search search = {(uintptr_t)address, NULL};
    dl_iterate_phdr(holds_address, &search);
    return search.path;
}

static int stop_at_caller(void *frame, void *caller) {
    const char *path = file_holding((void *)(address_in(frame) - 1));
    if (!path || matches(&NOT_CALLERS, path))
        return 0;
    *(const char **)caller = path;
    return 1;
}

// Returns the library or program that made the current call, or "" if the stack cannot be read.
const char *caller(void) {
    const char *path = "";
    unwind(stop_at_caller, &path);
    return path;
}

static int add_frame_to_hash(void *frame, void *data) {
    uint64_t *hash = data;
    const char *path = file_holding((void *)(address_in(frame) - 1));
    if (path && !matches(&NOT_CALLERS, path))
        *hash = (*hash ^ address_in(frame)) * 0x100000001b3;
    return 0;
}

// Returns a number that is the same for two calls only if the same chain of calls led to both.
uint64_t hash_of_stack(void) {
    uint64_t hash = 1;
    unwind(add_frame_to_hash, &hash);
    return hash;
}
