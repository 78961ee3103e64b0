/* The counts behind `_stats`. recipe/quality/stats.py names them in this order, and
 * docs/expressions.md defines them.
 *
 * A text is first marked: a bit for each byte says whether its character is a space, a letter, and
 * so on. Lines and words are then found and measured from those bits.
 */
#pragma once
#include "native.h"

enum { A_SYMBOL, A_SPACE, A_LETTER, A_DIGIT };                   /* in the table of characters */
enum { OF_LINES = 1, OF_WORDS = 2, OF_RUNS = 4, SPLITTING = 8 }; /* what is to be counted */

#define LONGEST_TOP_RUN 4
#define LONGEST_RUN 10

typedef struct {
    int64_t characters, letters_and_digits;
    /* OF_LINES */
    int64_t lines, blank_lines, line_characters, longest_line, short_lines;
    int64_t bullet_lines, ellipsis_lines, ended_lines;
    int64_t repeated_lines, repeated_line_characters;
    int64_t paragraphs, repeated_paragraphs, repeated_paragraph_characters;
    int64_t sentences, hashes, ellipses;
    /* OF_WORDS */
    int64_t words, word_characters, longest_word, words_with_letters;
    int64_t symbol_words, symbol_word_characters, stop_words;
    /* OF_RUNS: for runs of 2 to LONGEST_RUN words */
    int64_t run_characters[LONGEST_RUN - 1];
} Stats;

typedef struct {
    u64 key; /* 0 if it is free */
    u32 count, is_seen;
} Tallied;

/* Room for the work on a text of up to `size` bytes. */
typedef struct {
    const u8 *classes; /* by code point */
    u8 *text;          /* a copy, with PADDING after it */
    size_t size;
    int is_ascii;
    u64 *spaces, *letters, *symbols, *inner; /* `inner` marks all but a character's first byte */
    u64 *hashes, *runs;                      /* for each word */
    u32 *before, *alive, *slots;             /* the characters before each word; see count_runs */
    Tallied *table;
} Counter;

int counter_prepare(Counter *, const u8 *classes, size_t size, int what); /* -1 without memory */
void counter_release(Counter *);
void count_stats(Counter *, const u8 *text, size_t size, int what, Stats *);
/* Moves the ends of a text inwards, past its spaces. */
void strip_spaces(const u8 *classes, const u8 *data, int64_t *start, int64_t *stop);
