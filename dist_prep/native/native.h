/* What the C files share. Only module*.c and buffers.h know Python; the rest has plain buffers.
 *
 *   chunk bytes --json.c--> texts --encode.c--> stretches --cut--> units --cache--> tokens
 *
 * Every tokenizer has places that no token crosses. The units between them are short and repeat,
 * so they are looked up in a cache. Only a miss runs the model: patterns.c and merge.c for BPE,
 * unigram.c or wordpiece.c. For the last two, normalize.c has gone over the texts first.
 */
#pragma once
#include <assert.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define LIKELY(x) __builtin_expect(!!(x), 1)
#define UNLIKELY(x) __builtin_expect(!!(x), 0)
#define PADDING 128 /* texts, keys and tokens are copied in whole blocks, past their ends */
#define WINDOW 4096 /* bytes that are cut at a time */
#define CODE_POINTS 0x110000
#define SPACE_MARK 0x2581 /* SentencePiece's space, which is held as a plain one */

typedef uint8_t u8;
typedef uint32_t u32;
typedef uint64_t u64;

/* Byte strings that lie back to back. */
typedef struct {
    const u8 *data;
    const int64_t *bounds;
    size_t count;
} Strings;

INLINE u32 load32(const u8 *at) {
    u32 word;
    memcpy(&word, at, sizeof word);
    return word;
}

INLINE u64 load64(const u8 *at) {
    u64 word;
    memcpy(&word, at, sizeof word);
    return word;
}

/* Without the CPU's own instruction, which not all have. */
INLINE size_t count_bits(u64 bits) {
    bits -= bits >> 1 & 0x5555555555555555u;
    bits = (bits & 0x3333333333333333u) + (bits >> 2 & 0x3333333333333333u);
    return ((bits + (bits >> 4)) & 0x0f0f0f0f0f0f0f0fu) * 0x0101010101010101u >> 56;
}

/* A hash of two words. */
INLINE u64 fold(u64 a, u64 b) {
    __uint128_t product = (__uint128_t)(a ^ 0x9e3779b97f4a7c15u) * (b ^ 0xd6e8feb86659fd93u);
    return (u64)product ^ (u64)(product >> 64);
}

/* The character at `*at` in valid UTF-8. Moves past it. */
INLINE u32 take_utf8(const u8 **at) {
    u32 code = *(*at)++;
    if (code < 0x80) {
        return code;
    }
    assert(code >= 0xc2 && code <= 0xf4);
    int more = 1 + (code >= 0xe0) + (code >= 0xf0);
    code &= 63 >> more;
    while (more--) {
        assert((**at & 0xc0) == 0x80);
        code = code << 6 | (*(*at)++ & 63);
    }
    assert(code < CODE_POINTS);
    return code;
}

INLINE u8 *put_utf8(u8 *to, u32 code) {
    int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *to++ = more ? (u8)(0xff80 >> more) | code >> 6 * more : code;
    while (more--) {
        *to++ = 0x80 | (code >> 6 * more & 63);
    }
    return to;
}

INLINE u32 token_at(const u8 *tokens, size_t at, int width) {
    uint16_t narrow;
    memcpy(&narrow, tokens + at * width, 2);
    return width == 2 ? narrow : load32(tokens + at * width);
}

INLINE u8 *put_token(u8 *to, u32 id, int width) {
    assert(width == 4 || id <= UINT16_MAX);
    uint16_t narrow = id;
    if (width == 2) {
        memcpy(to, &narrow, 2);
    } else {
        memcpy(to, &id, 4);
    }
    return to + width;
}

/* ---- vocabulary.c: finding a piece by its bytes ---- */

typedef struct {
    u64 tag;
    u32 id, start;
} Slot;
typedef struct {
    Strings pieces;
    Slot *slots;
    size_t mask;
} Vocabulary;

size_t vocabulary_size(size_t count);
/* `memory` holds so many zeros. Without `ids`, the pieces get their numbers. */
int vocabulary_build(Vocabulary *, void *memory, Strings pieces, const u32 *ids);
u64 vocabulary_tag(const Vocabulary *, const u8 *text, size_t size); /* also fetches its slot */
int64_t vocabulary_find(const Vocabulary *, const u8 *text, u64 tag);
typedef struct {
    u32 left, right, whole;
} Split; /* numbers of pieces */
Split *vocabulary_splits(const Vocabulary *, size_t *count);
/* The merges of a tokenizer.json, from a sound JSON list. `text` has room for `size` + PADDING
 * bytes, and `rows` for `size` / 5, as no merge of two pieces is shorter than "a b". Returns their
 * count, or -1 if one is not made of pieces. */
int64_t vocabulary_merges(const Vocabulary *, const u8 *json, size_t size, u8 *text, Split *rows);

/* ---- merge.c: BPE itself ---- */

typedef struct {
    u32 vocab_size; /* a character with no id is the symbol vocab_size + its code */
    u32 unknown;
    int width;           /* bytes per token */
    const u32 *byte_ids; /* NO_SYMBOL for a byte that is dropped; NULL without byte fallback */
    const u32 *char_ids; /* id + 1, by code point; NULL if the symbols are bytes */
    /* A perfect hash of the pairs, kept small because misses spend their time waiting for it.
     * A pair's bucket gives the salt that moves it to its own slot. */
    uint16_t *salts;
    struct __attribute__((packed, aligned(4))) {
        u64 key;
        u32 result;
    } *pairs; /* key: left, right, rank */
    u64 buckets, slots, seed;
    /* Half of all look-ups are of two ASCII characters, so those have a plain table. */
    u32 ascii_symbols[128];
    struct {
        int32_t candidate;
        u32 result;
    } (*ascii_pairs)[128];
} Merges;

#define NO_SYMBOL 0xffffffff
typedef struct {
    u32 left, right, rank, result;
} MergeRow;
_Static_assert(sizeof(MergeRow) == 4 * sizeof(u32), "Python gives rows of four numbers");

size_t merges_size(Merges *, u32 count);
int merges_build(Merges *, void *memory, const MergeRow *rows, u32 count);

/* Short pieces that are merged side by side, so that their reads from memory overlap. */
#define FEW 64          /* the most bytes in each; for more, a heap beats a linear search */
#define BATCH_ROOM 4096 /* symbols; each piece takes a multiple of 16 */
_Static_assert(FEW <= 64, "`alive` has a bit for each symbol of a piece");
_Static_assert(BATCH_ROOM <= UINT16_MAX, "`at` is a place in the batch");
typedef struct {
    u64 pair;
    u32 slot;
    uint16_t at, position;
} Lookup;
typedef struct {
    u32 count, used, lookup_count;
    struct {
        u32 first, size;
        u64 alive;
    } pieces[BATCH_ROOM / 16];
    u32 symbols[BATCH_ROOM], results[BATCH_ROOM];
    int32_t candidates[BATCH_ROOM + 16];
    Lookup lookups[BATCH_ROOM + 2]; /* the pairs whose candidates are not known yet */
} Batch;

void batch_add(const Merges *, Batch *, const u8 *text, size_t size);
void batch_add_token(Batch *, u32 id);
u8 *batch_put(const Merges *, const Batch *, u32 piece, u8 *to);
u8 *merge_long(const Merges *, const u8 *text, size_t size, u8 *to); /* NULL if memory runs out */

/* ---- trie.h: the pieces that start at a place in a text ---- */

typedef struct {
    u32 key;    /* its parent's slot and its byte, plus one; 0 in a free slot */
    int32_t id; /* of the piece that ends here, or -1 */
} Node;
typedef struct {
    Node *nodes;
    u32 bits; /* there are 2^bits slots */
} Trie;

/* ---- normalize.c ---- */

enum { KEEPS_SPACES, COLLAPSES_SPACES };
/* In `classes`, for a normalizer that the library describes one character at a time: the
 * replacement's start in `replacements` above RULE_SHIFT, and below that its size or a mark. */
enum { RULE_SHIFT = 8, STAYS = 254, ASK_LIBRARY = 255 };
/* A further bit, for a character that forms one grapheme with the one before it. `tokenizers`
 * looks up a grapheme as a whole if it has fewer bytes than LONG_GRAPHEME. */
#define JOINS (1u << 31)
#define LONG_GRAPHEME 6
typedef struct {
    u8 text[3];
    u8 size; /* above 3 if the byte needs the general rules */
} AsciiRule;
typedef struct {
    u32 spaces, adds_space, by_classes;
    const u32 *map; /* SentencePiece's rules, as a double-array trie; it may be empty */
    size_t map_size;
    const u8 *replacements;
    size_t replacements_size;
    AsciiRule ascii[2][128]; /* by whether a space was just written */
    u8 ends_in_space[128];
} Normalizer;

/* ---- patterns.c: the pre-tokenizers. encoders/patterns.py has the same numbers ---- */

enum { LETTER = 1, NUMBER = 2, SPACE = 4, UPPER = 8, LOWER = 16, MARK = 32, SYMBOL = 64 };
enum { FOLDS_TO_S = 128, GROUP_SHIFT = 16, KNOWN = 1 << 20, NO_GROUP = 8 };
enum { GPT2, CL100K, O200K, DEEPSEEK, RUN };
enum { TO_THE_END = 1, CONTRACTIONS = 2, ON_BYTES = 4 };
/* `least` and `most` count a run's characters or a number's digits; `bits` are those of a run's
 * characters or of a word's. */
typedef struct {
    u32 kind, options, least, most, bits;
} Step;
_Static_assert(sizeof(Step) == 5 * sizeof(u32), "Python gives rows of five numbers");

/* ---- encode.c and cache.c ---- */

enum { PREFIX_NEVER, PREFIX_ALWAYS, PREFIX_UNLESS_SPACE, PREFIX_FIRST };
enum { AS_TEXT = -1, GIVE_UP = -2 }; /* in place of a literal's id */

enum { RAW, NORMALIZED };      /* the text that a literal is matched in */
enum { LEFT_TO_LIBRARY = -1 }; /* in place of a text's count of tokens */

/* Added tokens, sorted by their bytes. */
typedef struct {
    Strings texts;
    const int32_t *ids;
    u8 opens[1 << 13]; /* a bit for each two bytes that some literal may start with */
    int only_first;    /* the first byte of them all, or -1 */
} Literals;

/* UNIGRAM is sentencepiece's, and UNIGRAM_BY_WORDS that of `tokenizers`. */
enum { BPE, UNIGRAM, WORDPIECE, UNIGRAM_BY_WORDS };

typedef struct Kernel {
    u32 model;
    Trie trie;            /* of `whole.pieces`, for Unigram and WordPiece */
    const double *scores; /* Unigram's, by id */
    u32 longest_word;     /* WordPiece's, in characters */
    Normalizer normalizer;
    Merges merges;
    Vocabulary whole; /* pieces that stand for themselves, if the model ignores merges for those */
    Literals literals[2]; /* RAW and NORMALIZED */
    int prefix;
    const u8 *pair_cuts; /* by first byte + 256 x second: whether they stand together in no piece */
    u8 *spanned;         /* see `is_spanned` */
    const Step *steps;
    size_t step_count;
    u8 ascii_groups[128], cuts_after[16], cuts_ahead[16]; /* see cut_loops.h */
    const u32 *classes;                                   /* by code point */
    void (*classify)(struct Kernel *, u32 code);          /* fills in more of them */
    struct Cache *cache;
    u8 *scratch;
    size_t scratch_size;
} Kernel;

INLINE int is_unigram(const Kernel *k) {
    return k->model == UNIGRAM || k->model == UNIGRAM_BY_WORDS;
}

INLINE u32 class_of(Kernel *k, u32 code) {
    if (!LIKELY(k->classes[code])) {
        k->classify(k, code);
    }
    return k->classes[code];
}

/* A unit is either text that the pre-tokenizer has still to split, or part of one of its pieces. */
enum { UNSPLIT = 0x40, MERGEABLE = 0 };

typedef int16_t Edge;                   /* a place, from a window's start */
#define AHEAD 32                        /* units whose lines of the cache are being fetched */
#define MOST_EDGES (WINDOW + 2 * AHEAD) /* `emit` writes past a window's last one */
_Static_assert(WINDOW + FEW <= INT16_MAX, "an Edge reaches all of a window");

u8 *split_and_encode(Kernel *, const u8 *text, size_t size, int at_end, u8 *to);
size_t split_sizes(Kernel *, const u8 *text, size_t size, u8 *sizes); /* of a short unit's pieces */
u8 *encode_piece(Kernel *, const u8 *text, size_t size, u8 *to);

/* unigram.c, wordpiece.c and normalize.c. Those that return a pointer give NULL with no memory. */
#define DOUBT_CLASSES 17 /* ids past the vocabulary's, which only `unigram_replay` sees */
u8 *unigram_unit(Kernel *, const u8 *text, size_t size, u8 *to);
u8 *unigram_replay(Kernel *, const u8 *tokens, size_t count, u8 *to);
u8 *wordpiece_unit(const Kernel *, const u8 *text, size_t size, u8 *to);
void normalizer_prepare(Kernel *);
/* Returns NULL if the text is left to the library, as when its result would pass `limit`. */
u8 *normalize(Kernel *, const u8 *text, size_t size, u8 *to, const u8 *limit);
int has_literal(const Literals *, const u8 *text, size_t size);

/* `memory` holds zeros. `whole_ids`, unless NULL, are the ids of `whole.pieces`; for Unigram and
 * WordPiece, NO_SYMBOL stands for one that no text matches. */
size_t kernel_size(Kernel *, u32 merge_count);
int kernel_prepare(Kernel *, u8 *memory, const MergeRow *merge_rows, u32 merge_count,
                   const u32 *whole_ids);
/* Each text's count of tokens goes to `lengths`, or LEFT_TO_LIBRARY. */
u8 *encode_texts(Kernel *, const u8 *data, const int64_t *starts, const int64_t *stops,
                 size_t count, int64_t *lengths, u8 *to, size_t room);

/* ---- json.c ---- */

enum { MISSING, STRING, NULL_VALUE, OTHER };
/* A tree of the keys that are wanted. Each has its name in `names`, and the parent's number. */
typedef struct {
    Strings names;
    const int32_t *parents, *wanted;
} Fields;
/* A field's kind, and where its value lies, counted from `base`. */
typedef struct {
    int64_t kind, start, stop;
} Found;
/* Writes the wanted values to `*out`, which it moves on, and a Found for each field. It returns 0
 * if it is not sure of the line. Reads may reach up to `limit`. */
int extract(const Fields *, const u8 *line, const u8 *end, const u8 *limit, const u8 *base,
            u8 **out, Found *found);

/* ---- vector.c: the loops that have a version for each kind of CPU ---- */

/* Of runs of words; see words.h. */
typedef struct {
    u64 *words;
    size_t count; /* a power of two, and at least 2 */
} Filter;

typedef struct {
    const char *name;
    /* From after a string's opening quote to after its closing one; NULL if it is not plain JSON.
     * Reads may reach up to `limit`. Unless `*to` is NULL, the string's value goes there. */
    const u8 *(*read_string)(const u8 *at, const u8 *end, const u8 *limit, u8 **to);
    /* Give the places in [from, stop) where the pre-tokenizer is sure to cut, and those that no
     * merge crosses. They return the count. */
    size_t (*pattern_cuts)(Kernel *, const u8 *text, size_t from, size_t stop, size_t size,
                           Edge *edges);
    size_t (*pair_cuts)(Kernel *, const u8 *text, size_t from, size_t stop, size_t size,
                        Edge *edges);
    /* The tokens of `count` units. Those that the cache lacks come with `settle`. */
    u8 *(*emit)(Kernel *, const u8 *window, Edge *edges, size_t count, int kind, u8 *to);
    void (*merge_batch)(const Merges *, Batch *);
    /* See words.h. Each returns the size of its result. The first pads that with spaces. */
    size_t (*fold_text)(const u32 *table, const u8 *at, const u8 *end, u8 *folded);
    size_t (*sum_words)(const u8 *folded, size_t size, u64 *sums);
    size_t (*find_runs)(const u64 *sums, size_t words, size_t length, Filter, u64 *runs);
    /* The first character that needs NFKC, and the "://" of the first link; or else `end`. */
    const u8 *(*next_unstable)(const u32 *table, const u8 *at, const u8 *end);
    const u8 *(*next_link)(const u8 *at, const u8 *end);
    /* See sketch.h. From each bin's least value to its 4 bits. */
    void (*pack_bins)(const u64 *least, size_t bins, u8 *packed);
    /* See stats.h. `size` is a multiple of 64, and `others` are the bytes beyond ASCII. */
    void (*mark_ascii)(const u8 *text, size_t size, u64 *spaces, u64 *letters, u64 *symbols,
                       u64 *others);
    /* See fasttext.h. The first has a bit for each of 64 bytes that stands between words. */
    u64 (*mark_gaps)(const u8 *text);
    void (*add_rows)(const u8 *const *rows, size_t count, size_t width, float *sum);
} Vector;

extern const Vector *vector;
void choose_vector(int portable);

/* ---- bytes.c, deadline.c ---- */

size_t find_records(const u8 *text, size_t size, int64_t base, int at_line_start, int64_t *starts,
                    size_t room, size_t *newlines);
int gather(const u8 *from, size_t size, const int64_t *starts, const int64_t *sizes, size_t count,
           u8 *to, size_t room);
u8 *spell(const Strings *pieces, const u8 *tokens, size_t count, int width, u8 *to,
          const u8 *limit);
void set_deadline(int signals, int seconds, int code, const char *message);
void wait_for_deadline(void *unused);
