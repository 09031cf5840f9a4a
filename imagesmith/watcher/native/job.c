// Reads the file `job` beside the program: keys and values in turn, each ended by a zero byte.
#include "watch.h"

struct job job;

char *read_file(const char *path, size_t *size) {
    FILE *file = fopen(path, "re");
    if (!file)
        return NULL;
    char *data = NULL;
    size_t used = 0, got;
    do {
        data = realloc(data, used + 65536 + 1);
        used += got = fread(data + used, 1, 65536, file);
    } while (got);
    fclose(file);
    data[used] = 0;
    if (size)
        *size = used;
    return data;
}

void add_word(struct words *words, char *word) {
    words->each = realloc(words->each, (words->count + 2) * sizeof *words->each);
    words->each[words->count++] = word;
    words->each[words->count] = NULL;
}

static void add_pattern(struct patterns *patterns, const char *pattern) {
    if (patterns->count < MOST_PATTERNS)
        SET_TEXT(patterns->each[patterns->count++], "%s", pattern);
}

static struct workload *last_workload(void) { return &job.workloads[job.workload_count - 1]; }

static void take(const char *key, char *value) {
    if (!strcmp(key, "token"))
        job.token = value;
    else if (!strcmp(key, "gpu"))
        job.gpu = value;
    else if (!strcmp(key, "find_arch"))
        job.find_arch = atoi(value);
    else if (!strcmp(key, "scratch"))
        job.scratch = value;
    else if (!strcmp(key, "driver_folder"))
        job.driver_folder = value;
    else if (!strcmp(key, "entrypoint"))
        add_word(&job.entrypoint, value);
    else if (!strcmp(key, "always_entrypoint"))
        job.always_entrypoint = 1;
    else if (!strcmp(key, "never_jit"))
        job.never_jit = 1;
    else if (!strcmp(key, "cupti"))
        add_word(&job.cupti, value);
    else if (!strcmp(key, "cache"))
        add_word(&job.caches, value);
    else if (!strcmp(key, "from_node"))
        add_word(&job.variables, value);
    else if (!strcmp(key, "program"))
        add_word(&job.programs, value);
    else if (!strcmp(key, "by_design"))
        add_pattern(&job.by_design, value);
    else if (!strcmp(key, "workload")) {
        job.workloads = realloc(job.workloads, ++job.workload_count * sizeof *job.workloads);
        *last_workload() = (struct workload){.name = value};
    } else if (!strcmp(key, "command"))
        add_word(&last_workload()->command, value);
    else if (!strcmp(key, "exercise"))
        add_word(&last_workload()->exercise, value);
    else if (!strcmp(key, "health_check"))
        add_word(&last_workload()->health_check, value);
    else if (!strcmp(key, "variable")) {
        add_word(&last_workload()->variables, value);
        if (strchr(value, '='))
            add_word(&job.variables, value);
    } else if (!strcmp(key, "timeout"))
        last_workload()->timeout = strtoull(value, NULL, 10);
}

void read_job(void) {
    char path[PATH_SIZE + 8];
    size_t size;
    if (readlink("/proc/self/exe", job.folder, sizeof job.folder - 1) > 0)
        *strrchr(job.folder, '/') = 0;
    SET_TEXT(path, "%s/job", job.folder);
    char *data = read_file(path, &size);
    if (!data) {
        perror(path);
        exit(1);
    }
    for (char *key = data; key < data + size;) {
        char *value = key + strlen(key) + 1;
        take(key, value);
        key = value + strlen(value) + 1;
    }
}
