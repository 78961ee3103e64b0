/* See fasttext.h. The hashes are fastText's own. */
#include "fasttext.h"

#include <math.h>
#include <stddef.h>

#define HASH_START 2166136261u
#define RUN_FACTOR 116049371
#define AT_ONCE 64 /* words or rows, whose reads from memory overlap */
#define LINE_END "</s>"
#define LABEL "__label__"

INLINE u32 hash_on(u32 hash, u8 byte) {
    return (hash ^ (u32)(int8_t)byte) * 16777619;
}

INLINE u32 hash_of(const u8 *word, size_t size) {
    u32 hash = HASH_START;
    for (size_t at = 0; at < size; at++) {
        hash = hash_on(hash, word[at]);
    }
    return hash;
}

INLINE size_t first_place(u32 hash, size_t size) {
    return (hash * 0x9e3779b97f4a7c15u >> 32) & (size - 1);
}

void index_entries(const Strings *entries, int32_t *index, size_t size) {
    memset(index, 0xff, size * sizeof *index);
    for (int64_t n = entries->count - 1; n >= 0; n--) {
        const int64_t start = entries->bounds[n];
        size_t at =
            first_place(hash_of(entries->data + start, entries->bounds[n + 1] - start), size);
        while (index[at] >= 0) {
            at = (at + 1) & (size - 1);
        }
        index[at] = n;
    }
}

static int64_t entry_of(const FastText *m, const u8 *word, size_t size, u32 hash) {
    for (size_t at = first_place(hash, m->index_size);; at = (at + 1) & (m->index_size - 1)) {
        const int64_t n = m->index[at];
        if (n < 0 || ((size_t)(m->entries.bounds[n + 1] - m->entries.bounds[n]) == size &&
                      !memcmp(m->entries.data + m->entries.bounds[n], word, size))) {
            return n;
        }
    }
}

/* Rows wait here while they are fetched. */
typedef struct {
    const FastText *m;
    float *sum;
    size_t count, waiting;
    const float *rows[AT_ONCE];
} Adder;

static void flush(Adder *a) {
    vector->add_rows(a->rows, a->waiting, a->m->width, a->sum);
    a->waiting = 0;
}

INLINE void add_row(Adder *a, size_t number) {
    const float *const row = a->m->rows + number * a->m->width;
    for (int64_t at = 0; at < a->m->width; at += 16) {
        __builtin_prefetch(row + at);
    }
    a->rows[a->waiting++] = row;
    a->count++;
    if (a->waiting == AT_ONCE) {
        flush(a);
    }
}

INLINE void add_bucket(Adder *a, size_t bucket) {
    const FastText *const m = a->m;
    if (!m->pruned_to) {
        add_row(a, m->words + bucket);
    } else if (m->is_kept[bucket / 8] >> bucket % 8 & 1) {
        add_row(a, m->words + m->pruned_to[bucket]);
    }
}

/* Those of "<word>", whose brackets stand at -1 and at `size`. */
static void add_subwords(Adder *a, const u8 *word, ptrdiff_t size) {
    const FastText *const m = a->m;
    const u64 inverse = ~(u64)0 / (u32)m->buckets + 1; /* for a remainder without a division */
    for (ptrdiff_t start = -1; start < size; start++) {
        if (start >= 0 && (word[start] & 0xc0) == 0x80) {
            continue;
        }
        u32 hash = HASH_START;
        ptrdiff_t at = start;
        for (int64_t length = 1; length <= m->most_subword && at <= size; length++) {
            do {
                hash = hash_on(hash, at < 0 ? '<' : at < size ? word[at] : '>');
            } while (++at < size && (word[at] & 0xc0) == 0x80);
            if (length >= m->least_subword && (length > 1 || start >= 0)) {
                add_bucket(a, (__uint128_t)(inverse * hash) * (u32)m->buckets >> 64);
            }
        }
    }
}

INLINE int is_the_same(const u8 *word, size_t size, const char *other) {
    return size == strlen(other) && !memcmp(word, other, size);
}

#define NO_WORD (~(u32)0) /* in place of a count of rows */

/* A label is no word, as in the library. Neither is "</s>", at which the library stops reading. */
static void sum_word(const FastText *m, const u8 *word, size_t size, CachedWord *to) {
    to->hash = hash_of(word, size);
    const int64_t entry = entry_of(m, word, size, to->hash);
    const int is_label = entry < 0 ? size >= strlen(LABEL) && !memcmp(word, LABEL, strlen(LABEL))
                                   : entry >= m->words;
    Adder a;
    a.m = m;
    a.sum = memset(to->sum, 0, m->width * sizeof(float));
    a.count = a.waiting = 0;
    if (is_label || is_the_same(word, size, LINE_END)) {
        to->rows = NO_WORD;
        return;
    }
    if (entry >= 0) {
        add_row(&a, entry);
    }
    if (m->most_subword > 0) {
        add_subwords(&a, word, size);
    }
    flush(&a);
    to->rows = a.count;
}

typedef struct {
    const u8 *start;
    size_t size;
    u64 key[CACHED_WORD / 8];
    CachedWord *slot; /* NULL if it is too long for one */
} Word;

INLINE int is_gap(u8 byte) {
    return byte <= ' ' && (byte == ' ' || !byte || (byte >= 9 && byte <= 13));
}

INLINE const u8 *word_end(const u8 *at, const u8 *end) {
    while (end - at >= 8) { /* to the first byte that is a space or below it */
        const u64 bytes = load64(at),
                  low = (bytes - 0x2121212121212121u) & ~bytes & 0x8080808080808080u;
        at += low ? __builtin_ctzll(low) / 8 : 8;
        if (low && is_gap(*at)) {
            return at;
        }
        at += low != 0;
    }
    while (at < end && !is_gap(*at)) {
        at++;
    }
    return at;
}

/* Finds up to AT_ONCE words, and starts to fetch their slots. */
static size_t next_words(const FastText *m, const u8 **from, const u8 *end, Word *words) {
    static const u64 ONES_THEN_ZEROS[6] = {~0ull, ~0ull, ~0ull};
    size_t count = 0;
    const u8 *at = *from;
    for (; at < end && count < AT_ONCE; at += at < end) {
        Word *const word = words + count;
        word->start = at;
        word->size = (at = word_end(at, end)) - word->start;
        word->slot = NULL;
        if (word->size && word->size <= CACHED_WORD && end - word->start >= CACHED_WORD) {
            const u8 *const mask = (const u8 *)ONES_THEN_ZEROS + CACHED_WORD - word->size;
            for (int n = 0; n < CACHED_WORD / 8; n++) {
                word->key[n] = load64(word->start + 8 * n) & load64(mask + 8 * n);
            }
            const u64 hash = fold(word->key[0], word->key[1] + word->key[2]);
            word->slot = (CachedWord *)(m->cache + (hash & (m->cache_slots - 1)) * slot_size(m));
            for (size_t line = 0; line < slot_size(m); line += 64) {
                __builtin_prefetch((u8 *)word->slot + line);
            }
        }
        count += word->size != 0;
    }
    *from = at;
    return count;
}

/* `open` has the hashes of the runs that the next word may lengthen, the newest first. */
INLINE void add_runs(Adder *a, u64 *open, int64_t *count, u32 word) {
    const u64 hash = (u64)(int64_t)(int32_t)word;
    for (int64_t n = *count; n > 0; n--) {
        open[n] = open[n - 1] * RUN_FACTOR + hash;
        add_bucket(a, open[n] % (u64)a->m->buckets);
    }
    open[0] = hash;
    *count += *count + 1 < a->m->longest_run;
}

int text_vector(const FastText *m, const u8 *text, size_t size, double *mean) {
    u8 *const room = calloc(2 * slot_size(m) + (m->longest_run + 1) * sizeof(u64), 1);
    if (!room) {
        return -1;
    }
    CachedWord *const uncached = (CachedWord *)room;
    u64 *const open_runs = (u64 *)(room + 2 * slot_size(m));
    Adder a = {m, (float *)(room + slot_size(m)), 0, 0, {0}};
    int64_t runs = 0;
    memset(mean, 0, m->width * sizeof *mean);
    const u8 *const end = text + size;
    for (int is_over = 0; !is_over;) {
        Word words[AT_ONCE];
        const size_t count = next_words(m, &text, end, words);
        for (const Word *word = words; word < words + count; word++) {
            CachedWord *const found = word->slot ? word->slot : uncached;
            if (!word->slot || memcmp(found->word, word->key, CACHED_WORD)) {
                sum_word(m, word->start, word->size, found);
                memcpy(found->word, word->key, word->slot ? CACHED_WORD : 0);
            }
            if (found->rows != NO_WORD) {
                const float *const sum = found->sum;
                vector->add_rows(&sum, 1, m->width, a.sum);
                a.count += found->rows;
                add_runs(&a, open_runs, &runs, found->hash);
            }
        }
        if ((is_over = text == end)) {
            const u32 hash = hash_of((const u8 *)LINE_END, strlen(LINE_END));
            const int64_t entry = entry_of(m, (const u8 *)LINE_END, strlen(LINE_END), hash);
            if (entry >= 0 && entry < m->words) {
                add_row(&a, entry);
            }
            add_runs(&a, open_runs, &runs, hash);
        }
        flush(&a);
        for (int64_t at = 0; at < m->width; at++) { /* a long text would outgrow a float */
            mean[at] += a.sum[at];
            a.sum[at] = 0;
        }
    }
    for (int64_t at = 0; at < m->width; at++) {
        mean[at] = a.count ? mean[at] / a.count : NAN;
    }
    free(room);
    return 0;
}
