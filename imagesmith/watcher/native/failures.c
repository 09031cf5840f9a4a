// Notes each call that failed, and what the program did around it. That shows whether work was
// lost, whichever library made the call.
#include "inject.h"

#include <limits.h>

enum { UNLOADING = 4, NOT_FOUND = 500 }; // errors: the process is ending; no such name
enum { MOST_PENDING = 256 };

// Failures whose meaning depends on what their thread does next.
struct pending {
    int count;
    struct row *rows[MOST_PENDING];
};

__thread int open_questions; // calls that ask the runtime about a kernel, and have not returned

// A program that fetches kernels when it needs them launches each before it fetches the next.
// A program that fetches several with no launch between them is finding out which kernels exist.
enum { KERNELS_OF_A_SURVEY = 2 };
static __thread struct {
    int fetched; // since the thread's last launch
    struct pending failures;
} survey;

// A tuner launches its next candidate from the same loop, and starts a new timer for it. It reads
// no time for the candidate that failed. A program that ignores the failure does not act like that.
static __thread struct {
    struct pending failures;
    enum role role; // of the first failed call: the driver's launch, or else the runtime's
    uint64_t stack; // of that call
    int has_retried, marks;
} tuning;

static struct row *_Atomic refused_module;

static void add_pending(struct pending *pending, struct row *row) {
    if (pending->count < MOST_PENDING)
        pending->rows[pending->count++] = row;
}

static void note_failed_launch(struct row *row, enum role role) {
    if (!tuning.failures.count) {
        tuning.role = role;
        tuning.stack = hash_of_stack();
    } else if (role == tuning.role && hash_of_stack() != tuning.stack) {
        tuning.failures.count = 0;
        tuning.stack = hash_of_stack();
    }
    tuning.has_retried = 0;
    tuning.marks = 0;
    add_pending(&tuning.failures, row);
}

// Follows what a thread does after a failed launch, until it is clear whether the thread tunes.
static void follow_tuning(enum role role) {
    if (role == MARK_TIME) {
        tuning.marks++;
    } else if (role == tuning.role && !tuning.has_retried) {
        tuning.has_retried = 1;
        if (hash_of_stack() != tuning.stack)
            tuning.failures.count = 0;
    } else if (role == READ_TIME) {
        if (tuning.has_retried && tuning.marks >= 2)
            for (int i = 0; i < tuning.failures.count; i++)
                tuning.failures.rows[i]->tuned++;
        tuning.failures.count = 0;
    }
}

static void excuse_survey(void) {
    if (survey.fetched < KERNELS_OF_A_SURVEY)
        return;
    for (int i = 0; i < survey.failures.count; i++)
        survey.failures.rows[i]->asked++;
    survey.failures.count = 0;
}

static void end_survey(void) {
    survey.fetched = 0;
    survey.failures.count = 0;
}

void note_failure(const struct call *call, enum role role) {
    int error = *call->result;
    int is_launch = role == LAUNCH || role == RUNTIME_LAUNCH;
    if (error == UNLOADING || (role == LOOKUP && error == NOT_FOUND))
        return;
    if (role == MARK_TIME || role == READ_TIME) // programs poll with these
        return;
    const char *kernel = role == LOOKUP ? call->parameters[2] : NULL;
    if (is_launch)
        kernel = call->kernel;
    struct row *row = row_for(table, REFUSED, call->name, error, caller(), kernel ? kernel : "");
    row->count++;
    row->last = now();

    if (is_launch) {
        end_survey();
        note_failed_launch(row, role);
    } else if (open_questions) {
        row->asked++;
    } else if (role == LOOKUP) {
        add_pending(&survey.failures, row);
        excuse_survey();
    } else if (role == LOAD || role == LOAD_FILE) {
        row->empty += role == LOAD && is_empty_ptx(call->parameters[1]);
        row->is_replaced = 0;
        refused_module = row;
    }
}

// Notes that the library whose module was last refused has loaded another, if it has.
static void note_replacement(void) {
    char real[PATH_MAX];
    struct row *row = refused_module;
    if (row && realpath(caller(), real) && !strcmp(real, row->library)) {
        row->is_replaced = 1;
        refused_module = NULL;
    }
}

void note_success(const struct call *call, enum role role) {
    if (tuning.failures.count)
        follow_tuning(role);
    if (role == LAUNCH) {
        end_survey();
    } else if (role == LOOKUP && !open_questions) {
        survey.fetched++;
        excuse_survey();
    } else if (starts_with(call->name, "cuModuleLoad")) { // the runtime loads libraries by itself
        note_replacement();
    }
}

// Notes the error of one of the watcher's own calls, if the error says that a kernel has faulted.
void note_fault(const char *call, int error) {
    enum { FIRST_FAULT = 700, LAST_FAULT = 719 };
    if (error >= FIRST_FAULT && error <= LAST_FAULT)
        row_for(table, REFUSED, call, error, program, "")->count++;
}
