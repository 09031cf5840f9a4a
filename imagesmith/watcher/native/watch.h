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
    struct words health_check; // the image's, if this workload may be the server that it asks
    double timeout;
};

// runners/suite_files.py writes it.
struct job {
    const char *token, *gpu, *scratch, *driver_folder;
    char folder[PATH_SIZE];
    int find_arch, always_entrypoint, never_jit, workload_count;
    struct words entrypoint, cupti, caches, programs;
    struct words variables; // all that have values, as NAME=VALUE
    struct patterns by_design;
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
    uint64_t printed; // bytes
    char tail[4 * OUTPUT_KEPT];
};

struct clock {
    double began, last, sampled, announced, last_busy; // moments
    double spent, starved, ran, waited, last_ran, last_waited;
    double last_listed;                                // when the mapped files were last noted
    struct table *table;    // NULL if the processes are not watched
    const char *table_file; // the end of its path; a watched process has mapped that file
    pid_t watched[MOST_KNOWN];
    char unwatched[PATH_SIZE]; // a program that used the GPU without it
};

pid_t start_process(struct process *process); // 0 in the child, like fork
void run_words(const struct words *words);    // in that child
void start_clock(struct clock *clock);
void wait_a_moment(struct clock *clock, struct process *first, struct process *second);
int is_overdue(const struct clock *clock, double timeout);
void wait_for(struct process *process, struct clock *clock, double timeout);
int has_children(void);
void end_all_processes(struct process *first, struct process *second);
void put_ending(struct process *process);

// gpu.c
int find_gpu(void);
void limit_to_chosen_gpu(void);
int probe_gpu(void);
int run_canary(const char *name);
int compile_into_cache(const char *path);

// main.c
extern volatile int is_told_to_stop;
int hides_gpus(void);

// workload.c
struct run {
    char folder[PATH_SIZE - 64], table_path[PATH_SIZE - 16], clients_path[PATH_SIZE];
    const char *cupti;
    struct table *table;
    struct clock clock;
    struct process main, exercise;
    const struct workload *workload;
    struct words command;
    const struct words *health_check; // NULL, unless that is the second command
    int tries, was_stopped, left_processes;
    int kept_own_cache; // the driver could not be kept from a cache that the program named
    double last_work, last_count, last_launch;
    uint64_t last_launches, before_exercise;
    uint64_t printed_before_launch; // bytes, when the last kernel was launched
    int64_t unsent_packets;         // that had no network to go to
};

void run_workloads(void);

// report.c
uint64_t count_launches(struct table *table);
void report_run(struct run *run, const char *event, const char *name);
