// Stands in for both the driver and CUPTI, as they behaved on an H100. It computes nothing.
#include <dlfcn.h>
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

static const char *NAMES[] = {"",
                              "cuModuleLoadData",
                              "cuModuleGetFunction",
                              "cuLaunchKernel",
                              "cuCtxSynchronize",
                              "cuStreamBeginCapture",
                              "cuStreamEndCapture",
                              "cuGraphLaunch"};
static void (*subscriber)(void *, int, unsigned, struct call *);
static int jit, fault;
static volatile int is_stuck;

int cuptiSubscribe(void *handle, void *callback, void *data) { return subscriber = callback, 0; }
int cuptiEnableCallback() { return 0; }
int cuptiGetCallbackName(int domain, unsigned id, const char **name) {
    return domain == 1 && id < sizeof NAMES / sizeof *NAMES ? (*name = NAMES[id], 0) : 1;
}

static int tell(int id, int is_exit, int result, const char *kernel, void **parameters) {
    struct call call = {is_exit, NAMES[id], parameters, &result, kernel, &jit};
    if (subscriber)
        subscriber(NULL, 1, id, &call);
    return result;
}

int cuInit(int flags) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES"), *off = getenv("CUDA_DISABLE_PTX_JIT");
    if (visible && !*visible)
        return 100;
    jit = !(off && *off == '1') || getenv("DRIVER_HAS_NO_SWITCH");
    if (getenv("CUDA_INJECTION64_PATH") && !getenv("DRIVER_INJECTS_NOTHING"))
        ((int (*)(void))dlsym(dlopen(getenv("CUDA_INJECTION64_PATH"), RTLD_NOW),
                              "InitializeInjection"))();
    return 0;
}

int cuDeviceGetCount(int *count) { return *count = 1, 0; }
int cuDriverGetVersion(int *version) { return *version = 13000, 0; }
int cuDeviceGet(int *device) { return *device = 0; }
int cuCtxGetDevice(int *device) { return *device = 0; }
int cuDeviceGetUuid(char *uuid) { return memset(uuid, 0xab, 16), 0; }
int cuDeviceGetUuid_v2(char *uuid) { return memset(uuid, getenv("IS_MIG") ? 0xcd : 0xab, 16), 0; }
int cuDeviceGetName(char *name) {
    return strcpy(name, getenv("IS_MIG") ? "Stand-in MIG 1g.10gb" : "Stand-in"), 0;
}
int cuDeviceTotalMem_v2(size_t *size) { return *size = 1L << 36, 0; }
int cuDeviceGetAttribute(int *value, int which) { return *value = which == 75 ? 9 : 0, 0; }
int cuDevicePrimaryCtxRetain() { return 0; }
int cuCtxSetCurrent() { return 0; }
int nvmlInit_v2() { return 0; }
int nvmlSystemGetDriverVersion(char *version) { return strcpy(version, "580.1"), 0; }

// All but a "cubin" is taken for PTX. What the cache holds loads even with JIT off.
int cuModuleLoadData(void **module, const char *code) {
    void *parameters[] = {module, (void *)code};
    char cached[4096];
    unsigned hash = 0;
    tell(1, 0, 0, NULL, parameters);
    for (const char *at = code; *at; at++)
        hash = hash * 31 + *at;
    snprintf(cached, sizeof cached, "%s/%x", getenv("CUDA_CACHE_PATH"), hash);
    FILE *file = jit ? fopen(cached, "w") : NULL;
    if (file)
        fclose(file);
    int result = jit || !access(cached, F_OK) ? 0 : 223;
    if (!strncmp(code, "cubin", 5))
        result = strstr(code, "80") ? 209 : 0;
    return tell(1, 1, result, NULL, parameters);
}

// A kernel's name says what is wrong with it.
int cuModuleGetFunction(void **function, void *module, const char *name) {
    void *parameters[] = {function, module, (void *)name};
    int result = strstr(name, "sm80") ? 209 : strstr(name, "ptx") && !jit ? 223 : 0;
    *function = strdup(name);
    return tell(2, 1, result, NULL, parameters);
}

int cuLaunchKernel(char *function) {
    fault = strstr(function, "stray") ? 700 : fault;
    is_stuck |= !!strstr(function, "stuck");
    return tell(3, 1, !!strstr(function, "huge"), function, (void *[]){function});
}

int cuCtxSynchronize() {
    tell(4, 0, 0, NULL, NULL);
    while (is_stuck) // the driver spins while it waits
        continue;
    return tell(4, 1, fault, NULL, NULL);
}

int cuStreamBeginCapture() { return tell(5, 1, 0, NULL, NULL); }
int cuStreamEndCapture() { return tell(6, 1, 0, NULL, NULL); }
int cuGraphLaunch() { return tell(7, 1, 0, NULL, (void *[]){&fault}); }
