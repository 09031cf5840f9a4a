// The driver loads this into each process that starts CUDA, as CUDA_INJECTION64_PATH names it.
// It subscribes to CUPTI's callbacks, counts launches, and hands other calls to the other files.
#include "inject.h"

#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>

enum { DRIVER = 1, RUNTIME = 2, MOST_IDS = 2048 }; // CUPTI's domains, and its calls in each
enum { UNKNOWN_TO_DRIVER = 1 }; // CUPTI's error for a call that came after the driver
enum { SLOTS = 1 << 17 };

// The first prefix that fits a call's name gives its role. CUPTI also reports the calls of a
// runtime that is linked statically.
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
    {"cuModuleLoad", LOAD_FILE},
    {"cuLibraryLoadFromFile", LOAD_FILE},
    {"cuLinkAdd", LINK},
    {"cuLinkComplete", OTHER},
    {"cuLibraryGetModule", MODULE_OF},
    {"cuModuleGetFunctionCount", OTHER},
    {"cuLibraryGetKernelCount", OTHER},
    {"cuModuleGetFunction", LOOKUP},
    {"cuLibraryGetKernel", LOOKUP},
    {"cuKernelGetFunction", OTHER},

    {"cuCtxSynchronize", WAIT},
    {"cuStreamSynchronize", WAIT},
    {"cuEventSynchronize", WAIT},
    {"cuMemcpyDtoH", WAIT},
    {"cuEventRecord", MARK_TIME},
    {"cuEventElapsedTime", READ_TIME},

    {"cuMemAlloc_v2", ALLOCATE},
    {"cuMemAllocManaged", ALLOCATE},
    {"cuMemAllocAsync", ALLOCATE},
    {"cuMemAllocFromPoolAsync", ALLOCATE},
    {"cuMemAllocPitch_v2", ALLOCATE_2D},
    {"cuMemFree_v2", FREE},
    {"cuMemFreeAsync", FREE},
    {"cuMemCreate", OTHER},
    {"cuMemMapArray", IGNORED},
    {"cuMemMap", MAP},
    {"cuMemUnmap", UNMAP},

    {"cuCtxCreate", OTHER},
    {"cuDevicePrimaryCtxRetain", OTHER},
    {"cuCtxDestroy", END_CONTEXT},
    {"cuGreenCtxDestroy", END_CONTEXT},
    {"cuDevicePrimaryCtxRelease", END_CONTEXT},
    {"cuDevicePrimaryCtxReset", END_CONTEXT},
    {"cudaDeviceReset", END_CONTEXT},

    {"cudaLaunchHostFunc", IGNORED},
    {"cudaLaunch", RUNTIME_LAUNCH},
    {"__cudaLaunch", RUNTIME_LAUNCH},
    {"cudaFunc", QUESTION},
    {"cudaOccupancy", QUESTION},
};

struct table *table;
char program[PATH_SIZE];
_Atomic int captures;
__thread int is_in_watcher;

static unsigned char roles[RUNTIME + 1][MOST_IDS];
static _Atomic int has_graph_kernels;

// The row of each kernel or graph that was launched, by a hash of its handle.
static struct slot {
    void *_Atomic handle;
    struct row *_Atomic row;
} slots[SLOTS];

void *driver_function(const char *name) {
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    return driver ? dlsym(driver, name) : NULL;
}

static void note_gpu(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    int (*current_device)(int *) = driver_function("cuCtxGetDevice");
    char uuid[UUID_SIZE];
    int device;
    if (current_device && current_device(&device) == 0 && read_uuid(driver, device, uuid) == 0)
        row_for(table, GPU, "", 0, "", uuid);
}

static int read_load_count(struct dl_phdr_info *object, size_t size, void *count) {
    *(uint64_t *)count = object->dlpi_adds;
    return 1;
}

// Notes the process's files, if it has loaded any since they were last noted.
static void note_new_files(void) {
    static _Atomic uint64_t last_count;
    uint64_t count = 0;
    dl_iterate_phdr(read_load_count, &count);
    if (atomic_exchange(&last_count, count) != count)
        note_mapped_files(table, getpid());
}

static void *handle_of(const struct call *call) {
    return call->parameters[starts_with(call->name, "cuLaunchKernelEx") ? 1 : 0];
}

static struct slot *slot_of(void *handle) {
    return &slots[(uintptr_t)handle * 0x9e3779b97f4a7c15 >> 47];
}

// Returns the row of a kernel or graph that has been launched before, or NULL.
static struct row *known_row(void *handle) {
    struct slot *slot = slot_of(handle);
    return slot->handle == handle ? slot->row : NULL;
}

// Counts a launch. Reading the stack is slow, so that is done once for each kernel.
static void count_launch(const struct call *call, const char *name) {
    static void *_Atomic last_context;
    void *handle = handle_of(call);
    struct row *row = known_row(handle);
    if (!row) {
        row = row_for(table, LAUNCHED, "", 0, caller(), name ? name : "");
        note_new_files();
        struct slot *slot = slot_of(handle);
        slot->handle = NULL;
        slot->row = row;
        slot->handle = handle;
    }
    if (call->context != last_context) {
        last_context = call->context;
        note_gpu();
    }
    watch_context(call->context);
    row->count++;
    if (!table->has_new_launch)
        table->has_new_launch = 1;
}

static int is_set_to(const char *name, const char *value) {
    const char *setting = getenv(name);
    return setting && strcmp(setting, value) == 0;
}

// Gives the driver the run's empty cache, if the program has named another. A cache that already
// holds compiled PTX would let that PTX run with JIT off.
static void keep_empty_cache(void) {
    if (!is_set_to("CUDA_CACHE_PATH", table->cache)) {
        table->had_own_cache = 1;
        setenv("CUDA_CACHE_PATH", table->cache, 1);
    }
    if (getenv("CUDA_CACHE_DISABLE")) // `compile_ahead` needs the cache
        unsetenv("CUDA_CACHE_DISABLE");
}

static void before_load(const char *code) {
    keep_empty_cache();
    if (table->jit || !code)
        return;
    const char *library = caller();
    if (matches(&table->by_design, library))
        compile_ahead(library, code);
}

static void before_call(const struct call *call, enum role role) {
    if (role == LAUNCH || role == GRAPH_LAUNCH) {
        struct row *row = known_row(handle_of(call));
        if (!captures)
            start_timing(call, role, row ? row->count : 0);
    } else if (role == LOAD) {
        before_load(call->parameters[1]);
    } else if (role == QUESTION) {
        open_questions++;
    } else if (role == BEGIN_CAPTURE) {
        captures++;
    } else if (role == WAIT) {
        table->waiting++;
    } else if (role == END_CONTEXT) {
        wait_for_kernels();
        forget_timers();
    }
}

static void after_success(const struct call *call, enum role role) {
    note_success(call, role);
    if (table->jit)
        note_origin_of_code(call, role);
    if (role == GRAPH_KERNEL || (role == LAUNCH && captures))
        has_graph_kernels = 1; // the kernel runs only if its graph is launched
    else if (role == LAUNCH)
        count_launch(call, call->kernel);
    else if (role == GRAPH_LAUNCH && has_graph_kernels)
        count_launch(call, GRAPH_NAME);
    else if (role == WAIT)
        collect_times();
    else if (role >= ALLOCATE && role <= UNMAP)
        note_memory(call, role);
}

static void after_call(const struct call *call, enum role role) {
    if (role == LAUNCH || role == GRAPH_LAUNCH)
        stop_timing(call);
    else if (role == WAIT)
        table->waiting--;
    else if (role == END_CAPTURE && captures > 0)
        captures--;
    else if (role == BEGIN_CAPTURE && *call->result)
        captures--;

    if (*call->result)
        note_failure(call, role);
    else
        after_success(call, role);
    if (role == QUESTION && open_questions > 0)
        open_questions--;
}

static void on_call(void *data, int domain, uint32_t id, const struct call *call) {
    enum role role = domain <= RUNTIME && id < MOST_IDS ? roles[domain][id] : IGNORED;
    if (role == IGNORED || is_in_watcher)
        return;
    is_in_watcher = 1;
    if (call->is_exit)
        after_call(call, role);
    else
        before_call(call, role);
    is_in_watcher = 0;
}

static enum role role_of(const char *name) {
    for (size_t i = 0; i < sizeof ROLES / sizeof *ROLES; i++)
        if (starts_with(name, ROLES[i].prefix))
            return ROLES[i].role;
    return IGNORED;
}

// Opens a library that CUPTI links to: the image's own, or ours if the image has none.
static void *open_or_bring(const char *name) {
    char path[PATH_SIZE + 32];
    SET_TEXT(path, "%s/%s", table->folder, name);
    void *library = dlopen(name, RTLD_LAZY);
    return library ? library : dlopen(path, RTLD_LAZY);
}

// Asks CUPTI to report each call that has a role. Returns CUPTI's error.
static int enable_callbacks(void *cupti) {
    int (*start)(void **, void *, void *) = dlsym(cupti, "cuptiSubscribe");
    int (*name_of)(int, uint32_t, const char **) = dlsym(cupti, "cuptiGetCallbackName");
    int (*enable)(uint32_t, void *, int, uint32_t) = dlsym(cupti, "cuptiEnableCallback");
    void *subscriber;
    int error = start(&subscriber, on_call, NULL);
    for (int domain = DRIVER; domain <= RUNTIME; domain++) {
        for (uint32_t id = 1; id < MOST_IDS && !error; id++) {
            const char *name = NULL;
            if (name_of(domain, id, &name) != 0 || !name)
                continue;
            roles[domain][id] = role_of(name);
            if (roles[domain][id] != IGNORED)
                error = enable(1, subscriber, domain, id);
            if (error == UNKNOWN_TO_DRIVER)
                error = 0;
        }
    }
    return error;
}

static void subscribe(void) {
    open_or_bring("libutil.so.1");
    void *libgcc = open_or_bring("libgcc_s.so.1");
    void *cupti = libgcc ? dlopen(table->cupti, RTLD_LAZY) : NULL;
    if (!cupti) {
        SET_TEXT(table->trouble, "%s", dlerror());
        return;
    }
    start_reading_stacks(libgcc);
    int error = enable_callbacks(cupti);
    if (error) {
        table->cupti_error = error;
        SET_TEXT(table->trouble, "%s gave error %d in %s", file_name(table->cupti), error, program);
    }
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
    if (!is_set_to("CUDA_DISABLE_PTX_JIT", table->jit ? "0" : "1"))
        table->changed_jit = 1;
    keep_empty_cache();
    note_new_files();
    subscribe();
    return 1;
}
