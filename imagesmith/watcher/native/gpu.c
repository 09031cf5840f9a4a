// Asks the CUDA driver. Only child processes do, so that each starts it afresh.
#include "watch.h"

#include <dlfcn.h>
#include <sys/mman.h>

enum { MOST_GPUS = 64, INTEGRATED = 18, MAJOR = 75, MINOR = 76 };

struct gpu {
    char uuid[UUID_SIZE], name[256];
    int arch, integrated;
    size_t memory;
};

// What a child found out.
struct answer {
    int is_whole, count, driver_cuda, cuda_error;
    char problem[PATH_SIZE], libcuda[PATH_SIZE], driver[96];
    struct gpu gpus[MOST_GPUS];
};

static void *driver;
static const char *allotted; // the UUID of the GPU that the node has chosen, if it has
static struct answer own_answer, *answer = &own_answer;

static void give_up(void) {
    dprintf(STDERR_FILENO, "%s\n", answer->problem);
    _exit(1);
}

static void *function(const char *name) {
    driver = driver ? driver : dlopen("libcuda.so.1", RTLD_LAZY);
    void *found = driver ? dlsym(driver, name) : NULL;
    if (!found) {
        SET_TEXT(answer->problem, "%s", dlerror());
        give_up();
    }
    return found;
}

static void require(const char *name, int code) {
    if ((answer->cuda_error = code)) {
        SET_TEXT(answer->problem, "%s failed with CUDA error %d", name, code);
        give_up();
    }
}

// Every parameter of these calls is an integer or a pointer.
#define TRY(name, ...) ((int (*)())function(name))(__VA_ARGS__)
#define CALL(name, ...) require(name, TRY(name, __VA_ARGS__))

static int attribute(int device, int which) {
    int value;
    CALL("cuDeviceGetAttribute", &value, which, device);
    return value;
}

static void list_gpus(void) {
    Dl_info library;
    CALL("cuInit", 0);
    CALL("cuDeviceGetCount", &answer->count);
    CALL("cuDriverGetVersion", &answer->driver_cuda);
    // The file's real name has its version.
    char *path = dladdr(function("cuInit"), &library) ? realpath(library.dli_fname, NULL) : NULL;
    SET_TEXT(answer->libcuda, "%s", path ? path : "");
    answer->count = answer->count < MOST_GPUS ? answer->count : MOST_GPUS;
    for (int index = 0, device; index < answer->count; index++) {
        struct gpu *gpu = &answer->gpus[index];
        CALL("cuDeviceGet", &device, index);
        require("cuDeviceGetUuid", read_uuid(driver, device, gpu->uuid));
        CALL("cuDeviceGetName", gpu->name, (int)sizeof gpu->name, device);
        CALL("cuDeviceTotalMem_v2", &gpu->memory, device);
        gpu->arch = attribute(device, MAJOR) * 10 + attribute(device, MINOR);
        gpu->integrated = attribute(device, INTEGRATED);
    }
}

static void take_context(void) {
    void *context;
    int device;
    list_gpus();
    CALL("cuDeviceGet", &device, 0);
    CALL("cuDevicePrimaryCtxRetain", &context, device);
    CALL("cuCtxSetCurrent", context);
}

static void list_all_gpus(void) {
    unsetenv("CUDA_VISIBLE_DEVICES");
    if (allotted && starts_with(allotted, "MIG-")) // CUDA would list one instance, perhaps another
        setenv("CUDA_VISIBLE_DEVICES", strndup(allotted, strcspn(allotted, "\n")), 1);
    list_gpus();
    void *nvml = dlopen("libnvidia-ml.so.1", RTLD_LAZY);
    int (*start)(void) = nvml ? dlsym(nvml, "nvmlInit_v2") : NULL;
    int (*version)(char *, unsigned) = nvml ? dlsym(nvml, "nvmlSystemGetDriverVersion") : NULL;
    if (start && version && start() == 0)
        version(answer->driver, sizeof answer->driver);
}

static void take_chosen_gpu(void) {
    setenv("CUDA_VISIBLE_DEVICES", job.gpu, 1);
    take_context();
}

static void list_gpus_with_none_hidden(void) {
    unsetenv("CUDA_VISIBLE_DEVICES");
    setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID", 1); // as nvidia-smi numbers them
    list_gpus();
}

static double ask(void (*question)(void), struct process *child) {
    struct clock clock;
    answer = mmap(NULL, sizeof *answer, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    start_clock(&clock);
    if (!start_process(child)) {
        question();
        answer->is_whole = 1;
        _exit(0);
    }
    wait_for(child, &clock, 120);
    end_all_processes(child, NULL);
    return now() - clock.began;
}

static void put_gpu(const char *key, const struct gpu *gpu) {
    put_open(key, '{');
    put_text("uuid", gpu->uuid);
    put_text("name", gpu->name);
    put_number("arch", gpu->arch);
    put_flag("integrated", gpu->integrated);
    put_close('}');
}

static void put_l4t(void) {
    char *text = read_file("/etc/nv_tegra_release", NULL), release[16], revision[16], l4t[32];
    if (text && sscanf(text, "# R%15[0-9] (%*[^)]), REVISION: %15[0-9.]", release, revision) == 2) {
        SET_TEXT(l4t, "%s.%s", release, revision);
        put_text("l4t", l4t);
    }
}

// Chooses a GPU of the job's arch, as suite/finder.py does where there is a Python.
int find_gpu(void) {
    static char name[UUID_SIZE];
    char path[PATH_SIZE + 8];
    struct process child;
    SET_TEXT(path, "%s/../gpu", job.folder);
    allotted = read_file(path, NULL);
    int chosen = -1;
    ask(list_all_gpus, &child);
    begin_event("found");
    put_open("gpus", '[');
    for (int index = 0; answer->is_whole && index < answer->count; index++) {
        const struct gpu *gpu = &answer->gpus[index];
        if (allotted && !starts_with(allotted, gpu->uuid))
            continue;
        put_gpu(NULL, gpu);
        chosen = chosen < 0 && gpu->arch == job.find_arch ? index : chosen;
    }
    put_close(']');
    if (chosen < 0) {
        put_text("chosen", NULL);
    } else {
        put_gpu("chosen", &answer->gpus[chosen]);
        if (answer->gpus[chosen].integrated) // no source says that a Jetson takes a UUID
            SET_TEXT(name, "%d", chosen);
        else
            SET_TEXT(name, "%s", answer->gpus[chosen].uuid);
        job.gpu = name;
    }
    put_text("driver", answer->driver[0] ? answer->driver : NULL);
    put_text("error", answer->problem);
    put_l4t();
    end_event();
    return chosen >= 0;
}

// Leaves programs only the job's GPU. Names it by its number, since many programs read
// CUDA_VISIBLE_DEVICES as numbers, and take the CPU or die on a UUID. suite/finder.py does the same.
void limit_to_chosen_gpu(void) {
    struct process child;
    char number[16];
    ask(list_gpus_with_none_hidden, &child);
    for (int index = 0; answer->is_whole && index < answer->count; index++) {
        if (strcmp(answer->gpus[index].uuid, job.gpu))
            continue;
        SET_TEXT(number, "%d", index);
        if (answer->count > 1)
            setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID", 1);
        if (answer->count > 1 || getenv("CUDA_VISIBLE_DEVICES"))
            setenv("CUDA_VISIBLE_DEVICES", number, 1);
        return;
    }
    setenv("CUDA_VISIBLE_DEVICES", job.gpu, 1); // a MIG instance may have no number
}

// Tells trouble with the host from a fault of the image.
int probe_gpu(void) {
    struct process child;
    char cuda[16];
    double seconds = ask(take_chosen_gpu, &child);
    begin_event("process");
    put_number("id", 0);
    put_text("framework", NULL);
    put_flag("jit", 0);
    put_number("seconds", seconds);
    put_text("detail", answer->problem);
    put_text("status", answer->is_whole     ? "passed"
                       : answer->problem[0] ? "raised"
                       : child.has_ended    ? "crashed"
                                            : "hung");
    put_ending(&child);
    if (answer->cuda_error)
        put_number("cuda_error", answer->cuda_error);
    if (answer->is_whole) {
        SET_TEXT(cuda, "%d.%d", answer->driver_cuda / 1000, answer->driver_cuda % 1000 / 10);
        put_open("gpu", '{');
        put_text("uuid", answer->gpus[0].uuid);
        put_number("arch", answer->gpus[0].arch);
        put_number("total_memory", answer->gpus[0].memory);
        put_number("visible", answer->count);
        put_text("driver_cuda", cuda);
        put_text("libcuda", answer->libcuda);
        put_close('}');
    }
    end_event();
    return answer->is_whole;
}

// Loads a kernel of PTX with that name, and launches it if the driver took it. It runs under watch.
int run_canary(const char *name) {
    char ptx[256];
    void *module, *kernel, *none = NULL;
    take_context();
    const char *head = answer->gpus[0].arch >= 75 ? "6.3\n.target sm_75" : "5.0\n.target sm_30";
    SET_TEXT(ptx, ".version %s\n.address_size 64\n.visible .entry %s() { ret; }\n", head, name);
    if (TRY("cuModuleLoadData", &module, ptx) == JIT_DISABLED)
        return 0;
    CALL("cuModuleGetFunction", &kernel, module, name);
    int (*launch)(void *, int, int, int, int, int, int, int, void *, void *, void *) =
        function("cuLaunchKernel");
    require("cuLaunchKernel", launch(kernel, 1, 1, 1, 1, 1, 1, 0, none, none, none));
    CALL("cuCtxSynchronize");
    return 0;
}

// Has the driver compile a file of PTX into its cache. code.c says why.
int compile_into_cache(const char *path) {
    void *module;
    setenv("CUDA_DISABLE_PTX_JIT", "0", 1);
    setenv("CUDA_DISABLE_JIT", "0", 1);
    unsetenv(INJECTION_VARIABLE);
    take_context();
    CALL("cuModuleLoadData", &module, read_file(path, NULL));
    return 0;
}
