// watch                        the whole job, in an image that has no Python
// watch workloads GPU SCRATCH  the workloads alone, for the suite
// watch canary NAME            see gpu.c
// watch compile FILE           see code.c
#include "watch.h"

#include <link.h>
#include <signal.h>
#include <sys/auxv.h>
#include <sys/prctl.h>

volatile int is_told_to_stop;

int hides_gpus(void) {
    const char *setting = getenv("CUDA_VISIBLE_DEVICES");
    return setting && !(setting[0] >= '0' && setting[0] <= '9') && !starts_with(setting, "GPU-") &&
           !starts_with(setting, "MIG-");
}

static void describe_image(void) {
    const char *forced = getenv("CUDA_FORCE_PTX_JIT");
    forced = forced ? forced : getenv("CUDA_FORCE_JIT");
    begin_event("native");
    put_flag("hides_gpus", hides_gpus());
    put_flag("forces_jit", forced && !strcmp(forced, "1"));
    end_event();
}

// Last on the path, so that the image's own choices win. The loader reads it at a program's start.
static void restart_with_driver(char **arguments) {
    const char *path = getenv("LD_LIBRARY_PATH");
    char *longer;
    if (access(job.driver_folder, F_OK) < 0 || (path && strstr(path, job.driver_folder)))
        return;
    if (asprintf(&longer, "%s%s%s", path ? path : "", path && *path ? ":" : "", job.driver_folder) >
        0) {
        setenv("LD_LIBRARY_PATH", longer, 1);
        execv("/proc/self/exe", arguments);
    }
}

static int find_linker(struct dl_phdr_info *object, size_t size, void *path) {
    *(const char **)path = object->dlpi_name;
    return object->dlpi_addr == getauxval(AT_BASE);
}

// Asks the dynamic linker what a file lacks. None of the file's code runs.
static void check_loading(char *file) {
    struct process child;
    struct clock clock;
    struct words words = {0};
    char *linker;
    dl_iterate_phdr(find_linker, &linker);
    add_word(&words, linker);
    add_word(&words, file);
    start_clock(&clock);
    if (!start_process(&child)) {
        setenv("LD_TRACE_LOADED_OBJECTS", "1", 1);
        setenv("LD_WARN", "1", 1);
        setenv("LD_BIND_NOW", "1", 1);
        run_words(&words);
    }
    wait_for(&child, &clock, 120);
    end_all_processes(&child, NULL);
    begin_event("linked");
    put_text("path", file);
    put_text("output", child.tail);
    end_event();
}

// In an environment, no container ends what a workload has started.
static void on_stop(int signal) { is_told_to_stop = 1; }

int main(int count, char **arguments) {
    double began = now();
    if (count == 3 && !strcmp(arguments[1], "canary"))
        return run_canary(arguments[2]);
    if (count == 3 && !strcmp(arguments[1], "compile"))
        return compile_into_cache(arguments[2]);
    read_job();
    prctl(PR_SET_CHILD_SUBREAPER, 1); // so that a daemon stays in sight
    signal(SIGTERM, on_stop);
    if (count == 4 && !strcmp(arguments[1], "workloads")) {
        job.gpu = arguments[2], job.scratch = arguments[3];
        run_workloads();
        return 0;
    }
    restart_with_driver(arguments);
    begin_event("hello");
    end_event();
    describe_image();
    if (job.find_arch)
        find_gpu();
    for (int i = 0; i < job.programs.count; i++)
        check_loading(job.programs.each[i]);
    if (job.gpu && probe_gpu())
        run_workloads();
    begin_event("goodbye");
    put_number("seconds", now() - began);
    end_event();
    return 0;
}
