// Runs the canaries and then each workload under watch, and reports what the table holds.
#include "watch.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>

enum { STOP_SECONDS = 30, LINGER_SECONDS = 3, MOST_REFUSALS = 100 };

struct run {
    char folder[PATH_SIZE - 64], table_path[PATH_SIZE - 16], clients_path[PATH_SIZE];
    struct table *table;
    struct clock clock;
    struct process main, exercise;
    const struct workload *workload;
    struct words command;
    int tries, was_stopped, left_processes;
    double last_work, last_count;
    uint64_t last_launches, before_exercise;
};

static const char *cupti;

static uint64_t total(struct table *table, enum kind kind) {
    uint64_t sum = 0;
    for (int i = 0; i < rows_in(table); i++)
        sum += table->rows[i].kind == kind ? table->rows[i].count : 0;
    return sum;
}

static struct table *new_table(const char *path, const char *folder, int jit) {
    int descriptor = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (descriptor < 0 || ftruncate(descriptor, sizeof(struct table)) < 0) {
        perror(path);
        exit(1);
    }
    struct table *table =
        mmap(NULL, sizeof *table, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    close(descriptor);
    SET_TEXT(table->folder, "%s", job.folder);
    SET_TEXT(table->cupti, "%s/%s", job.folder, cupti);
    SET_TEXT(table->cache, "%s/CUDA_CACHE_PATH", folder);
    table->jit = jit;
    table->by_design = job.by_design;
    return table;
}

// A server's client has a table of its own, or its kernels would pass for the server's.
static void prepare(struct run *run, int jit) {
    *run = (struct run){0};
    SET_TEXT(run->folder, "%s/watch-XXXXXX", job.scratch);
    mkdtemp(run->folder);
    SET_TEXT(run->table_path, "%s/table", run->folder);
    SET_TEXT(run->clients_path, "%s-of-client", run->table_path);
    run->table = new_table(run->table_path, run->folder, jit);
    new_table(run->clients_path, run->folder, jit);
    start_clock(&run->clock, strstr(run->table_path, "/watch-"));
}

// node.sh adds the node's own values, at the end.
static char *with_value(char *variable) {
    for (int i = job.variables.count - 1; i >= 0 && !strchr(variable, '='); i--)
        if (starts_with(job.variables.each[i], variable) &&
            job.variables.each[i][strlen(variable)] == '=')
            return job.variables.each[i];
    return variable;
}

// In a child. The cache is on, but new: inject.c fills it for what uses the JIT by design.
static void set_variables(struct run *run) {
    char path[PATH_SIZE + 64];
    for (int i = 0; i < run->workload->variables.count; i++)
        putenv(with_value(run->workload->variables.each[i]));
    for (int i = 0; i < job.caches.count; i++) {
        SET_TEXT(path, "%s/%s", run->folder, job.caches.each[i]);
        mkdir(path, 0700);
        setenv(job.caches.each[i], path, 1);
    }
    setenv("CUDA_DISABLE_PTX_JIT", run->table->jit ? "0" : "1", 1);
    setenv("CUDA_DISABLE_JIT", run->table->jit ? "0" : "1", 1);
    unsetenv("CUDA_FORCE_PTX_JIT");
    unsetenv("CUDA_FORCE_JIT");
    unsetenv("CUDA_CACHE_DISABLE");
    unsetenv("CUDA_CACHE_MAXSIZE");
    SET_TEXT(path, "%s/inject.so", job.folder);
    setenv(INJECTION_VARIABLE, path, 1);
}

static void start(struct run *run, struct process *process, const struct words *words) {
    if (!start_process(process)) {
        set_variables(run);
        setenv(TABLE_VARIABLE, process == &run->main ? run->table_path : run->clients_path, 1);
        run_words(words);
    }
}

static void pass_time(struct run *run) {
    wait_a_moment(&run->clock, &run->main, &run->exercise);
    if (run->clock.sampled != run->last_count) {
        uint64_t launches = total(run->table, LAUNCHED);
        // A thread that waits for a stuck kernel keeps a core busy, too.
        int computes = run->clock.last_busy > run->last_count && !run->table->waiting;
        int prints = run->main.last_output > run->last_count;
        if (computes || prints || launches != run->last_launches)
            run->last_work = now();
        run->last_launches = launches, run->last_count = run->clock.sampled;
    }
}

// Tries the second command every second until it passes, and then asks the server to stop.
static void serve(struct run *run, const struct workload *workload) {
    struct process *exercise = &run->exercise, failed = {0};
    double longest = 0; // of the tries that failed
    while (!run->main.has_ended && !is_overdue(&run->clock, workload->timeout)) {
        run->before_exercise = total(run->table, LAUNCHED);
        run->tries++;
        double started = now();
        start(run, exercise, &workload->exercise);
        while (!exercise->has_ended && !is_overdue(&run->clock, workload->timeout))
            pass_time(run);
        if (!exercise->has_ended) { // one that was cut short early says less than the try before
            if (failed.id && now() - started < 2 * longest + 1)
                *exercise = failed;
            return;
        }
        if (exercise->exit_code == 0)
            break;
        longest = now() - started > longest ? now() - started : longest;
        for (double began = now(); now() - began < 1;)
            pass_time(run);
        if (exercise->output > 0)
            close(exercise->output);
        exercise->output = -1;
        failed = *exercise;
    }
    pass_time(run);
    if (!run->main.has_ended && exercise->has_ended && exercise->exit_code == 0) {
        run->was_stopped = 1;
        kill(run->main.id, SIGTERM);
        for (double began = now(); !run->main.has_ended && now() - began < STOP_SECONDS;)
            pass_time(run);
    }
}

static int is_program(const char *word) {
    struct stat file;
    if (strchr(word, '/'))
        return access(word, X_OK) == 0 && stat(word, &file) == 0 && S_ISREG(file.st_mode);
    char path[4096];
    const char *folders = getenv("PATH") ? getenv("PATH") : "/bin:/usr/bin";
    for (const char *at = folders; *at; at += strcspn(at, ":"), at += *at == ':') {
        SET_TEXT(path, "%.*s/%s", (int)strcspn(at, ":"), at, word);
        if (is_program(path))
            return 1;
    }
    return 0;
}

// Words that name no program are the entrypoint's arguments, as they are for `docker run`.
static struct words command_of(const struct workload *workload) {
    struct words words = {0};
    const struct words *given = &workload->command;
    if (job.always_entrypoint || !given->count || !is_program(given->each[0]))
        for (int i = 0; i < job.entrypoint.count; i++)
            add_word(&words, job.entrypoint.each[i]);
    for (int i = 0; i < given->count; i++)
        add_word(&words, given->each[i]);
    return words;
}

// A shell that is stopped leaves its server running.
static void let_the_rest_end(struct run *run) {
    if (run->was_stopped)
        kill(-run->main.id, SIGTERM);
    for (double began = now(); has_children() && now() - began < LINGER_SECONDS;)
        pass_time(run);
    run->left_processes = has_children();
}

static void execute(struct run *run, const struct workload *workload, struct words command,
                    int jit) {
    prepare(run, jit);
    run->workload = workload, run->command = command;
    start(run, &run->main, &command);
    if (workload->exercise.count)
        serve(run, workload);
    else
        while (!run->main.has_ended && !is_overdue(&run->clock, workload->timeout))
            pass_time(run);
    if (run->main.has_ended)
        let_the_rest_end(run);
    end_all_processes(&run->main, &run->exercise);
}

static int is_first_of_library(struct table *table, int index) {
    const struct row *row = &table->rows[index];
    for (int i = index - 1; i >= 0; i--)
        if (table->rows[i].kind == row->kind && !strcmp(table->rows[i].library, row->library))
            return 0;
    return 1;
}

static void put_launches(struct run *run) {
    struct table *table = run->table;
    put_open("launches", '[');
    for (int i = 0; i < rows_in(table); i++) {
        const struct row *first = &table->rows[i];
        if (first->kind != LAUNCHED || !is_first_of_library(table, i))
            continue;
        uint64_t count = 0, kernels = 0;
        for (const struct row *row = first; row < table->rows + rows_in(table); row++)
            if (row->kind == LAUNCHED && !strcmp(row->library, first->library))
                count += row->count, kernels++;
        put_open(NULL, '{');
        put_text("library", first->library);
        put_number("count", count);
        put_number("kernels", kernels);
        put_text("first_kernel", first->kernel);
        put_number("first_seconds", first->first - run->clock.began);
        put_close('}');
    }
    put_close(']');
}

// Those of libraries that probe come last, so that they crowd out no other.
static void put_refusals(struct table *table) {
    int count = 0;
    put_open("refusals", '[');
    for (int of_probers = 0; of_probers < 2; of_probers++) {
        for (const struct row *row = table->rows; row < table->rows + rows_in(table); row++) {
            if (row->kind != REFUSED || matches(&job.probers, row->library) != of_probers)
                continue;
            if (count++ >= MOST_REFUSALS)
                continue;
            put_open(NULL, '{');
            put_text("call", row->call);
            put_number("code", row->code);
            put_text("library", row->library);
            put_text("kernel", row->kernel);
            put_number("count", row->count);
            put_flag("replaced", row->is_replaced);
            put_close('}');
        }
    }
    put_close(']');
    put_flag("overflowed", count > MOST_REFUSALS || table->used > MOST_ROWS);
}

static void put_names(const char *key, struct table *table, enum kind kind) {
    put_open(key, '[');
    for (const struct row *row = table->rows; row < table->rows + rows_in(table); row++)
        if (row->kind == kind)
            put_text(NULL, kind == GPU ? row->kernel : row->library);
    put_close(']');
}

static void report(struct run *run, const char *event, const char *name) {
    begin_event(event);
    put_text("name", name);
    put_text("cupti", cupti);
    put_flag("jit", run->table->jit);
    put_words("command", &run->command);
    put_number("seconds", run->clock.last - run->clock.began);
    put_number("starved", run->clock.starved);
    if (run->last_work)
        put_number("idle", run->clock.last > run->last_work ? run->clock.last - run->last_work : 0);
    put_flag("left_processes", run->left_processes);
    put_ending(&run->main);
    put_number("processes", run->table->processes);
    put_flag("intact", !run->table->changed);
    put_text("trouble", run->table->trouble);
    put_text("unwatched", run->clock.unwatched);
    put_launches(run);
    put_refusals(run->table);
    put_names("gpus", run->table, GPU);
    put_names("compiled", run->table, COMPILED);
    put_names("loaded", run->table, LOADED);
    if (run->tries) {
        put_open("exercise", '{');
        put_number("tries", run->tries);
        put_number("launches", total(run->table, LAUNCHED) - run->before_exercise);
        put_flag("stopped_server", run->was_stopped);
        put_ending(&run->exercise);
        put_close('}');
    }
    end_event();
}

// Whether the driver refused PTX. `of_any` counts the libraries that probe with it, too.
static int lacked_jit(struct table *table, int of_any) {
    for (const struct row *row = table->rows; row < table->rows + rows_in(table); row++)
        if (row->kind == REFUSED && row->code == JIT_DISABLED &&
            (of_any || row->kernel[0] || !matches(&job.probers, row->library)))
            return 1;
    return 0;
}

static int is_worth_a_try_with_jit(struct run *run) {
    int ended_well = run->tries ? run->was_stopped : run->main.has_ended && !run->main.exit_code;
    return lacked_jit(run->table, !ended_well || !total(run->table, LAUNCHED));
}

// Takes the first CUPTI that sees a refusal with JIT off, and a launch with it on.
static int choose_cupti(void) {
    static struct run run;
    char own[PATH_SIZE + 8];
    SET_TEXT(own, "%s/watch", job.folder);
    struct workload canary = {.timeout = 120};
    add_word(&canary.command, own);
    add_word(&canary.command, "canary");
    for (int i = 0; i < job.cupti.count; i++) {
        cupti = job.cupti.each[i];
        execute(&run, &canary, canary.command, 0);
        report(&run, "canary", "canary");
        if (!lacked_jit(run.table, 1) || run.table->trouble[0])
            continue;
        execute(&run, &canary, canary.command, 1);
        report(&run, "canary", "canary");
        if (total(run.table, LAUNCHED) == 1)
            return 1;
    }
    return 0;
}

void run_workloads(void) {
    static struct run run;
    // An image that hides every GPU keeps doing so. The canaries are to show the watcher, though.
    const char *own_choice = getenv("CUDA_VISIBLE_DEVICES");
    char *hiding = hides_gpus() ? strdup(own_choice) : NULL;
    setenv("CUDA_VISIBLE_DEVICES", job.gpu, 1);
    if (!job.workload_count || !choose_cupti())
        return;
    if (hiding)
        setenv("CUDA_VISIBLE_DEVICES", hiding, 1);
    for (struct workload *each = job.workloads; each < job.workloads + job.workload_count; each++) {
        begin_event("starting");
        put_text("name", each->name);
        end_event();
        execute(&run, each, command_of(each), 0);
        report(&run, "workload", each->name);
        if (is_worth_a_try_with_jit(&run)) {
            execute(&run, each, command_of(each), 1);
            report(&run, "workload", each->name);
        }
    }
}
