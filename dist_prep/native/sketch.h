/* A record's sketch, from which the similarity of two records is estimated.
 *
 * A record has one part, or a few, as a conversation has. A part is the set of its runs of five
 * words, or else it must be equal as a whole. Each run falls into one bin, which keeps its least.
 * In a further round, the runs fall anew, but only into the bins that are still empty. This is
 * "Fast Similarity Sketching" by Dahlgaard, Knudsen and Thorup, with a cap on the rounds.
 */
#pragma once
#include "words.h"

#define SKETCH_RUN 5    /* words */
#define SHORT_ANSWER 20 /* words: after a shorter answer, what was asked must be equal */
#define MOST_PARTS 4
#define BAND_VALUES 128
#define FINE_WORDS 32
#define BINS_A_WORD 16
#define EMPTY_BIN (~(u64)0)

typedef struct {
    uint16_t bands[BAND_VALUES]; /* no bin is empty; these find the candidates */
    u64 fine[FINE_WORDS];        /* these judge them: 4 bits a bin, 0 if empty, part after part */
} Sketch;
_Static_assert(sizeof(Sketch) == 512, "as it is stored");

typedef struct {
    const u8 *text;
    size_t size;
} Part;

/* A least value's own top bits are zeros. */
INLINE u32 scrambled(u64 least) {
    return least * 0x9e3779b97f4a7c15u >> 32;
}

/* The parts from `first_answer` on are answers, and the one before them is what was asked. If it is
 * 0, there is no such part. A record of one part with under five words gets all zeros. */
void make_sketch(Words *, const Part *parts, int count, int first_answer, Sketch *);
/* That of the least similar part. */
float similarity(const u64 *fine, const u64 *other, int parts);
