// Stands in for both the driver and CUPTI, as they behaved on an H100. It computes nothing.
#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct call {
    int is_exit;
    const char *name;
    void **parameters;
    int *result;
    const char *kernel;
    void *context;
};

static void (*subscriber)(void *, int, unsigned, struct call *);
static int jit, fault;
static volatile int is_stuck;
static float gpu_milliseconds; // the GPU's clock, which only kernels move
static char cache_at_start[4096];

// The calls that CUPTI reports. Those of the runtime start with "cuda".
static const char *NAMES[] = {
    "", "cuModuleLoadData", "cuModuleGetFunction", "cuLaunchKernel", "cuCtxSynchronize",
    "cuStreamBeginCapture", "cuStreamEndCapture", "cuGraphLaunch", "cuEventRecord",
    "cuEventElapsedTime", "cuMemAlloc_v2", "cuMemFree_v2", "cuDevicePrimaryCtxReset",
    "cudaLaunchKernel", "cudaFuncGetAttributes", "cuModuleLoad"};
enum { NAME_COUNT = sizeof NAMES / sizeof *NAMES };

static int domain_of(unsigned id) { return strncmp(NAMES[id], "cuda", 4) ? 1 : 2; }

int cuptiSubscribe(void *handle, void *callback, void *data) {
    if (getenv("CUPTI_GIVES_ERROR"))
        return atoi(getenv("CUPTI_GIVES_ERROR"));
    return subscriber = callback, 0;
}
int cuptiEnableCallback() { return 0; }
int cuptiGetCallbackName(int domain, unsigned id, const char **name) {
    return id < NAME_COUNT && domain == domain_of(id) ? (*name = NAMES[id], 0) : 1;
}

static int tell(const char *name, int is_exit, int result, const char *kernel, void **parameters) {
    unsigned id = 0;
    while (strcmp(NAMES[id], name))
        id++;
    struct call call = {is_exit, name, parameters, &result, kernel, &jit};
    if (subscriber)
        subscriber(NULL, domain_of(id), id, &call);
    return result;
}

#define ENTER(parameters) tell(__func__, 0, 0, NULL, parameters)
#define LEAVE(result, kernel, parameters) tell(__func__, 1, result, kernel, parameters)

int cuInit(int flags) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES"), *off = getenv("CUDA_DISABLE_PTX_JIT");
    if (visible && !*visible)
        return 100;
    jit = !(off && *off == '1') || getenv("DRIVER_HAS_NO_SWITCH");
    if (getenv("DRIVER_READS_CACHE_EARLY"))
        strcpy(cache_at_start, getenv("CUDA_CACHE_PATH"));
    if (getenv("DRIVER_DEVICE"))
        open(getenv("DRIVER_DEVICE"), O_RDONLY);
    if (getenv("CUDA_INJECTION64_PATH") && !getenv("DRIVER_INJECTS_NOTHING"))
        ((int (*)(void))dlsym(dlopen(getenv("CUDA_INJECTION64_PATH"), RTLD_NOW),
                              "InitializeInjection"))();
    return 0;
}

int cuDeviceGetCount(int *count) {
    return *count = getenv("DRIVER_HAS_TWO_GPUS") && !getenv("CUDA_VISIBLE_DEVICES") ? 2 : 1, 0;
}
int cuDriverGetVersion(int *version) { return *version = 13000, 0; }
int cuDeviceGet(int *device, int index) { return *device = index, 0; }
int cuCtxGetDevice(int *device) { return *device = 0; }

// Of two GPUs, the tests' own is the second on the bus, and the faster.
static int is_the_other_gpu(int device) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES"), *order = getenv("CUDA_DEVICE_ORDER");
    if (!getenv("DRIVER_HAS_TWO_GPUS") || (visible && *visible == 'G'))
        return 0;
    return (visible ? atoi(visible) : device) != (order && !strcmp(order, "PCI_BUS_ID"));
}

int cuDeviceGetUuid(char *uuid, int device) {
    return memset(uuid, is_the_other_gpu(device) ? 0xef : 0xab, 16), 0;
}
int cuDeviceGetUuid_v2(char *uuid, int device) {
    return getenv("IS_MIG") ? (memset(uuid, 0xcd, 16), 0) : cuDeviceGetUuid(uuid, device);
}
int cuDeviceGetName(char *name) {
    return strcpy(name, getenv("IS_MIG") ? "Stand-in MIG 1g.10gb" : "Stand-in"), 0;
}
int cuDeviceTotalMem_v2(size_t *size) { return *size = 1L << 36, 0; }
int cuDeviceGetAttribute(int *value, int which) { return *value = which == 75 ? 9 : 0, 0; }
int cuDevicePrimaryCtxRetain() { return 0; }
int cuCtxSetCurrent() { return 0; }
int nvmlInit_v2() { return 0; }
int nvmlSystemGetDriverVersion(char *version) { return strcpy(version, "580.1"), 0; }

// All but an ELF file is taken for PTX. What the cache holds loads even with JIT off.
int cuModuleLoadData(void **module, const char *code) {
    void *parameters[] = {module, (void *)code};
    char cached[4096];
    unsigned hash = 0;
    ENTER(parameters);
    for (const char *at = code; *at; at++)
        hash = hash * 31 + *at;
    const char *cache = cache_at_start[0] ? cache_at_start : getenv("CUDA_CACHE_PATH");
    snprintf(cached, sizeof cached, "%s/%x", cache, hash);
    *module = (void *)code;
    FILE *file = jit ? fopen(cached, "w") : NULL;
    if (file)
        fclose(file);
    int result = jit || !access(cached, F_OK) ? 0 : 223;
    if (!strncmp(code, ELFMAG, SELFMAG))
        result = strstr(code, "80") ? 209 : 0;
    return LEAVE(result, NULL, parameters);
}

int cuModuleLoad(void **module, const char *path) {
    void *parameters[] = {module, (void *)path};
    ENTER(parameters);
    *module = (void *)path;
    return LEAVE(jit ? 0 : 223, NULL, parameters);
}

// A kernel's name says what is wrong with it.
int cuModuleGetFunction(void **function, void *module, const char *name) {
    void *parameters[] = {function, module, (void *)name};
    int result = strstr(name, "sm80") ? 209 : strstr(name, "ptx") && !jit ? 223 : 0;
    *function = strdup(name);
    return LEAVE(result, NULL, parameters);
}

int cuLaunchKernel(char *function) {
    void *parameters[8] = {function};
    ENTER(parameters);
    fault = strstr(function, "stray") ? 700 : fault;
    is_stuck |= !!strstr(function, "stuck");
    gpu_milliseconds += strstr(function, "slow") ? 100 : 0.002;
    return LEAVE(!!strstr(function, "huge"), function, parameters);
}

// The runtime looks a kernel up when it is first launched or asked about.
int cudaLaunchKernel(const char *name) {
    void *function;
    ENTER(NULL);
    int result = cuModuleGetFunction(&function, NULL, name);
    return LEAVE(result ? result : cuLaunchKernel(function), NULL, NULL);
}

int cudaFuncGetAttributes(const char *name) {
    void *function;
    ENTER(NULL);
    return LEAVE(cuModuleGetFunction(&function, NULL, name), NULL, NULL);
}

int cuCtxSynchronize() {
    ENTER(NULL);
    while (is_stuck) // the driver spins while it waits
        continue;
    return LEAVE(fault, NULL, NULL);
}

int cuDevicePrimaryCtxReset() { return ENTER(NULL), LEAVE(fault = 0, NULL, NULL); }
int cuStreamBeginCapture() { return ENTER(NULL), LEAVE(0, NULL, NULL); }
int cuStreamEndCapture() { return LEAVE(0, NULL, NULL); }
int cuGraphLaunch() { return LEAVE(0, NULL, (void *[]){&fault}); }

int cuEventCreate(float **event) { return *event = malloc(sizeof **event), 0; }
int cuEventDestroy_v2(float *event) { return free(event), 0; }
int cuEventQuery() { return 0; }
int cuEventRecord(float *event) { return *event = gpu_milliseconds, LEAVE(0, NULL, NULL); }
int cuEventElapsedTime(float *time, float *start, float *stop) {
    return *time = *stop - *start, LEAVE(0, NULL, NULL);
}

int cuMemAlloc_v2(void **address, size_t size) {
    void *parameters[] = {address, (void *)size};
    *address = malloc(1);
    return LEAVE(size > 1L << 36 ? 2 : 0, NULL, parameters);
}
int cuMemFree_v2(void *address) { return LEAVE(0, NULL, (void *[]){address}); }
