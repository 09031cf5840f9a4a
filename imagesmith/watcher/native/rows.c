// Adds rows to the table. Both `watch` and the injected library do that.
#include "table.h"

#include <limits.h>
#include <stdlib.h>

static uint64_t add_to_hash(uint64_t hash, const char *text) {
    do
        hash = (hash ^ (unsigned char)*text) * 0x100000001b3;
    while (*text++);
    return hash;
}

// Finds the row, or adds it. Two threads may each add the same row, and the reader sums them.
struct row *row_for(struct table *table, enum kind kind, const char *call, int code,
                    const char *library, const char *kernel) {
    static struct row dropped;
    char real[PATH_MAX];
    if (kind != MAPPED && realpath(library, real)) // the kernel lists mapped files by real paths
        library = real;
    uint64_t key = add_to_hash(kind * 1000 + code, call);
    key = add_to_hash(add_to_hash(key, library), kernel);
    for (int i = 0; i < rows_in(table); i++)
        if (table->rows[i].kind && table->rows[i].key == key)
            return &table->rows[i];

    int index = table->used > MOST_ROWS ? MOST_ROWS : table->used++;
    struct row *row = index < MOST_ROWS ? &table->rows[index] : &dropped;
    row->code = code;
    row->key = key;
    row->first = now();
    SET_TEXT(row->call, "%s", call);
    SET_TEXT(row->library, "%s", library);
    SET_TEXT(row->kernel, "%s", kernel);
    row->kind = kind;
    return row;
}

// Adds a row for each file that a process has mapped as code, except the watcher's own files.
void note_mapped_files(struct table *table, int process) {
    char line[PATH_MAX + 128];
    SET_TEXT(line, "/proc/%d/maps", process);
    FILE *maps = fopen(line, "re");
    if (!maps)
        return;
    while (fgets(line, sizeof line, maps)) {
        line[strcspn(line, "\n")] = 0;
        const char *path = strchr(line, '/');
        if (!path || !strstr(line, " r-xp ") || strstr(path, " (deleted)"))
            continue;
        if (!starts_with(path, table->folder))
            row_for(table, MAPPED, "", 0, path, "");
    }
    fclose(maps);
}
