// Runs the canaries and then each workload under watch, with JIT off and then, if need be, on.
#include "watch.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>

enum { STOP_SECONDS = 30, LINGER_SECONDS = 3, QUIET_SECONDS = 2, HEALTH_CHECK_SECONDS = 30 };

static const char *cupti;
static char warm_cache[PATH_SIZE]; // it holds the canary's PTX, compiled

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
    static struct timespec began;
    if (!began.tv_sec)
        clock_gettime(CLOCK_REALTIME, &began);
    table->began = began;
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
    run->cupti = cupti;
    start_clock(&run->clock);
    run->clock.table = run->table;
    run->clock.table_file = strstr(run->table_path, "/watch-");
}

// node.sh adds the node's own values, at the end.
static char *with_value(char *variable) {
    for (int i = job.variables.count - 1; i >= 0 && !strchr(variable, '='); i--)
        if (starts_with(job.variables.each[i], variable) &&
            job.variables.each[i][strlen(variable)] == '=')
            return job.variables.each[i];
    return variable;
}

// In a child. The cache is on, but new: code.c fills it for what uses the JIT by design.
static void set_variables(struct run *run) {
    char path[PATH_SIZE + 64];
    for (int i = 0; i < job.caches.count; i++) {
        SET_TEXT(path, "%s/%s", run->folder, job.caches.each[i]);
        mkdir(path, 0700);
        setenv(job.caches.each[i], path, 1);
    }
    for (int i = 0; i < run->workload->variables.count; i++)
        putenv(with_value(run->workload->variables.each[i]));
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
    uint64_t printed = run->main.printed;
    double time = now();
    wait_a_moment(&run->clock, &run->main, &run->exercise);
    if (atomic_exchange(&run->table->has_new_launch, 0)) {
        run->printed_before_launch = printed;
        run->last_launch = time;
    }
    if (run->clock.sampled != run->last_count) {
        uint64_t launches = count_launches(run->table);
        // A thread that waits for a stuck kernel keeps a core busy, too.
        int computes = run->clock.last_busy > run->last_count && !run->table->waiting;
        int prints = run->main.last_output > run->last_count;
        if (computes || prints || launches != run->last_launches)
            run->last_work = now();
        run->last_launches = launches, run->last_count = run->clock.sampled;
    }
}

// Waits until a healthy command has no more work to do, since it may be a job that ends by itself.
// Returns 0 if its time ran out while it waited for a kernel, and did nothing else.
static int wait_until_quiet(struct run *run) {
    run->last_work = now();
    while (!run->main.has_ended) {
        int is_quiet = now() - run->last_work > QUIET_SECONDS;
        if (is_quiet && !run->table->waiting)
            break;
        if (is_overdue(&run->clock, run->workload->timeout))
            return !is_quiet;
        pass_time(run);
    }
    return 1;
}

// Tries the second command every second until it passes, and then asks the server to stop.
static void serve(struct run *run, const struct workload *workload) {
    struct process *exercise = &run->exercise, failed = {0};
    double longest = 0; // of the tries that failed
    while (!run->main.has_ended && !is_overdue(&run->clock, workload->timeout)) {
        run->before_exercise = count_launches(run->table);
        run->tries++;
        double started = now();
        start(run, exercise, run->health_check ? run->health_check : &workload->exercise);
        while (!exercise->has_ended && !is_overdue(&run->clock, workload->timeout)) {
            if (run->health_check && run->main.has_ended)
                break; // a check may wait long for a server that is gone
            pass_time(run);
        }
        if (!exercise->has_ended) { // one that was cut short early says less than the try before
            if (failed.id && now() - started < 2 * longest + 1)
                *exercise = failed;
            break;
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
    int has_passed = exercise->has_ended && exercise->exit_code == 0;
    int is_stuck = has_passed && run->health_check && !wait_until_quiet(run);
    if (run->health_check && (run->main.has_ended || is_stuck)) {
        run->tries = 0; // it is judged as a command that was to end by itself
    } else if (!run->main.has_ended && has_passed) {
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

// Returns a counter in /proc/net/snmp, where a line of names comes before a line of values.
static int64_t network_counter(const char *name) {
    char *text = read_file("/proc/net/snmp", NULL);
    char *place = text ? strstr(text, name) : NULL;
    char *value = place ? strchr(place, '\n') : NULL;
    for (; value && place > text && *place != '\n'; place--)
        if (*place == ' ')
            value = strchr(value + 1, ' ');
    int64_t count = value ? strtoll(value, NULL, 10) : 0;
    free(text);
    return count;
}

// Counts the packets that had no route, or that nothing received, as a question to DNS may be.
static int64_t count_unsent_packets(void) {
    return network_counter(" OutNoRoutes") + network_counter(" NoPorts");
}

static void execute(struct run *run, const struct workload *workload, struct words command,
                    int jit) {
    prepare(run, jit);
    run->workload = workload, run->command = command;
    int64_t unsent_before = count_unsent_packets();
    start(run, &run->main, &command);
    if (workload->health_check.count)
        run->health_check = &workload->health_check;
    if (workload->exercise.count || run->health_check)
        serve(run, workload);
    else
        while (!run->main.has_ended && !is_overdue(&run->clock, workload->timeout))
            pass_time(run);
    if (run->main.has_ended)
        let_the_rest_end(run);
    end_all_processes(&run->main, &run->exercise);
    run->unsent_packets = count_unsent_packets() - unsent_before;
}

// A check that passes with no server, such as `nvidia-smi`, cannot tell whether one is ready.
static int passes_with_no_server(struct run *run, const struct workload *workload) {
    struct workload alone = {.variables = workload->variables, .timeout = HEALTH_CHECK_SECONDS};
    execute(run, &alone, workload->health_check, 0);
    return run->main.has_ended && run->main.exit_code == 0;
}

// Returns whether the driver refused PTX. `even_empty` counts PTX whose kernels do nothing, too.
static int lacked_jit(struct table *table, int even_empty) {
    for (const struct row *row = table->rows; row < table->rows + rows_in(table); row++)
        if (row->kind == REFUSED && row->code == JIT_DISABLED &&
            (even_empty || row->empty < row->count))
            return 1;
    return 0;
}

static int is_worth_a_try_with_jit(struct run *run) {
    int ended_well = run->tries ? run->was_stopped : run->main.has_ended && !run->main.exit_code;
    return lacked_jit(run->table, !ended_well || !count_launches(run->table));
}

// Runs the canary: a kernel of PTX whose name no cache of the image can hold. `cache`, unless it
// is NULL, is a cache that the canary names as its own.
static void execute_canary(struct run *run, int jit, const char *cache) {
    static char program[PATH_SIZE + 8], name[64], variable[PATH_SIZE + 32];
    static struct workload canary = {.timeout = 120};
    if (!canary.command.count) {
        SET_TEXT(program, "%s/watch", job.folder);
        SET_TEXT(name, "canary_%d_%.0f", getpid(), now() * 1e6);
        add_word(&canary.command, program);
        add_word(&canary.command, "canary");
        add_word(&canary.command, name);
    }
    canary.variables = (struct words){0};
    if (cache) {
        SET_TEXT(variable, "CUDA_CACHE_PATH=%s", cache);
        add_word(&canary.variables, variable);
    }
    execute(run, &canary, canary.command, jit);
}

// Takes the first CUPTI that sees a refusal with JIT off, and a launch with it on.
static int choose_cupti(void) {
    static struct run run;
    for (int i = 0; i < job.cupti.count; i++) {
        cupti = job.cupti.each[i];
        execute_canary(&run, 0, NULL);
        report_run(&run, "canary", "canary");
        if (!lacked_jit(run.table, 1) || run.table->trouble[0])
            continue;
        execute_canary(&run, 1, NULL);
        report_run(&run, "canary", "canary");
        SET_TEXT(warm_cache, "%s", run.table->cache);
        if (count_launches(run.table) == 1)
            return 1;
    }
    return 0;
}

// Returns whether inject.so keeps this driver from a cache that a program names. The canary names
// a cache that holds its own PTX, compiled, and must be refused all the same.
static int can_replace_cache(void) {
    static struct run run;
    execute_canary(&run, 0, warm_cache);
    return run.table->had_own_cache && lacked_jit(run.table, 1) && !count_launches(run.table);
}

void run_workloads(void) {
    static struct run run;
    if (!job.workload_count)
        return;
    // An image that hides every GPU keeps doing so. The canaries are to show the watcher, though.
    const char *own_choice = getenv("CUDA_VISIBLE_DEVICES");
    char *hiding = hides_gpus() ? strdup(own_choice) : NULL;
    limit_to_chosen_gpu();
    if (!choose_cupti())
        return;
    if (hiding)
        setenv("CUDA_VISIBLE_DEVICES", hiding, 1);
    for (struct workload *each = job.workloads; each < job.workloads + job.workload_count; each++) {
        begin_event("starting");
        put_text("name", each->name);
        end_event();
        if (each->health_check.count && passes_with_no_server(&run, each))
            each->health_check.count = 0;
        execute(&run, each, command_of(each), 0);
        run.kept_own_cache = run.table->had_own_cache && !can_replace_cache();
        report_run(&run, "workload", each->name);
        if (!job.never_jit && is_worth_a_try_with_jit(&run)) {
            execute(&run, each, command_of(each), 1);
            report_run(&run, "workload", each->name);
        }
    }
}
