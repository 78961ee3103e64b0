/* See fasttext.h. The hashes are fastText's own. */
#include "fasttext.h"

#include <math.h>
#include <stddef.h>

#define HASH_START 2166136261u
#define RUN_FACTOR 116049371
#define AT_ONCE 64 /* words or rows, whose reads from memory overlap */
#define BLOCK 64   /* bytes whose gaps are found at a time */
#define AFTER_AN_ENTRY 10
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

/* In the file, each entry has a zero, eight bytes of its count and one of its kind after it. */
int find_entries(const u8 *data, size_t size, int64_t *stops, size_t count) {
    for (size_t n = 0, at = 0; n < count; n++) {
        const u8 *const end = memchr(data + at, 0, size - at);
        if (!end || (at = end - data + AFTER_AN_ENTRY) > size) {
            return -1;
        }
        stops[n] = end - data;
    }
    return 0;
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
    size_t count, waiting; /* of the model's rows in the sum, and of the places in `rows` */
    const u8 *rows[AT_ONCE];
} Adder;

static void flush(Adder *a) {
    vector->add_rows(a->rows, a->waiting, a->m->width, a->sum);
    a->waiting = 0;
}

/* `numbers` are the sum of `count` rows. */
INLINE void add_sum(Adder *a, const void *numbers, size_t count) {
    a->rows[a->waiting++] = numbers;
    a->count += count;
    if (a->waiting == AT_ONCE) {
        flush(a);
    }
}

INLINE void add_row(Adder *a, size_t number) {
    const size_t size = a->m->width * sizeof(float);
    const u8 *const row = a->m->rows + number * size;
    for (size_t at = 0; at < size; at += 64) {
        __builtin_prefetch(row + at);
    }
    __builtin_prefetch(row + size - 1);
    add_sum(a, row, 1);
}

INLINE int has_a_row(const FastText *m, u32 bucket) {
    return !m->kept || (m->kept[bucket / 32].bits >> bucket % 32 & 1);
}

/* For a bucket that has one. */
INLINE size_t row_of(const FastText *m, u32 bucket) {
    if (!m->kept) {
        return m->words + bucket;
    }
    const Kept some = m->kept[bucket / 32];
    return m->words + some.before + count_bits(some.bits & ((1u << bucket % 32) - 1));
}

/* Whether a bucket has a row is hard to foresee, so those that do are picked with no branch. */
static void add_buckets(Adder *a, u32 *buckets, size_t count) {
    size_t kept = 0;
    for (size_t n = 0; n < count; n++) {
        const u32 bucket = buckets[n];
        buckets[kept] = bucket;
        kept += has_a_row(a->m, bucket);
    }
    for (size_t n = 0; n < kept; n++) {
        add_row(a, row_of(a->m, buckets[n]));
    }
}

INLINE int is_inner(u8 byte) {
    return (byte & 0xc0) == 0x80;
}

/* Those of a word that stands between its brackets. A bracket alone is none. */
static void add_subwords(Adder *a, const u8 *word, size_t size) {
    const FastText m = *a->m;
    const u64 inverse = ~(u64)0 / (u32)m.buckets + 1; /* for a remainder without a division */
    u32 buckets[2 * LONGEST_SUBWORD];
    size_t count = 0;
    for (size_t start = 0; start + 1 < size; start++) {
        if (is_inner(word[start])) {
            continue;
        }
        u32 hash = HASH_START;
        size_t at = start;
        for (int64_t length = 1; length <= m.most_subword && at < size; length++) {
            do {
                hash = hash_on(hash, word[at]);
            } while (is_inner(word[++at]) && at < size);
            const u32 bucket = (__uint128_t)(inverse * hash) * (u32)m.buckets >> 64;
            if (m.kept) {
                __builtin_prefetch(m.kept + bucket / 32);
            }
            buckets[count] = bucket;
            count += (length >= m.least_subword) & (at > 1);
        }
        if (count >= LONGEST_SUBWORD) {
            add_buckets(a, buckets, count);
            count = 0;
        }
    }
    add_buckets(a, buckets, count);
}

INLINE int is_the_same(const u8 *word, size_t size, const char *other) {
    return size == strlen(other) && !memcmp(word, other, size);
}

#define NO_WORD (-2) /* in place of a count of rows, or of an entry */

/* A label is no word, as in the library. Neither is "</s>", at which the library stops reading.
 * The gaps on both sides of the word are overwritten. */
static void learn_word(const FastText *m, u8 *word, size_t size, CachedWord *to) {
    to->hash = hash_of(word, size);
    const int64_t entry = entry_of(m, word, size, to->hash);
    const int is_label = entry < 0 ? size >= strlen(LABEL) && !memcmp(word, LABEL, strlen(LABEL))
                                   : entry >= m->words;
    if (is_label || is_the_same(word, size, LINE_END)) {
        to->rows = NO_WORD;
        return;
    }
    if (m->most_subword <= 0) {
        to->entry = entry;
        return;
    }
    Adder a;
    a.m = m;
    a.sum = memset(to->sum, 0, m->width * sizeof(float));
    a.count = a.waiting = 0;
    if (entry >= 0) {
        add_row(&a, entry);
    }
    word[-1] = '<';
    word[size] = '>';
    add_subwords(&a, word - 1, size + 2);
    flush(&a);
    to->rows = a.count;
}

typedef struct {
    u8 *start;
    size_t size;
    u64 key[CACHED_WORD / 8];
    CachedWord *slot; /* NULL if it is too long for one */
} Word;

/* Makes a word's key, and starts to fetch its slot. */
INLINE void begin_word(const FastText *m, u8 *start, size_t size, Word *word) {
    static const u64 ONES_THEN_ZEROS[6] = {~0ull, ~0ull, ~0ull};
    word->start = start;
    word->size = size;
    word->slot = NULL;
    if (UNLIKELY(size > CACHED_WORD)) {
        return;
    }
    const u8 *const mask = (const u8 *)ONES_THEN_ZEROS + CACHED_WORD - size;
    for (int n = 0; n < CACHED_WORD / 8; n++) {
        word->key[n] = load64(start + 8 * n) & load64(mask + 8 * n);
    }
    const u64 hash = fold(word->key[0], word->key[1] + word->key[2]);
    u8 *const slot = m->cache + (hash & (m->cache_slots - 1)) * slot_size(m);
    __builtin_prefetch(slot);
    __builtin_prefetch(slot + slot_size(m) - 1);
    word->slot = (CachedWord *)slot;
}

typedef struct {
    u8 *block, *end; /* gaps follow the end */
    u8 *open;        /* the start of a word that has not ended yet, or NULL */
} Scan;

/* Finds AT_ONCE words or a few more, unless the text ends first. */
static size_t next_words(const FastText *m, Scan *scan, Word *words) {
    size_t count = 0;
    for (; scan->block <= scan->end && count < AT_ONCE; scan->block += BLOCK) {
        const u64 gaps = vector->mark_gaps(scan->block), after_gaps = gaps << 1 | !scan->open;
        u64 starts = ~gaps & after_gaps;
        for (u64 stops = gaps & ~after_gaps; stops; stops &= stops - 1) {
            u8 *const start = scan->open ? scan->open : scan->block + __builtin_ctzll(starts);
            starts &= starts - !scan->open;
            scan->open = NULL;
            begin_word(m, start, scan->block + __builtin_ctzll(stops) - start, words + count++);
        }
        scan->open = starts ? scan->block + __builtin_ctzll(starts) : scan->open;
    }
    return count;
}

/* The hashes of the runs that the next word may lengthen, the newest first. */
typedef struct {
    u64 hashes[LONGEST_WORD_RUN];
    int64_t count;
} OpenRuns;

INLINE void add_runs(Adder *a, OpenRuns *open, u32 word) {
    const u64 hash = (u64)(int64_t)(int32_t)word;
    for (int64_t n = open->count; n > 0; n--) {
        open->hashes[n] = open->hashes[n - 1] * RUN_FACTOR + hash;
        const u32 bucket = open->hashes[n] % (u64)a->m->buckets;
        if (has_a_row(a->m, bucket)) {
            add_row(a, row_of(a->m, bucket));
        }
    }
    open->hashes[0] = hash;
    open->count += open->count + 1 < a->m->longest_run;
}

INLINE int is_in_its_slot(const Word *word) {
    const u64 *const held = word->slot->word;
    return !((held[0] ^ word->key[0]) | (held[1] ^ word->key[1]) | (held[2] ^ word->key[2]));
}

/* `spare` stands in for the slot of a word that has none. */
INLINE void add_word(Adder *a, OpenRuns *open, const Word *word, CachedWord *spare) {
    const FastText *const m = a->m;
    CachedWord *const found = word->slot ? word->slot : spare;
    if (UNLIKELY(!word->slot || !is_in_its_slot(word))) {
        if (m->most_subword > 0) {
            flush(a); /* the slot's old sum may be waiting */
        }
        learn_word(m, word->start, word->size, found);
        memcpy(found->word, word->key, word->slot ? CACHED_WORD : 0);
    }
    if (found->rows == NO_WORD) {
        return;
    }
    if (m->most_subword > 0) {
        add_sum(a, found->sum, found->rows);
    } else if (found->entry >= 0) {
        add_row(a, found->entry);
    }
    add_runs(a, open, found->hash);
}

static void add_line_end(Adder *a, OpenRuns *open) {
    const u32 hash = hash_of((const u8 *)LINE_END, strlen(LINE_END));
    const int64_t entry = entry_of(a->m, (const u8 *)LINE_END, strlen(LINE_END), hash);
    if (entry >= 0 && entry < a->m->words) {
        add_row(a, entry);
    }
    add_runs(a, open, hash);
}

int text_vector(const FastText *m, const u8 *text, size_t size, double *mean) {
    const size_t sum_size = m->width * sizeof(float);
    u8 *const room = malloc(slot_size(m) + sum_size + 1 + size + PADDING);
    if (!room) {
        return -1;
    }
    u8 *const copy = memcpy(room + slot_size(m) + sum_size + 1, text, size);
    memset(copy + size, 0, PADDING);
    Adder a = {m, memset(room + slot_size(m), 0, sum_size), 0, 0, {0}};
    OpenRuns open;
    open.count = 0;
    memset(mean, 0, m->width * sizeof *mean);
    for (Scan scan = {copy, copy + size, NULL}; scan.block <= scan.end;) {
        Word words[AT_ONCE + BLOCK / 2];
        const size_t count = next_words(m, &scan, words);
        for (size_t n = 0; n < count; n++) {
            add_word(&a, &open, words + n, (CachedWord *)room);
        }
        if (scan.block > scan.end) {
            add_line_end(&a, &open);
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
