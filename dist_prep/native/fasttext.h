/* The vector that a fastText classifier gives a text: the mean of the rows of its words, of their
 * subwords, and of its runs of words. recipe/quality/fasttext_model.py reads the model.
 *
 * A word's subwords cost most, so each word's summed rows are cached. A sum is made in the same way
 * whether it is cached or not, so a vector never depends on what the cache held.
 */
#pragma once
#include "native.h"

#define CACHED_WORD 24      /* bytes at most */
#define LONGEST_SUBWORD 100 /* characters; a model's limits are checked against these two */
#define LONGEST_WORD_RUN 100

typedef struct {
    u64 word[CACHED_WORD / 8]; /* with zeros after it; all zeros if the slot is free */
    u32 hash;
    union {
        int32_t rows;  /* how many are in the sum */
        int32_t entry; /* or -1, if the model has no subwords; then there is no sum */
    };
    float sum[]; /* `width` numbers */
} CachedWord;

/* Which of 32 buckets a pruned model has rows for. The rows are in the order of their buckets. */
typedef struct {
    u32 bits, before;
} Kept;

typedef struct {
    int64_t width, words, buckets, longest_run, least_subword, most_subword;
    Strings entries;      /* the words, and then the labels */
    const int32_t *index; /* from `index_entries` */
    size_t index_size;
    const u8
        *rows; /* floats, perhaps unaligned: those of the words, and then those of the buckets */
    const Kept *kept; /* NULL if the model is not pruned */
    u8 *cache;
    size_t cache_slots; /* a power of two */
} FastText;

INLINE size_t slot_size(const FastText *m) {
    const size_t sum_size = m->most_subword > 0 ? m->width * sizeof(float) : 0;
    return (sizeof(CachedWord) + sum_size + 31) / 32 * 32;
}

/* Where the text of each entry of a model's dictionary stops. Returns -1 if it is cut short. */
int find_entries(const u8 *data, size_t size, int64_t *stops, size_t count);
/* Fills a table, whose size is a power of two above their count, with the entries' numbers. */
void index_entries(const Strings *entries, int32_t *index, size_t size);
/* Returns -1 if memory runs out. */
int text_vector(const FastText *, const u8 *text, size_t size, double *mean);
