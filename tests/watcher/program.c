// Takes a step for each argument, and ignores every error. It is also built as libcufft.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int cuInit(), cuModuleLoadData(), cuModuleGetFunction(), cuLaunchKernel(), cuCtxSynchronize();
int cuStreamBeginCapture(), cuStreamEndCapture(), cuGraphLaunch(), cuDevicePrimaryCtxReset();
int cuEventRecord(), cuEventElapsedTime(), cuMemAlloc_v2(), cuMemFree_v2();
int cuModuleLoad(), cudaLaunchKernel(), cudaFuncGetAttributes(), transform(void);

static int launch_from(void *module, const char *name) {
    void *function;
    return cuModuleGetFunction(&function, module, name) || cuLaunchKernel(function);
}

static int load_file_and_launch(const char *path) {
    void *module;
    return cuModuleLoad(&module, path) || launch_from(module, "from_file");
}

static int load_and_launch(const char *code) {
    void *module;
    return cuModuleLoadData(&module, code) || launch_from(module, code);
}

#ifdef CUFFT
int transform(void) { return load_and_launch("fft"); }
#else
// Times each kernel in a list. A tuner reads no time for a launch that failed.
static void time_each(char *names, int is_tuner) {
    float start, stop, time;
    for (char *name = strtok(names, ","); name; name = strtok(NULL, ",")) {
        cuEventRecord(&start);
        if (cudaLaunchKernel(name) && is_tuner)
            continue;
        cuEventRecord(&stop);
        cuEventElapsedTime(&time, &start, &stop);
    }
}

// Takes a step of the form VERB:WHAT.
static void take_step_with(const char *verb, char *what) {
    static void *block;
    char cubin[64];
    void *function;
    if (!strcmp(verb, "ask"))
        cudaFuncGetAttributes(what);
    else if (!strcmp(verb, "fetch"))
        cuModuleGetFunction(&function, NULL, what);
    else if (!strcmp(verb, "run"))
        cudaLaunchKernel(what);
    else if (!strcmp(verb, "tune") || !strcmp(verb, "time"))
        time_each(what, !strcmp(verb, "tune"));
    else if (!strcmp(verb, "cubin") && sprintf(cubin, "\177ELF%s", what))
        load_and_launch(cubin);
    else if (!strcmp(verb, "file"))
        load_file_and_launch(what);
    else if (!strcmp(verb, "allocate"))
        cuMemAlloc_v2(&block, atol(what) * 1000000);
    else if (!strcmp(verb, "free"))
        cuMemFree_v2(block);
    else if (!strcmp(verb, "repeat"))
        for (int i = 0; i < 5000; i++)
            cuLaunchKernel(what);
    else if (!strcmp(verb, "say"))
        puts(what), fflush(stdout), usleep(100000);
    else if (!strcmp(verb, "exit"))
        exit(atoi(what));
    else if (!strcmp(verb, "_exit"))
        _exit(atoi(what));
}

int main(int count, char **words) {
    void *module;
    cuInit(0);
    for (char **word = words + 1; *word; word++) {
        char *colon = strchr(*word, ':');
        if (colon)
            *colon = 0, take_step_with(*word, colon + 1);
        else if (!strcmp(*word, "fft") && transform())
            return 1;
        else if (!strcmp(*word, "probe"))
            cuModuleLoadData(&module, "probe");
        else if (!strcmp(*word, "empty"))
            cuModuleLoadData(&module, ".version 5.0\n.entry nothing()\n{\n ret;\n}\n");
        else if (!strcmp(*word, "module"))
            load_and_launch("optional");
        else if (!strcmp(*word, "capture"))
            cuStreamBeginCapture(), launch_from(NULL, "captured"), cuStreamEndCapture();
        else if (!strcmp(*word, "replay"))
            cuGraphLaunch();
        else if (!strcmp(*word, "reset"))
            cuDevicePrimaryCtxReset();
        else if (!strcmp(*word, "fail"))
            return printf("no good: %s\n", getenv("TOKEN") ? getenv("TOKEN") : "\xff"), 3;
        else if (!strcmp(*word, "abort"))
            abort();
        else if (!strcmp(*word, "hang"))
            pause();
        else if (!strcmp(*word, "deaf"))
            signal(SIGTERM, abort);
        else if (!strcmp(*word, "forever"))
            while (!launch_from(NULL, "step"))
                usleep(1000);
        else if (**word == '/' && access(*word, R_OK))
            return 4;
        else if (**word != '/' && strcmp(*word, "fft"))
            launch_from(NULL, *word);
    }
    cuCtxSynchronize();
    return 0;
}
#endif
