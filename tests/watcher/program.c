// Takes a step for each argument, and ignores every error. It is also built as libcufft.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int cuInit(), cuModuleLoadData(), cuModuleGetFunction(), cuLaunchKernel(), cuCtxSynchronize();
int cuStreamBeginCapture(), cuStreamEndCapture(), cuGraphLaunch(), transform(void);

static int launch(const char *name) {
    void *function;
    return cuModuleGetFunction(&function, NULL, name) || cuLaunchKernel(function);
}

static int load_and_launch(const char *name) {
    void *module;
    return cuModuleLoadData(&module, name) || launch(name);
}

#ifdef CUFFT
int transform(void) { return load_and_launch("fft"); }
#else
int main(int count, char **words) {
    void *module;
    cuInit(0);
    for (char **word = words + 1; *word; word++) {
        if (!strcmp(*word, "fft") && transform())
            return 1;
        else if (!strcmp(*word, "probe"))
            cuModuleLoadData(&module, "probe");
        else if (!strcmp(*word, "module"))
            load_and_launch("optional");
        else if (!strncmp(*word, "cubin", 5))
            load_and_launch(*word);
        else if (!strcmp(*word, "capture"))
            cuStreamBeginCapture(), launch("captured"), cuStreamEndCapture();
        else if (!strcmp(*word, "replay"))
            cuGraphLaunch();
        else if (!strcmp(*word, "fail"))
            return printf("no good: %s\n", getenv("TOKEN") ? getenv("TOKEN") : "\xff"), 3;
        else if (!strcmp(*word, "abort"))
            abort();
        else if (!strcmp(*word, "hang"))
            pause();
        else if (!strcmp(*word, "deaf"))
            signal(SIGTERM, abort);
        else if (!strcmp(*word, "forever"))
            while (!launch("step"))
                usleep(1000);
        else if (**word == '/' && access(*word, R_OK))
            return 4;
        else if (**word != '/' && strcmp(*word, "fft"))
            launch(*word);
    }
    cuCtxSynchronize();
    return 0;
}
#endif
