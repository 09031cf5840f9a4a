// Starts commands and waits for them, with an eye on all the processes that they start.
#include "watch.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/wait.h>

// Every process that uses CUDA opens one of these.
#define LINUX_DEVICE "/dev/nvidia-uvm"
#define WSL_DEVICE "/dev/dxg"

enum { MOST_STRETCH = 3 }; // times the limit, for a command that waits for a core

pid_t start_process(struct process *process) {
    int ends[2];
    *process = (struct process){0};
    if (pipe2(ends, O_CLOEXEC) < 0 || (process->id = fork()) < 0) {
        perror("imagesmith: cannot start a process");
        exit(1);
    }
    if (process->id == 0) {
        dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
        dup2(ends[1], STDOUT_FILENO);
        dup2(ends[1], STDERR_FILENO);
        setsid();
        return 0;
    }
    close(ends[1]);
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    process->output = ends[0];
    return process->id;
}

void run_words(const struct words *words) {
    execvp(words->each[0], words->each);
    dprintf(STDERR_FILENO, "imagesmith: cannot start %s: %s\n", words->each[0], strerror(errno));
    _exit(127);
}

// Keeps the end of what it has printed. Returns whether there was more.
static int read_output(struct process *process) {
    static char joined[sizeof process->tail + 65536];
    size_t kept = strlen(process->tail);
    ssize_t got = process->output > 0 ? read(process->output, joined + kept, 65536) : -1;
    if (got == 0) {
        close(process->output);
        process->output = -1;
    }
    if (got <= 0)
        return 0;
    process->last_output = now();
    process->printed += got;
    memcpy(joined, process->tail, kept);
    size_t size = kept + got,
           from = size < sizeof process->tail ? 0 : size - sizeof process->tail + 1;
    for (size_t at = from; at < size; at++)
        process->tail[at - from] = joined[at] ? joined[at] : ' ';
    process->tail[size - from] = 0;
    return 1;
}

static void reap(struct process *first, struct process *second) {
    int status;
    for (pid_t id; (id = waitpid(-1, &status, WNOHANG)) > 0;) {
        struct process *ended = id == first->id              ? first
                                : second && id == second->id ? second
                                                             : NULL;
        if (ended) {
            ended->has_ended = 1;
            ended->exit_code = WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
        }
    }
}

struct survey {
    struct clock *clock;
    int signal, notes_files;
    double ran, waited; // by all threads
};

static int has_gpu_open(pid_t id) {
    char path[64], target[64];
    int found = 0;
    SET_TEXT(path, "/proc/%d/fd", id);
    DIR *files = opendir(path);
    for (struct dirent *file; files && !found && (file = readdir(files));) {
        memset(target, 0, sizeof target);
        readlinkat(dirfd(files), file->d_name, target, sizeof target - 1);
        found = !strcmp(target, LINUX_DEVICE) || !strcmp(target, WSL_DEVICE);
    }
    if (files)
        closedir(files);
    return found;
}

static int file_holds(pid_t id, const char *name, const char *text) {
    char path[64];
    size_t size;
    SET_TEXT(path, "/proc/%d/%s", id, name);
    char *data = read_file(path, &size);
    int found = data && memmem(data, size, text, strlen(text));
    free(data);
    return found;
}

// A process that clears its variables gets no watcher, and has JIT on.
static void check_watched(pid_t id, struct clock *clock) {
    pid_t *known = &clock->watched[id % MOST_KNOWN];
    char path[64], program[PATH_SIZE] = "", own[PATH_SIZE + 8];
    if (*known == id || !has_gpu_open(id))
        return;
    // One that is still starting CUDA has the variable, and no context that maps the device.
    int is_past_start = file_holds(id, "maps", LINUX_DEVICE) ||
                        file_holds(id, "maps", WSL_DEVICE) ||
                        !file_holds(id, "environ", INJECTION_VARIABLE);
    if (file_holds(id, "maps", clock->table_file)) {
        *known = id;
        return;
    }
    SET_TEXT(path, "/proc/%d/exe", id);
    SET_TEXT(own, "%s/watch", job.folder);
    if (is_past_start && file_holds(id, "maps", "/libcuda.so") && has_gpu_open(id) &&
        readlink(path, program, sizeof program - 1) > 0 && strcmp(program, own))
        SET_TEXT(clock->unwatched, "%s", program);
}

static void visit(pid_t id, struct survey *survey) {
    char path[320];
    int is_own = id == getpid();
    SET_TEXT(path, "/proc/%d/task", id);
    DIR *threads = opendir(path);
    for (struct dirent *thread; threads && (thread = readdir(threads));) {
        if (thread->d_name[0] == '.')
            continue;
        SET_TEXT(path, "/proc/%d/task/%s/schedstat", id, thread->d_name);
        char *times = is_own ? NULL : read_file(path, NULL), *at;
        if (times) {
            survey->ran += strtoull(times, &at, 10) / 1e9;
            survey->waited += strtoull(at, NULL, 10) / 1e9;
        }
        free(times);
        SET_TEXT(path, "/proc/%d/task/%s/children", id, thread->d_name);
        char *children = at = read_file(path, NULL);
        for (pid_t child; children && (child = strtol(at, &at, 10));)
            visit(child, survey);
        free(children);
    }
    if (threads)
        closedir(threads);
    if (!is_own && survey->signal)
        kill(id, survey->signal);
    else if (!is_own && survey->clock->table)
        check_watched(id, survey->clock);
    if (!is_own && survey->notes_files)
        note_mapped_files(survey->clock->table, id);
}

// Time in which the processes were ready to run, and had no core, does not count against them.
static void sample(struct clock *clock) {
    struct survey survey = {clock};
    // A process that launches kernels notes its own files. This finds those of other processes.
    survey.notes_files = clock->table && now() - clock->last_listed > 0.5;
    if (survey.notes_files)
        clock->last_listed = now();
    visit(getpid(), &survey);
    double wanted = survey.ran - clock->last_ran + survey.waited - clock->last_waited;
    if (wanted > (now() - clock->sampled) / 2)
        clock->last_busy = now();
    // The sums fall when a thread ends.
    clock->ran += survey.ran > clock->last_ran ? survey.ran - clock->last_ran : 0;
    clock->waited += survey.waited > clock->last_waited ? survey.waited - clock->last_waited : 0;
    clock->last_ran = survey.ran, clock->last_waited = survey.waited, clock->sampled = now();
    double busy = clock->ran + clock->waited; // several threads can be busy at once
    if (busy > 0)
        clock->starved = (busy < clock->spent ? busy : clock->spent) * clock->waited / busy;
}

void start_clock(struct clock *clock) {
    double time = now();
    *clock = (struct clock){.began = time, .last = time, .sampled = time, .announced = time};
}

void wait_a_moment(struct clock *clock, struct process *first, struct process *second) {
    struct pollfd pipes[] = {{first->output, POLLIN},
                             {second && second->id ? second->output : -1, POLLIN}};
    poll(pipes, 2, 20);
    if (is_told_to_stop) {
        end_all_processes(first, second);
        exit(1);
    }
    read_output(first);
    if (second)
        read_output(second);
    reap(first, second);
    double time = now(), passed = time - clock->last;
    clock->spent += passed < 1 ? passed : 1; // the host may have paused the container
    clock->last = time;
    if (time - clock->sampled > 0.05)
        sample(clock);
    if (time - clock->announced > 20) {
        clock->announced = time;
        begin_event("alive");
        end_event();
    }
}

int is_overdue(const struct clock *clock, double timeout) {
    return clock->spent - clock->starved > timeout || clock->spent > MOST_STRETCH * timeout;
}

void wait_for(struct process *process, struct clock *clock, double timeout) {
    while (!process->has_ended && !is_overdue(clock, timeout))
        wait_a_moment(clock, process, NULL);
}

int has_children(void) {
    siginfo_t child;
    return waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT) == 0;
}

// As at the end of a container, nothing that they started goes on.
void end_all_processes(struct process *first, struct process *second) {
    struct survey survey = {.signal = SIGKILL};
    struct process *both[] = {first, second}, none = {0};
    for (int i = 0; i < 2; i++)
        if (both[i] && both[i]->id)
            kill(-both[i]->id, SIGKILL);
    for (double began = now(); now() - began < 30; usleep(10000)) { // a stuck GPU can hold one
        visit(getpid(), &survey);
        reap(&none, NULL);
        if (waitpid(-1, NULL, WNOHANG) < 0)
            break;
    }
    for (int i = 0; i < 2; i++) {
        while (both[i] && read_output(both[i]))
            continue;
        if (both[i] && both[i]->output > 0) {
            close(both[i]->output);
            both[i]->output = -1;
        }
    }
}

// The values of the user's variables may be secrets. Short ones would blot out ordinary words.
static void mask(char *text) {
    char *whole = strdup(text); // one value may lie within another
    for (int i = 0; i < job.variables.count; i++) {
        const char *value = strchr(job.variables.each[i], '=') + 1;
        size_t size = strlen(value);
        for (char *at = whole; size >= 6 && (at = strstr(at, value)); at++)
            memset(text + (at - whole), '*', size);
    }
    free(whole);
}

void put_ending(struct process *process) {
    size_t size = strlen(process->tail);
    mask(process->tail);
    put_text("output", process->tail + (size > OUTPUT_KEPT ? size - OUTPUT_KEPT : 0));
    if (process->has_ended)
        put_number("exit_code", process->exit_code);
}
