/* See stats.h. */
#include "stats.h"

#include "words.h"

#define SHORT_LINE 30 /* characters */

int counter_prepare(Counter *c, const u8 *classes, size_t size, int what) {
    const size_t marks = size / 64 + 2, words = what & OF_RUNS ? size + 1 : 1;
    c->classes = classes;
    c->text = malloc(size + PADDING);
    c->spaces = calloc(4 * marks, sizeof(u64));
    c->hashes = malloc(2 * words * sizeof(u64));
    c->before = malloc(3 * (words + 1) * sizeof(u32));
    c->table = malloc(4 * (size + 4) * sizeof(Tallied)); /* only its start is ever touched */
    if (!c->text || !c->spaces || !c->hashes || !c->before || !c->table) {
        return -1;
    }
    c->letters = c->spaces + marks;
    c->symbols = c->letters + marks;
    c->inner = c->symbols + marks;
    c->runs = c->hashes + words;
    c->alive = c->before + words + 1;
    c->slots = c->alive + words + 1;
    return 0;
}

void counter_release(Counter *c) {
    free(c->text);
    free(c->spaces);
    free(c->hashes);
    free(c->before);
    free(c->table);
}

/* ---- The marks ---- */

INLINE int is_marked(const u64 *marks, size_t at) {
    return marks[at / 64] >> at % 64 & 1;
}

/* The marks of up to 64 bytes. */
INLINE u64 marks_at(const u64 *marks, size_t at, size_t size) {
    const __uint128_t both = (__uint128_t)marks[at / 64 + 1] << 64 | marks[at / 64];
    return (u64)(both >> at % 64) & (size < 64 ? ((u64)1 << size) - 1 : ~(u64)0);
}

INLINE size_t count_marked(const u64 *marks, size_t start, size_t stop) {
    size_t count = 0;
    for (size_t at = start; at < stop; at += 64) {
        count += count_bits(marks_at(marks, at, stop - at));
    }
    return count;
}

INLINE int has_marked(const u64 *marks, size_t start, size_t stop) {
    return LIKELY(stop - start <= 64) ? marks_at(marks, start, stop - start) != 0
                                      : count_marked(marks, start, stop) != 0;
}

INLINE size_t characters_in(const Counter *c, size_t start, size_t stop) {
    const int has_inner = !c->is_ascii && has_marked(c->inner, start, stop);
    return stop - start - (UNLIKELY(has_inner) ? count_marked(c->inner, start, stop) : 0);
}

/* The vector loop takes every byte beyond ASCII for a symbol, and marks it in `inner`. */
static void mark_other_characters(Counter *c) {
    u64 *const of_class[] = {c->symbols, c->spaces, c->letters, NULL};
    c->is_ascii = 1;
    for (size_t block = 0, next = 0; block <= c->size / 64; block++) {
        for (u64 left = c->inner[block]; left; left &= left - 1) {
            size_t at = 64 * block + __builtin_ctzll(left);
            if (at < next) {
                continue;
            }
            const u8 *end = c->text + at;
            u64 *const marks = of_class[c->classes[take_utf8(&end)]];
            c->is_ascii = 0;
            c->inner[block] ^= (u64)1 << at % 64;
            for (next = end - c->text; at < next; at++) {
                c->symbols[at / 64] ^= (u64)1 << at % 64;
                if (marks) {
                    marks[at / 64] |= (u64)1 << at % 64;
                }
            }
        }
    }
}

static void mark(Counter *c, const u8 *text, size_t size, Stats *stats) {
    memcpy(c->text, text, size);
    memset(c->text + size, ' ', PADDING);
    c->size = size;
    vector->mark_ascii(c->text, (size / 64 + 1) * 64, c->spaces, c->letters, c->symbols, c->inner);
    mark_other_characters(c);
    stats->characters = characters_in(c, 0, size);
    for (const u8 *at = c->text; (at = memchr(at, '\r', c->text + size - at)); at++) {
        stats->characters -= at[1] == '\n'; /* a line's end is one character */
    }
}

/* ---- A table of hashes, which is cleared for each use ---- */

static int clear_table(Counter *c, size_t keys) {
    int bits = 2;
    while ((size_t)1 << bits < 2 * keys) {
        bits++;
    }
    memset(c->table, 0, sizeof(Tallied) << bits);
    return bits;
}

INLINE Tallied *tally(Counter *c, int bits, u64 hash) {
    size_t at = hash * 0x9e3779b97f4a7c15u >> (64 - bits);
    for (hash |= 1; c->table[at].key && c->table[at].key != hash;) {
        at = (at + 1) & (((size_t)1 << bits) - 1);
    }
    c->table[at].key = hash;
    c->table[at].count++;
    return c->table + at;
}

/* ---- Lines ---- */

#define STARTS_WITH(c, at, string) (!memcmp((c)->text + (at), string, sizeof string - 1))
#define ENDS_WITH(c, start, stop, string)                                                          \
    ((stop) - (start) >= sizeof string - 1 && STARTS_WITH(c, (stop) - (sizeof string - 1), string))

INLINE int ends_a_sentence(u8 byte) {
    return byte == '.' || byte == '!' || byte == '?';
}

static int is_ended(const Counter *c, size_t start, size_t stop) {
    return ends_a_sentence(c->text[stop - 1]) ||
           (c->text[stop - 1] >= 128 &&
            (ENDS_WITH(c, start, stop, "。") || ENDS_WITH(c, start, stop, "！") ||
             ENDS_WITH(c, start, stop, "？") || ENDS_WITH(c, start, stop, "؟") ||
             ENDS_WITH(c, start, stop, "।")));
}

/* Those of one line, which has no spaces at its ends. */
static void count_symbols(const Counter *c, size_t start, size_t stop, Stats *stats) {
    size_t after_ellipsis = 0, after_symbols = 0;
    for (size_t block = start; block < stop; block += 64) {
        for (u64 left = marks_at(c->symbols, block, stop - block); left; left &= left - 1) {
            const size_t at = block + __builtin_ctzll(left);
            stats->hashes += c->text[at] == '#';
            if (at >= after_ellipsis && (STARTS_WITH(c, at, "...") || STARTS_WITH(c, at, "…"))) {
                stats->ellipses++;
                after_ellipsis = at + 3;
            }
            if (ends_a_sentence(c->text[at]) && at >= after_symbols) {
                for (after_symbols = at; is_marked(c->symbols, after_symbols);) {
                    after_symbols++;
                }
                stats->sentences += after_symbols < stop && is_marked(c->spaces, after_symbols);
            }
        }
    }
}

typedef struct {
    u64 hash;
    size_t characters; /* 0 between paragraphs */
} Paragraph;

static void end_paragraph(Counter *c, int bits, Paragraph *paragraph, Stats *stats) {
    if (paragraph->characters) {
        stats->paragraphs++;
        if (tally(c, bits, paragraph->hash)->count > 1) {
            stats->repeated_paragraphs++;
            stats->repeated_paragraph_characters += paragraph->characters - 1;
        }
    }
    *paragraph = (Paragraph){0};
}

static void count_line(Counter *c, int bits, size_t start, size_t stop, Paragraph *paragraph,
                       Stats *stats) {
    const int64_t characters = characters_in(c, start, stop);
    const u64 hash = fold(word_hash(c->text + start, stop - start), stop - start);
    stats->lines++;
    stats->sentences++;
    stats->line_characters += characters;
    stats->longest_line = characters > stats->longest_line ? characters : stats->longest_line;
    stats->short_lines += characters <= SHORT_LINE;
    stats->bullet_lines += c->text[start] == '-' || STARTS_WITH(c, start, "•");
    stats->ellipsis_lines += ENDS_WITH(c, start, stop, "...") || ENDS_WITH(c, start, stop, "…");
    stats->ended_lines += is_ended(c, start, stop);
    if (tally(c, bits, hash)->count > 1) {
        stats->repeated_lines++;
        stats->repeated_line_characters += characters;
    }
    paragraph->hash = fold(paragraph->hash, hash);
    paragraph->characters += characters + 1;
    count_symbols(c, start, stop, stats);
}

INLINE size_t line_end(const Counter *c, size_t start) {
    const u8 *const end = memchr(c->text + start, '\n', c->size - start);
    return end ? (size_t)(end - c->text) : c->size;
}

static void count_lines(Counter *c, Stats *stats) {
    size_t lines = 0;
    for (size_t at = 0; at < c->size; at = line_end(c, at) + 1) {
        lines++;
    }
    const int bits = clear_table(c, lines + (lines + 1) / 2); /* and the paragraphs */
    Paragraph paragraph = {0};
    for (size_t start = 0, end; start < c->size; start = end + 1) {
        size_t stop = end = line_end(c, start);
        while (start < stop && is_marked(c->spaces, start)) {
            start++;
        }
        while (start < stop && is_marked(c->spaces, stop - 1)) {
            stop--;
        }
        if (start < stop) {
            count_line(c, bits, start, stop, &paragraph, stats);
        } else {
            stats->blank_lines++;
            end_paragraph(c, bits, &paragraph, stats);
        }
    }
    end_paragraph(c, bits, &paragraph, stats);
    for (size_t block = 0; block <= c->size / 64; block++) {
        stats->letters_and_digits +=
            count_bits(~(c->spaces[block] | c->symbols[block] | c->inner[block]));
    }
}

/* ---- Words ---- */

typedef struct {
    Stats *stats;
    int keeps_hashes;
    u32 stop_words; /* a bit for each that has been seen */
} Wording;

#define STOP_WORD(a, b, c, d) ((u32)(a) | (b) << 8 | (c) << 16 | (u32)(d) << 24)

INLINE u32 stop_word_bit(const u8 *word, size_t size) {
    static const u32 STOP_WORDS[] = {STOP_WORD('t', 'h', 'e', 0),   STOP_WORD('b', 'e', 0, 0),
                                     STOP_WORD('t', 'o', 0, 0),     STOP_WORD('o', 'f', 0, 0),
                                     STOP_WORD('a', 'n', 'd', 0),   STOP_WORD('t', 'h', 'a', 't'),
                                     STOP_WORD('h', 'a', 'v', 'e'), STOP_WORD('w', 'i', 't', 'h')};
    const u32 letters = size <= 4 && word[size - 1] ? load64(word) & (((u64)1 << 8 * size) - 1) : 0;
    u32 bit = 0;
    for (int n = 0; n < 8; n++) {
        bit |= (letters == STOP_WORDS[n]) << n;
    }
    return bit;
}

#define ENOUGH_STOP_WORDS 2 /* no more are counted */

INLINE void count_word(Counter *c, size_t start, size_t stop, int is_symbols, Wording *w) {
    Stats *const stats = w->stats;
    const int64_t characters = characters_in(c, start, stop);
    if (w->keeps_hashes) {
        c->hashes[stats->words] = word_hash(c->text + start, stop - start) + (stop - start);
        c->before[stats->words] = stats->word_characters;
    }
    stats->words++;
    stats->word_characters += characters;
    stats->longest_word = characters > stats->longest_word ? characters : stats->longest_word;
    stats->words_with_letters += has_marked(c->letters, start, stop);
    stats->symbol_words += is_symbols;
    stats->symbol_word_characters += is_symbols ? characters : 0;
    if (stats->stop_words < ENOUGH_STOP_WORDS) {
        w->stop_words |= stop_word_bit(c->text + start, stop - start);
        stats->stop_words = count_bits(w->stop_words);
    }
}

/* Each symbol is a word, but a row of full stops or of hyphens is one. */
static void count_symbol_words(Counter *c, size_t start, size_t stop, Wording *w) {
    for (size_t end; start < stop; start = end) {
        const u8 first = c->text[start];
        for (end = start + 1; end < stop;) {
            if (!is_marked(c->inner, end) &&
                !(c->text[end] == first && (first == '.' || first == '-'))) {
                break;
            }
            end++;
        }
        count_word(c, start, end, 1, w);
    }
}

/* The symbols at a word's edges are split off, and so is a hyphen between two letters. */
static void split_word(Counter *c, size_t start, size_t stop, Wording *w) {
    size_t first = start, last = stop;
    while (first < stop && is_marked(c->symbols, first)) {
        first++;
    }
    while (first < last && is_marked(c->symbols, last - 1)) {
        last--;
    }
    count_symbol_words(c, start, first, w);
    for (size_t at = first + 1; at + 1 < last; at++) {
        if (c->text[at] == '-' && is_marked(c->letters, at - 1) && is_marked(c->letters, at + 1)) {
            count_word(c, first, at, 0, w);
            count_word(c, at, at + 1, 1, w);
            first = at + 1;
        }
    }
    if (first < last) {
        count_word(c, first, last, 0, w);
    }
    count_symbol_words(c, last, stop, w);
}

static void count_words(Counter *c, int what, Stats *stats) {
    Wording w = {stats, what & OF_RUNS, 0};
    size_t start = 0;
    u64 after_a_space = 1;
    for (size_t block = 0; block <= c->size / 64; block++) {
        const u64 spaces = c->spaces[block], shifted = spaces << 1 | after_a_space;
        u64 starts = ~spaces & shifted;
        int is_open = !after_a_space; /* a word began in an earlier block */
        for (u64 stops = spaces & ~shifted; stops; stops &= stops - 1, is_open = 0) {
            const size_t stop = 64 * block + __builtin_ctzll(stops);
            if (!is_open) {
                start = 64 * block + __builtin_ctzll(starts);
                starts &= starts - 1;
            }
            if (LIKELY(!has_marked(c->symbols, start, stop))) {
                count_word(c, start, stop, 0, &w);
            } else if (what & SPLITTING) {
                split_word(c, start, stop, &w);
            } else {
                count_word(c, start, stop, count_marked(c->symbols, start, stop) == stop - start,
                           &w);
            }
        }
        start = starts ? 64 * block + __builtin_ctzll(starts) : start;
        after_a_space = spaces >> 63;
    }
}

/* ---- Runs of words ---- */

/* Of the commonest run, with its spaces, in all its places. Of several, the first counts. */
static int64_t top_characters(const Counter *c, size_t count, size_t length) {
    int64_t found = 0;
    u32 most = 1;
    for (size_t n = 0; n < count; n++) {
        if (c->table[c->slots[n]].count > most) {
            most = c->table[c->slots[n]].count;
            found = (int64_t)most *
                    (c->before[c->alive[n] + length] - c->before[c->alive[n]] + length - 1);
        }
    }
    return found;
}

/* Of the runs that have come before. No word counts twice. */
static int64_t repeated_characters(Counter *c, size_t count, size_t length) {
    int64_t found = 0;
    for (size_t n = 0, next = 0; n < count; n++) {
        const size_t at = c->alive[n];
        if (at >= next && c->table[c->slots[n]].is_seen) {
            found += c->before[at + length] - c->before[at];
            next = at + length;
        } else if (at >= next) {
            c->table[c->slots[n]].is_seen = 1;
        }
    }
    return found;
}

/* A run can repeat only where both of the shorter runs in it do. `alive` has those places. */
static void count_runs(Counter *c, Stats *stats) {
    size_t count = stats->words ? stats->words - 1 : 0;
    c->before[stats->words] = stats->word_characters;
    for (size_t n = 0; n < count; n++) {
        c->alive[n] = n;
        c->runs[n] = c->hashes[n];
    }
    for (size_t length = 2; length <= LONGEST_RUN && count; length++) {
        const int bits = clear_table(c, count);
        for (size_t n = 0; n < count; n++) {
            c->runs[n] = fold(c->runs[n], c->hashes[c->alive[n] + length - 1]);
            c->slots[n] = tally(c, bits, c->runs[n]) - c->table;
        }
        stats->run_characters[length - 2] = length <= LONGEST_TOP_RUN
                                                ? top_characters(c, count, length)
                                                : repeated_characters(c, count, length);
        size_t left = 0;
        for (size_t n = 0; n + 1 < count; n++) {
            const int goes_on = (c->table[c->slots[n]].count > 1) &
                                (c->alive[n + 1] == c->alive[n] + 1) &
                                (c->table[c->slots[n + 1]].count > 1);
            c->alive[left] = c->alive[n];
            c->runs[left] = c->runs[n];
            left += goes_on;
        }
        count = left;
    }
}

void count_stats(Counter *c, const u8 *text, size_t size, int what, Stats *stats) {
    *stats = (Stats){0};
    mark(c, text, size, stats);
    if (what & OF_LINES) {
        count_lines(c, stats);
    }
    if (what & (OF_WORDS | OF_RUNS)) {
        count_words(c, what, stats);
    }
    if (what & OF_RUNS) {
        count_runs(c, stats);
    }
}

void strip_spaces(const u8 *classes, const u8 *data, int64_t *start, int64_t *stop) {
    for (const u8 *at = data + *start; *start < *stop && classes[take_utf8(&at)] == A_SPACE;) {
        *start = at - data;
    }
    while (*start < *stop) {
        int64_t last = *stop - 1;
        while (last > *start && (data[last] & 0xc0) == 0x80) {
            last--;
        }
        const u8 *at = data + last;
        if (classes[take_utf8(&at)] != A_SPACE) {
            return;
        }
        *stop = last;
    }
}
