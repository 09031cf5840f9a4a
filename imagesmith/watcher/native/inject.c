// The driver loads this into each process that starts CUDA, as CUDA_INJECTION64_PATH names it.
// It subscribes to CUPTI's callbacks, and notes launches and failed calls in the table.
#include "table.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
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

enum { DRIVER = 1, RUNTIME = 2, MOST_IDS = 2048, SLOTS = 1 << 17 };
enum { UNKNOWN_TO_DRIVER = 1 }; // CUPTI's error for a call that came after the driver

enum role {
    IGNORED,
    LAUNCH,
    GRAPH_LAUNCH,
    GRAPH_KERNEL,
    BEGIN_CAPTURE,
    END_CAPTURE,
    LOAD,           // its second parameter is the code
    LOOKUP,         // its third is a kernel's name
    WAIT,           // it reports a fault of an earlier kernel
    RUNTIME_LAUNCH, // it can fail before it reaches the driver
    OTHER,
};

// The first prefix that fits a call's name gives its role.
static const struct {
    const char *prefix;
    enum role role;
} ROLES[] = {
    {"cuLaunchHostFunc", IGNORED},
    {"cuLaunchCooperativeKernelMultiDevice", OTHER},
    {"cuLaunch", LAUNCH},
    {"cuGraphLaunch", GRAPH_LAUNCH},
    {"cuGraphAddKernelNode", GRAPH_KERNEL},
    {"cuGraphAddNode", GRAPH_KERNEL},
    {"cuStreamBeginCapture", BEGIN_CAPTURE},
    {"cuStreamEndCapture", END_CAPTURE},
    {"cuModuleLoadData", LOAD},
    {"cuModuleLoadFatBinary", LOAD},
    {"cuLibraryLoadData", LOAD},
    {"cuModuleGetFunctionCount", OTHER},
    {"cuLibraryGetKernelCount", OTHER},
    {"cuModuleGetFunction", LOOKUP},
    {"cuLibraryGetKernel", LOOKUP},
    {"cuModuleLoad", OTHER},
    {"cuLibraryLoad", OTHER},
    {"cuLibraryGetModule", OTHER},
    {"cuKernelGetFunction", OTHER},
    {"cuLinkAdd", OTHER},
    {"cuLinkComplete", OTHER},
    {"cuCtxSynchronize", WAIT},
    {"cuStreamSynchronize", WAIT},
    {"cuEventSynchronize", WAIT},
    {"cuMemcpyDtoH", WAIT},
    {"cudaLaunchHostFunc", IGNORED},
    {"cudaLaunch", RUNTIME_LAUNCH},
    {"__cudaLaunch", RUNTIME_LAUNCH},
    {"cudaFuncGetAttributes", OTHER},
};

static const struct patterns NOT_CALLERS = {
    4, {"inject.so", "libcupti*", "libcuda.so*", "libcudart*.so*"}};
static const struct patterns OF_CUDA = {10,
                                        {"libcuda*", "libcublas*", "libcudnn*", "libcufft*",
                                         "libcurand*", "libcusolver*", "libcusparse*", "libnccl*",
                                         "libnvrtc*", "libnvJitLink*"}};

static struct table *table;
static unsigned char roles[RUNTIME + 1][MOST_IDS];
static char program[PATH_SIZE];
static _Atomic int captures, has_graph_kernels;
static void *_Atomic last_context;
static struct row *_Atomic refused_module;
static struct {
    void *_Atomic function;
    struct row *_Atomic row;
} slots[SLOTS];

static int (*unwind)(int (*)(void *, void *), void *);
static uintptr_t (*address_in)(void *);

static uint64_t hashed(uint64_t hash, const char *text) {
    do
        hash = (hash ^ (unsigned char)*text) * 0x100000001b3;
    while (*text++);
    return hash;
}

// Finds the row, or adds it. Two threads may each add one, and the reader sums them.
static struct row *row_for(enum kind kind, const char *call, int code, const char *library,
                           const char *kernel) {
    static struct row dropped;
    char real[PATH_MAX];
    library = realpath(library, real) ? real : library;
    uint64_t key = hashed(hashed(hashed(kind * 1000 + code, call), library), kernel);
    for (int i = 0; i < rows_in(table); i++)
        if (table->rows[i].kind && table->rows[i].key == key)
            return &table->rows[i];
    int index = table->used > MOST_ROWS ? MOST_ROWS : table->used++;
    struct row *row = index < MOST_ROWS ? &table->rows[index] : &dropped;
    row->code = code, row->key = key, row->first = now();
    SET_TEXT(row->call, "%s", call);
    SET_TEXT(row->library, "%s", library);
    SET_TEXT(row->kernel, "%s", kernel);
    row->kind = kind;
    return row;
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

static int visit_frame(void *frame, void *caller) {
    struct search search = {address_in(frame) - 1, NULL};
    if (!dl_iterate_phdr(holds_address, &search) || matches(&NOT_CALLERS, search.path))
        return 0;
    *(const char **)caller = search.path;
    return 1;
}

// The library or program that made the current call. It is empty if the stack cannot be read.
static const char *caller(void) {
    const char *path = "";
    unwind(visit_frame, &path);
    return path;
}

static int note_library(struct dl_phdr_info *object, size_t size, void *data) {
    if (matches(&OF_CUDA, object->dlpi_name))
        row_for(LOADED, "", 0, object->dlpi_name, "");
    return 0;
}

static void note_gpu(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    int (*current)(int *) = driver ? dlsym(driver, "cuCtxGetDevice") : NULL;
    char uuid[UUID_SIZE];
    int device;
    if (current && current(&device) == 0 && read_uuid(driver, device, uuid) == 0)
        row_for(GPU, "", 0, "", uuid);
}

// Reading the stack is slow, so it is done once for each kernel.
static void count_launch(const struct call *call, void *function, const char *name) {
    uint32_t slot = (uintptr_t)function * 0x9e3779b97f4a7c15 >> 47;
    struct row *row = slots[slot].function == function ? slots[slot].row : NULL;
    if (!row) {
        row = row_for(LAUNCHED, "", 0, caller(), name ? name : "");
        if (!row->count)
            dl_iterate_phdr(note_library, NULL);
        slots[slot].function = NULL;
        slots[slot].row = row;
        slots[slot].function = function;
    }
    if (call->context != last_context) {
        last_context = call->context;
        note_gpu();
    }
    row->count++;
}

// The size of PTX, or of a fatbin that holds nothing else. Otherwise 0.
static size_t size_of_ptx(const char **code) {
    uint32_t magic;
    memcpy(&magic, *code, 4);
    if (magic == 0x466243b1) { // the wrapper that nvcc puts around a fatbin
        *code = ((const char *const *)*code)[1];
        memcpy(&magic, *code, 4);
    }
    if (magic != 0xba55ed50)
        return memcmp(*code, ELFMAG, SELFMAG) ? strlen(*code) + 1 : 0;
    uint16_t header, kind;
    uint32_t entry_header;
    uint64_t size, entry_size;
    memcpy(&header, *code + 6, 2);
    memcpy(&size, *code + 8, 8);
    for (uint64_t at = header; at < header + size; at += entry_header + entry_size) {
        memcpy(&kind, *code + at, 2);
        memcpy(&entry_header, *code + at + 4, 4);
        memcpy(&entry_size, *code + at + 8, 8);
        if (kind != 1 || !entry_header)
            return 0;
    }
    return header + size;
}

// With JIT off, the driver still takes what its cache holds. So another process, with JIT on,
// puts just this code there before the driver looks.
static void compile_ahead(const char *library, const char *code) {
    size_t size = size_of_ptx(&code);
    char path[PATH_SIZE + 16], helper[PATH_SIZE + 16];
    SET_TEXT(path, "%s.XXXXXX", table->cache);
    SET_TEXT(helper, "%s/watch", table->folder);
    int descriptor = size ? mkostemp(path, O_CLOEXEC) : -1;
    if (descriptor < 0)
        return;
    char *words[] = {helper, "compile", path, NULL};
    pid_t child;
    if (write(descriptor, code, size) == (ssize_t)size &&
        posix_spawn(&child, helper, NULL, NULL, words, environ) == 0) {
        while (waitpid(child, NULL, 0) < 0 && kill(child, 0) == 0)
            continue; // a signal of the program's has come
        row_for(COMPILED, "", 0, library, "")->count++;
    }
    close(descriptor);
    unlink(path);
}

static void note_refusal(struct row *row) {
    row->count++;
    if (starts_with(row->call, "cuModuleLoad")) {
        row->is_replaced = 0;
        refused_module = row;
    }
}

// A program may try modules until one fits.
static void note_module(void) {
    char real[PATH_MAX];
    struct row *row = refused_module;
    if (row && realpath(caller(), real) && !strcmp(real, row->library)) {
        row->is_replaced = 1;
        refused_module = NULL;
    }
}

static void note_failure(const struct call *call, enum role role) {
    const char *kernel = role == LOOKUP                             ? call->parameters[2]
                         : role == LAUNCH || role == RUNTIME_LAUNCH ? call->kernel
                                                                    : NULL;
    enum { NOT_FOUND = 500, UNLOADING = 4 }; // a mere question, and a process that is ending
    if (*call->result != UNLOADING && !(role == LOOKUP && *call->result == NOT_FOUND))
        note_refusal(row_for(REFUSED, call->name, *call->result, caller(), kernel ? kernel : ""));
}

static void on_call(void *data, int domain, uint32_t id, const struct call *call) {
    enum role role = domain <= RUNTIME && id < MOST_IDS ? roles[domain][id] : IGNORED;
    if (role == IGNORED)
        return;
    if (role == WAIT)
        table->waiting += call->is_exit ? -1 : 1;
    if (!call->is_exit) {
        if (role == LOAD && !table->jit && call->parameters[1]) {
            const char *library = caller();
            if (matches(&table->by_design, library))
                compile_ahead(library, call->parameters[1]);
        }
        return;
    }
    if (role == END_CAPTURE && captures > 0)
        captures--;
    if (*call->result)
        note_failure(call, role);
    else if (role != LAUNCH && starts_with(call->name, "cuModuleLoad"))
        note_module();
    else if (role == BEGIN_CAPTURE)
        captures++;
    else if (role == GRAPH_KERNEL || (role == LAUNCH && captures))
        has_graph_kernels = 1; // it runs only if its graph is launched
    else if (role == LAUNCH)
        count_launch(call, call->parameters[starts_with(call->name, "cuLaunchKernelEx")],
                     call->kernel);
    else if (role == GRAPH_LAUNCH && has_graph_kernels)
        count_launch(call, call->parameters[0], "a CUDA graph");
}

static enum role role_of(const char *name) {
    for (size_t i = 0; i < sizeof ROLES / sizeof *ROLES; i++)
        if (starts_with(name, ROLES[i].prefix))
            return ROLES[i].role;
    return IGNORED;
}

// CUPTI links to libraries that a bare image lacks.
static void *open_or_bring(const char *name) {
    char path[PATH_SIZE + 32];
    SET_TEXT(path, "%s/%s", table->folder, name);
    void *library = dlopen(name, RTLD_LAZY);
    return library ? library : dlopen(path, RTLD_LAZY);
}

static void subscribe(void) {
    open_or_bring("libutil.so.1");
    void *gcc = open_or_bring("libgcc_s.so.1");
    void *cupti = gcc ? dlopen(table->cupti, RTLD_LAZY) : NULL;
    if (!cupti) {
        SET_TEXT(table->trouble, "%s", dlerror());
        return;
    }
    unwind = dlsym(gcc, "_Unwind_Backtrace");
    address_in = dlsym(gcc, "_Unwind_GetIP");
    int (*start)(void **, void *, void *) = dlsym(cupti, "cuptiSubscribe");
    int (*name_of)(int, uint32_t, const char **) = dlsym(cupti, "cuptiGetCallbackName");
    int (*enable)(uint32_t, void *, int, uint32_t) = dlsym(cupti, "cuptiEnableCallback");
    void *subscriber;
    int error = start(&subscriber, on_call, NULL);
    for (int domain = DRIVER; domain <= RUNTIME; domain++) {
        for (uint32_t id = 1; id < MOST_IDS && !error; id++) {
            const char *name = NULL;
            if (name_of(domain, id, &name) == 0 && name && (roles[domain][id] = role_of(name)))
                error = enable(1, subscriber, domain, id);
            error = error == UNKNOWN_TO_DRIVER ? 0 : error;
        }
    }
    if (error)
        SET_TEXT(table->trouble, "%s gave error %d in %s", file_name(table->cupti), error, program);
}

static int is_set_to(const char *name, const char *value) {
    const char *found = getenv(name);
    return found && strcmp(found, value) == 0;
}

__attribute__((visibility("default"))) int InitializeInjection(void) {
    const char *path = getenv(TABLE_VARIABLE);
    int descriptor = path && !table ? open(path, O_RDWR | O_CLOEXEC) : -1;
    if (descriptor < 0)
        return 1;
    void *mapped = mmap(NULL, sizeof *table, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    close(descriptor);
    if (mapped == MAP_FAILED)
        return 1;
    table = mapped;
    table->processes++;
    if (readlink("/proc/self/exe", program, sizeof program - 1) < 0)
        program[0] = 0;
    const char *off = table->jit ? "0" : "1";
    if (!is_set_to("CUDA_DISABLE_PTX_JIT", off) || !is_set_to("CUDA_CACHE_PATH", table->cache))
        table->changed = 1;
    subscribe();
    return 1;
}
