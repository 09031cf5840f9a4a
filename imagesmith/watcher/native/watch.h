// `watch` runs inside the image, and needs only glibc 2.17. Like the suite, it prints raw events.
#pragma once

#include "table.h"

#include <stdlib.h>
#include <sys/types.h>
#include <unistd.h>

enum { OUTPUT_KEPT = 3000, MOST_KNOWN = 1024 };

struct words {
    int count;
    char **each; // ends with NULL, unless there are none
};

struct workload {
    const char *name;
    struct words command, exercise,
        variables; // each as NAME=VALUE, or as a name in `job.variables`
    double timeout;
};

// runners/suite_files.py writes it.
struct job {
    const char *token, *gpu, *scratch, *driver_folder;
    char folder[PATH_SIZE];
    int find_arch, always_entrypoint, workload_count;
    struct words entrypoint, cupti, caches, programs;
    struct words variables; // all that have values, as NAME=VALUE
    struct patterns by_design, probers;
    struct workload *workloads;
};

extern struct job job;

// job.c
void read_job(void);
void add_word(struct words *words, char *word);
char *read_file(const char *path, size_t *size); // NULL if it cannot be read

// events.c: one line of JSON at a time. A key is NULL for an item of a list.
void begin_event(const char *name);
void put_text(const char *key, const char *text);
void put_number(const char *key, double number);
void put_flag(const char *key, int flag);
void put_words(const char *key, const struct words *words);
void put_open(const char *key, char bracket);
void put_close(char bracket);
void end_event(void);

// process.c
struct process {
    pid_t id;
    int output, has_ended, exit_code; // the code is minus the signal, if one ended it
    double last_output;
    char tail[4 * OUTPUT_KEPT];
};

struct clock {
    double began, last, sampled, announced, last_busy; // moments
    double spent, starved, ran, waited, last_ran, last_waited;
    const char *table; // the file that a watched process has mapped
    pid_t watched[MOST_KNOWN];
    char unwatched[PATH_SIZE]; // a program that used the GPU without it
};

pid_t start_process(struct process *process); // 0 in the child, like fork
void run_words(const struct words *words);    // in that child
void start_clock(struct clock *clock, const char *table);
void wait_a_moment(struct clock *clock, struct process *first, struct process *second);
int is_overdue(const struct clock *clock, double timeout);
void wait_for(struct process *process, struct clock *clock, double timeout);
int has_children(void);
void end_all_processes(struct process *first, struct process *second);
void put_ending(struct process *process);

// gpu.c
int find_gpu(void);
int probe_gpu(void);
int run_canary(void);
int compile_into_cache(const char *path);

// main.c
extern volatile int is_told_to_stop;
int hides_gpus(void);

// workload.c
void run_workloads(void);
