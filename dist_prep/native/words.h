/* A text as a stream of words, for finding near-duplicates and leaks.
 *
 *   text --fold_text--> small letters and digits between spaces --hash_words--> a hash for each
 * word
 *
 * Sketches are stored, so no number here may ever change. recipe/word_table.py makes the table.
 */
#pragma once
#include "native.h"

#define SKETCH_VALUES 128
#define SKETCH_RUN 5 /* words */

/* An entry of the table is the character that stands for another, and these marks. 0 is none. */
enum { CODE = 0x1fffff, STARTS_WORD = 1 << 21, ENDS_WORD = 1 << 22, DOUBLED = 1 << 23 };

/* Room for the work on a text of up to `size` bytes. */
typedef struct {
    const u32 *table;
    u8 *folded;  /* 2 x size + 2 x PADDING */
    u64 *hashes; /* size / 2 + 1 */
} Words;

int words_prepare(Words *, const u32 *table, size_t size); /* -1 if memory runs out */
void words_release(Words *);
/* Leaves a hash for each run of `length` words in `hashes`, and returns their count. */
size_t hash_runs(Words *, const u8 *text, size_t size, size_t length);
/* All zeros for a text with no run. */
void make_sketch(Words *, const u8 *text, size_t size, uint16_t *sketch);
/* Copies the hashes whose four bits are set in a filter of 2^bits words. Returns their count. */
size_t pass_filter(const u64 *hashes, size_t count, const u64 *filter, int bits, u64 *to);

INLINE u8 *put_folded(u32 entry, u8 *to) {
    const u32 code = entry & CODE;
    if (entry & STARTS_WORD) {
        *to++ = ' ';
    }
    if (code >= 0x80) {
        const int more = 1 + (code >= 0x800) + (code >= 0x10000);
        *to++ = 0xff80 >> more | code >> 6 * more;
        for (int shift = 6 * (more - 1); shift >= 0; shift -= 6) {
            *to++ = 0x80 | (code >> shift & 63);
        }
    } else if (code) {
        *to++ = code;
    }
    if (entry & (DOUBLED | ENDS_WORD)) {
        *to++ = entry & DOUBLED ? code : ' ';
    }
    return to;
}

INLINE u64 word_hash(const u8 *word, size_t size) {
    static const u64 ONES_THEN_ZEROS[4] = {~0ull, ~0ull, 0, 0};
    u64 hash = 0;
    for (; !LIKELY(size <= 16); word += 16, size -= 16) {
        hash = fold(load64(word) ^ hash, load64(word + 8));
    }
    const u8 *mask = (const u8 *)ONES_THEN_ZEROS + 16 - size;
    return fold((load64(word) & load64(mask)) ^ hash, load64(word + 8) & load64(mask + 8));
}
