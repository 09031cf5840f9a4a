// Prints what the table holds of one run, as the event that model/watched.py describes.
#include "watch.h"

enum { MOST_REFUSALS = 100, MOST_KERNELS = 2000 };

// The libraries that a certificate lists as CUDA's. No verdict depends on these names.
static const struct patterns OF_CUDA = {10,
                                        {"libcuda*", "libcublas*", "libcudnn*", "libcufft*",
                                         "libcurand*", "libcusolver*", "libcusparse*", "libnccl*",
                                         "libnvrtc*", "libnvJitLink*"}};

#define EACH_ROW(row, table, wanted)                                                               \
    for (const struct row *row = (table)->rows; row < (table)->rows + rows_in(table); row++)       \
        if (row->kind == (wanted))

uint64_t count_launches(struct table *table) {
    uint64_t sum = 0;
    EACH_ROW(row, table, LAUNCHED) {
        sum += row->count;
    }
    return sum;
}

static int is_first_of_library(struct table *table, const struct row *row) {
    for (const struct row *earlier = row - 1; earlier >= table->rows; earlier--)
        if (earlier->kind == row->kind && !strcmp(earlier->library, row->library))
            return 0;
    return 1;
}

static void put_launches_of_library(struct run *run, const struct row *first) {
    uint64_t count = 0, kernels = 0;
    EACH_ROW(row, run->table, LAUNCHED) {
        if (!strcmp(row->library, first->library)) {
            count += row->count;
            kernels++;
        }
    }
    put_open(NULL, '{');
    put_text("library", first->library);
    put_number("count", count);
    put_number("kernels", kernels);
    put_text("first_kernel", first->kernel);
    put_number("first_seconds", first->first - run->clock.began);
    put_close('}');
}

static void put_launches(struct run *run) {
    put_open("launches", '[');
    EACH_ROW(row, run->table, LAUNCHED) {
        if (is_first_of_library(run->table, row))
            put_launches_of_library(run, row);
    }
    put_close(']');
}

// Lists the kernels that were launched, unless there are too many. A part would mislead `diff`.
static void put_kernels(struct table *table) {
    int count = 0;
    EACH_ROW(row, table, LAUNCHED) {
        count++;
    }
    if (count > MOST_KERNELS)
        return;
    put_open("kernels", '[');
    EACH_ROW(row, table, LAUNCHED) {
        put_text(NULL, row->kernel);
    }
    put_close(']');
}

// Returns whether a kernel was launched. Any kernel may have been, within a graph.
static int may_have_run(struct table *table, const char *kernel) {
    EACH_ROW(row, table, LAUNCHED) {
        if (!strcmp(row->kernel, kernel) || !strcmp(row->kernel, GRAPH_NAME))
            return 1;
    }
    return 0;
}

static void put_jitted_file(struct table *table, const struct row *first) {
    int launched = 0;
    EACH_ROW(row, table, JITTED) {
        if (!strcmp(row->library, first->library))
            launched += !row->kernel[0] || may_have_run(table, row->kernel);
    }
    put_open(NULL, '{');
    put_text("file", first->library);
    put_number("launched", launched);
    put_close('}');
}

static void put_jitted(struct table *table) {
    put_open("jitted", '[');
    EACH_ROW(row, table, JITTED) {
        if (is_first_of_library(table, row))
            put_jitted_file(table, row);
    }
    put_close(']');
}

static void put_refusal(struct run *run, const struct row *row) {
    put_open(NULL, '{');
    put_text("call", row->call);
    put_number("code", row->code);
    put_text("library", row->library);
    put_text("kernel", row->kernel);
    put_number("count", row->count);
    put_flag("replaced", row->is_replaced);
    put_flag("asked", row->asked >= row->count);
    put_flag("tuned", row->tuned >= row->count);
    put_flag("empty", row->empty >= row->count);
    put_flag("after_last_launch", row->last >= run->last_launch);
    put_close('}');
}

static int lost_no_work(const struct row *row) {
    return row->asked >= row->count || row->tuned >= row->count || row->empty >= row->count;
}

// Lists the failed calls. Those that lost no work come last, and may be left out.
static void put_refusals(struct run *run) {
    int count = 0;
    put_open("refusals", '[');
    EACH_ROW(row, run->table, REFUSED) {
        if (!lost_no_work(row) && count++ < MOST_REFUSALS)
            put_refusal(run, row);
    }
    int has_overflowed = count > MOST_REFUSALS || run->table->used > MOST_ROWS;
    EACH_ROW(row, run->table, REFUSED) {
        if (lost_no_work(row) && count++ < 2 * MOST_REFUSALS)
            put_refusal(run, row);
    }
    put_close(']');
    put_flag("overflowed", has_overflowed);
}

// Lists the files in the rows of a kind: those that fit the patterns, or all if there are none.
static void put_files(const char *key, struct table *table, enum kind kind,
                      const struct patterns *patterns) {
    put_open(key, '[');
    EACH_ROW(row, table, kind) {
        if (!patterns || matches(patterns, row->library))
            put_text(NULL, row->library);
    }
    put_close(']');
}

static void put_use_of_gpu(struct table *table) {
    put_open("gpus", '[');
    EACH_ROW(row, table, GPU) {
        put_text(NULL, row->kernel);
    }
    put_close(']');
    if (table->timed)
        put_number("busy_microseconds", table->busy_ns / 1000);
    put_number("peak_memory", table->peak_memory);
    put_flag("left_kernels", table->left_kernels);
}

static void put_exercise(struct run *run) {
    put_open("exercise", '{');
    put_number("tries", run->tries);
    put_number("launches", count_launches(run->table) - run->before_exercise);
    put_flag("stopped_server", run->was_stopped);
    if (run->health_check)
        put_words("health_check", run->health_check);
    put_ending(&run->exercise);
    put_close('}');
}

static void put_times(struct run *run) {
    const struct clock *clock = &run->clock;
    put_number("seconds", clock->last - clock->began);
    put_number("starved", clock->starved);
    if (run->last_work)
        put_number("idle", clock->last > run->last_work ? clock->last - run->last_work : 0);
}

void report_run(struct run *run, const char *event, const char *name) {
    struct table *table = run->table;
    begin_event(event);
    put_text("name", name);
    put_text("cupti", run->cupti);
    put_flag("jit", table->jit);
    put_words("command", &run->command);
    put_times(run);
    put_flag("left_processes", run->left_processes);
    put_ending(&run->main);
    put_number("printed_since_launch", run->main.printed - run->printed_before_launch);
    put_flag("tried_network", run->unsent_packets > 0);
    put_number("processes", table->processes);
    put_flag("intact", !table->changed_jit && !run->kept_own_cache);
    put_text("trouble", table->trouble);
    put_number("cupti_error", table->cupti_error);
    put_text("unwatched", run->clock.unwatched);
    put_launches(run);
    put_kernels(table);
    put_refusals(run);
    put_use_of_gpu(table);
    put_files("compiled", table, COMPILED, NULL);
    put_files("loaded", table, MAPPED, &OF_CUDA);
    put_files("mapped", table, MAPPED, NULL);
    if (table->jit)
        put_jitted(table);
    if (run->tries)
        put_exercise(run);
    end_event();
}
