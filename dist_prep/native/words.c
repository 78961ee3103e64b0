/* Runs of words: their hashes, and a filter for them. See words.h. */
#include "words.h"

#define RUN_BASE 0x9e3779b97f4a7c15u /* a run's hash is a polynomial in this */
#define FETCHED_AHEAD 24
#define HIGH_BITS 0x8080808080808080u

int words_prepare(Words *w, const u32 *table, size_t size) {
    w->table = table;
    w->folded = malloc(2 * size + 2 * PADDING);
    w->hashes = malloc((size + 1) * sizeof(u64));
    return w->folded && w->hashes ? 0 : -1;
}

void words_release(Words *w) {
    free(w->folded);
    free(w->hashes);
}

static int is_ascii_block(const u8 *at) {
    return !((load64(at) | load64(at + 8) | load64(at + 16) | load64(at + 24)) & HIGH_BITS);
}

int needs_nfkc(const u32 *table, const u8 *text, size_t size) {
    const u8 *const end = text + size;
    u32 marks = 0;
    while (text < end && !(marks & NEEDS_NFKC)) {
        const u8 *const stop = end - text < 32 ? end : text + 32;
        if (stop - text == 32 && is_ascii_block(text)) {
            text = stop;
        }
        while (text < stop) {
            marks |= table[take_utf8(&text)];
        }
    }
    return (marks & NEEDS_NFKC) != 0;
}

static int is_in_a_link(u8 byte) {
    return byte > ' ' && byte < 127 && byte != '"' && byte != '<' && byte != '>';
}

/* The "://" of the next link, or NULL. */
static const u8 *next_link(const u8 *at, const u8 *end) {
    while ((at = memchr(at, ':', end - at)) && end - at >= 3) {
        if (at[1] == '/' && at[2] == '/') {
            return at;
        }
        at++;
    }
    return NULL;
}

size_t fold_without_links(Words *w, const u8 *text, size_t size) {
    const u8 *const end = text + size;
    u8 *to = w->folded;
    for (const u8 *colon; (colon = next_link(text, end));) {
        const u8 *scheme = colon;
        while (scheme > text && (u8)((scheme[-1] | 32) - 'a') < 26) {
            scheme--;
        }
        to += vector->fold_text(w->table, text, scheme, to);
        *to++ = ' ';
        for (text = colon; text < end && is_in_a_link(*text);) {
            text++;
        }
    }
    return to - w->folded + vector->fold_text(w->table, text, end, to);
}

size_t hash_runs(const u64 *words, size_t count, size_t length, u64 *runs) {
    assert(length);
    if (count < length) {
        return 0;
    }
    u64 run = 0;
    u64 weight_of_first = 1;
    for (size_t n = 0; n + 1 < length; n++) {
        run = run * RUN_BASE + words[n];
        weight_of_first *= RUN_BASE;
    }
    for (size_t n = 0; n + length <= count; n++) {
        const u64 whole = run * RUN_BASE + words[n + length - 1];
        run = whole - words[n] * weight_of_first;
        runs[n] = whole;
    }
    return count - length + 1;
}

/* recipe/leaks/runs.py sets the same bits. */
size_t pass_filter(const u64 *hashes, size_t count, const u64 *filter, int bits, u64 *to) {
    const int shift = 64 - bits;
    size_t passed = 0;
    for (size_t n = 0; n < count && n < FETCHED_AHEAD; n++) {
        __builtin_prefetch(filter + (hashes[n] >> shift));
    }
    for (size_t n = 0; n < count; n++) {
        if (n + FETCHED_AHEAD < count) {
            __builtin_prefetch(filter + (hashes[n + FETCHED_AHEAD] >> shift));
        }
        const u64 hash = hashes[n];
        const u64 word = filter[hash >> shift];
        if (word >> (hash & 63) & word >> (hash >> 6 & 63) & word >> (hash >> 12 & 63) &
            word >> (hash >> 18 & 63) & 1) {
            to[passed++] = hash;
        }
    }
    return passed;
}
