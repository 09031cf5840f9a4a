// Prints events as the suite does: the job's token, then JSON, on one line.
#include "watch.h"

static int is_first;

static void quote(const char *text) {
    putchar('"');
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        if (*at < ' ' || *at == '"' || *at == '\\')
            printf("\\u%04x", *at);
        else
            putchar(*at);
    }
    putchar('"');
}

static void put_key(const char *key) {
    if (!is_first)
        putchar(',');
    is_first = 0;
    if (key)
        printf("\"%s\":", key);
}

void begin_event(const char *name) {
    printf("\n%s {\"event\":\"%s\"", job.token, name);
    is_first = 0;
}

void put_text(const char *key, const char *text) {
    put_key(key);
    if (text)
        quote(text);
    else
        printf("null");
}

void put_number(const char *key, double number) {
    put_key(key);
    printf(number == (int64_t)number ? "%.0f" : "%.3f", number);
}

void put_flag(const char *key, int flag) {
    put_key(key);
    printf(flag ? "true" : "false");
}

void put_words(const char *key, const struct words *words) {
    put_open(key, '[');
    for (int i = 0; i < words->count; i++)
        put_text(NULL, words->each[i]);
    put_close(']');
}

void put_open(const char *key, char bracket) {
    put_key(key);
    putchar(bracket);
    is_first = 1;
}

void put_close(char bracket) {
    putchar(bracket);
    is_first = 0;
}

void end_event(void) {
    printf("}\n");
    fflush(stdout);
}
