/* Unigram: of all the ways to split a text into pieces, the one whose scores add up highest.
 *
 * sentencepiece adds the scores of a whole text in one float. So where two splits of a unit are
 * close, the winner depends on the rounding of all that came before, and cannot be cached. Such a
 * unit's tokens are followed by a *doubt*: an id that says from which size of the sum on they may
 * be wrong. `unigram_replay` then adds up a text's scores as the library does, and splits the
 * doubtful stretches again from the true sum.
 *
 * `tokenizers` adds them in a double, and starts again at each word: that is UNIGRAM_BY_WORDS. It
 * has far fewer doubts, but a tie inside a word still depends on the word's start.
 */
#include <math.h>

#include "trie.h"

/* sentencepiece starts its sum again once it is below -RESTART. From -NEAR_RESTART on, a split
 * that is not taken may have got there. From there on every token is doubted, which also covers a
 * word of `tokenizers` whose sum is too large for any doubt's class. */
#define RESTART 100000.0f
#define NEAR_RESTART 95000.0f
#define UNKNOWN_BYTE 0xff /* how the unknown token is spelled: it is in no piece */
_Static_assert(1 << DOUBT_CLASSES > (int)RESTART + 5000, "the last class covers every sum");

/* The best split of the text up to some place. */
typedef struct {
    double score, second; /* `second` is that of the next best */
    int32_t id;           /* of its last piece; -1 if no split ends here */
    u32 size;             /* of that piece */
} Best;

/* As the library adds. Rounding the exact sum of two floats first to a double changes nothing. */
INLINE double add(const Kernel *k, double a, double b) {
    return k->model == UNIGRAM ? (float)(a + b) : a + b;
}

/* Whether the library's sum starts from 0 at this byte of a text. */
INLINE int starts_sum(const Kernel *k, u8 byte) {
    return k->model == UNIGRAM_BY_WORDS && byte == ' ';
}

INLINE u8 first_byte(const Kernel *k, u32 id) {
    return k->whole.pieces.data[k->whole.pieces.bounds[id]];
}

INLINE u32 character_size(u8 lead) {
    return lead == UNKNOWN_BYTE ? 1 : 1 + (lead >= 0xc0) + (lead >= 0xe0) + (lead >= 0xf0);
}

/* Of two splits with the same score, the one that was offered first stays. */
INLINE void offer(const Kernel *k, Best *start, int32_t id, u32 size) {
    Best *const end = start + size;
    const double total = add(k, k->scores[id], start->score);
    if (end->id < 0 || total > end->score) {
        const double beaten = end->id < 0 ? -INFINITY : end->score;
        const double other = add(k, k->scores[id], start->second);
        *end = (Best){total, other > beaten ? other : beaten, id, size};
    } else if (total > end->second) {
        end->second = total;
    }
}

/* Fills in `best[1..size]`. `sum` is the score of all that came before. */
static void find_best(const Kernel *k, const u8 *text, size_t size, double sum, Best *best) {
    best[0] = (Best){sum, -INFINITY, 0, 0};
    for (size_t at = 1; at <= size; at++) {
        best[at] = (Best){0, -INFINITY, -1, 0};
    }
    size_t reached = 0;
    for (size_t at = 0, step; at < size; at += step) {
        step = character_size(text[at]);
        assert(at + step <= size);
        if (best[at].score < -RESTART && k->model == UNIGRAM) {
            const double offset = best[at].score;
            for (size_t later = at; later <= reached || later == at; later++) {
                best[later].score = add(k, best[later].score, -offset);
            }
        }
        int is_a_piece = 0; /* the character alone */
        Walk walk = FROM_ROOT;
        for (size_t end = at + 1; end <= size && step_down(&k->trie, &walk, text[end - 1]); end++) {
            const int32_t id = k->trie.nodes[walk.node].id;
            if (id >= 0) {
                offer(k, best + at, id, end - at);
                is_a_piece |= end - at == step;
                reached = end > reached ? end : reached;
            }
        }
        if (!is_a_piece) {
            offer(k, best + at, k->merges.unknown, step);
        }
    }
}

/* With byte fallback, an unknown character gives a token for each of its bytes. */
static u8 *put_best(const Merges *m, const u8 *text, size_t size, const Best *best, u8 *to) {
    size_t count = 0;
    for (size_t at = size; at; at -= best[at].size) {
        count += m->byte_ids && (u32)best[at].id == m->unknown ? best[at].size : 1;
    }
    u8 *const end = to + count * m->width;
    to = end;
    for (size_t at = size; at; at -= best[at].size) {
        if (m->byte_ids && (u32)best[at].id == m->unknown) {
            for (size_t back = 1; back <= best[at].size; back++) {
                put_token(to -= m->width, m->byte_ids[text[at - back]], m->width);
            }
        } else {
            put_token(to -= m->width, best[at].id, m->width);
        }
    }
    return end;
}

u8 *unigram_unit(Kernel *k, const u8 *text, size_t size, u8 *to) {
    const Merges *m = &k->merges;
    Best few[FEW + 1];
    Best *best = size <= FEW ? few : malloc((size + 1) * sizeof *best);
    if (!best) {
        return NULL;
    }
    fetch_walks(&k->trie, text, size);
    find_best(k, text, size, 0, best);
    to = put_best(m, text, size, best, to);
    /* Two splits have at most `size` pieces each, and each addition is off by up to this share of
     * the sum: here, and again in the library. So the best one is sure while the sum is small. */
    const double rounding = k->model == UNIGRAM ? 0x1p-24 : 0x1p-53;
    const double sure_below =
        size <= FEW ? (best[size].score - best[size].second) / (4 * size * rounding) : 0;
    const int had_true_sum = starts_sum(k, *text);
    if (sure_below < 1 << DOUBT_CLASSES && !had_true_sum) {
        const u32 class = 31 - __builtin_clz((u32)sure_below | 1);
        to = put_token(to, m->vocab_size + class, m->width);
    }
    if (best != few) {
        free(best);
    }
    return to;
}

/* Whether the text was cut into units between two tokens. No piece can span such a place. Beside
 * an unknown character that cannot be told, since its bytes are gone. */
static int is_sure_cut(const Kernel *k, u32 before, u32 after) {
    const Strings *pieces = &k->whole.pieces;
    const u8 last = pieces->data[pieces->bounds[before + 1] - 1];
    const u8 first = first_byte(k, after);
    return starts_sum(k, first) ||
           (last != UNKNOWN_BYTE && first != UNKNOWN_BYTE && k->pair_cuts[last | first << 8] == 1);
}

/* sentencepiece's sum in front of the token at `place`, from the one in front of them all. */
static float sum_of_text(const Kernel *k, const u8 *tokens, size_t place, float sum) {
    for (size_t at = 0; at < place; at++) {
        sum += (float)k->scores[token_at(tokens, at, k->merges.width)];
    }
    return sum;
}

/* The sum of `tokenizers` in front of the token at `place`. `sum` is the one in front of them all,
 * and counts only if the word began before them. */
static double sum_of_word(const Kernel *k, const u8 *tokens, size_t place, double sum) {
    const int width = k->merges.width;
    size_t at = place;
    while (at && !starts_sum(k, first_byte(k, token_at(tokens, at, width)))) {
        at--;
    }
    if (starts_sum(k, first_byte(k, token_at(tokens, at, width)))) {
        sum = 0;
    }
    for (; at < place; at++) {
        sum += k->scores[token_at(tokens, at, width)];
    }
    return sum;
}

/* Splits the text of some tokens again, in their place. Updates the sum from before them. */
static u8 *split_again(const Kernel *k, u8 *tokens, size_t count, double *sum) {
    const Strings *pieces = &k->whole.pieces;
    const int width = k->merges.width;
    size_t size = 0;
    for (size_t at = 0; at < count; at++) {
        const u32 id = token_at(tokens, at, width);
        size += pieces->bounds[id + 1] - pieces->bounds[id];
    }
    Best *best = malloc((size + 1) * sizeof *best + size);
    if (!best) {
        return NULL;
    }
    u8 *const text = (u8 *)(best + size + 1);
    for (size_t at = 0, filled = 0; at < count; at++) {
        const u32 id = token_at(tokens, at, width);
        const size_t more = pieces->bounds[id + 1] - pieces->bounds[id];
        memcpy(text + filled, pieces->data + pieces->bounds[id], more);
        filled += more;
    }
    find_best(k, text, size, *sum, best);
    *sum = best[size].score;
    u8 *const end = put_best(&k->merges, text, size, best, tokens);
    free(best);
    return end;
}

/* The state of a replay. The output since `settled` is unchanged, and the sum there is known. */
typedef struct {
    const u8 *tokens;
    size_t at, count; /* of the input */
    u8 *settled, *to;
    double settled_sum;
    float sum; /* at the output's end. It goes on past a word's start, which only adds doubts */
} Replay;

/* Splits the stretch around the output's end again, from one sure cut to the next. */
static int settle_stretch(const Kernel *k, Replay *r) {
    const int width = k->merges.width;
    size_t start = (r->to - r->settled) / width;
    if (!start) {
        return 0; /* the last stretch took in this doubt's tokens */
    }
    for (; r->at < r->count; r->at++) {
        const u32 id = token_at(r->tokens, r->at, width);
        if (id < k->merges.vocab_size) {
            if (is_sure_cut(k, token_at(r->to - width, 0, width), id)) {
                break;
            }
            r->to = put_token(r->to, id, width);
        }
    }
    do {
        start--;
    } while (start && !is_sure_cut(k, token_at(r->settled, start - 1, width),
                                   token_at(r->settled, start, width)));
    r->settled_sum = k->model == UNIGRAM ? sum_of_text(k, r->settled, start, r->settled_sum)
                                         : sum_of_word(k, r->settled, start, r->settled_sum);
    u8 *const stretch = r->settled + start * width;
    r->to = r->settled = split_again(k, stretch, (r->to - stretch) / width, &r->settled_sum);
    r->sum = r->settled_sum;
    return r->to ? 0 : -1;
}

u8 *unigram_replay(Kernel *k, const u8 *tokens, size_t count, u8 *to) {
    const int width = k->merges.width;
    const u32 vocab_size = k->merges.vocab_size;
    Replay r = {tokens, 0, count, to, to, 0, 0};
    while (r.at < count) {
        const u32 id = token_at(tokens, r.at++, width);
        int is_doubtful;
        if (LIKELY(id < vocab_size)) {
            r.to = put_token(r.to, id, width);
            r.sum += (float)k->scores[id];
            is_doubtful = r.sum < -NEAR_RESTART;
        } else {
            is_doubtful = id == vocab_size || -r.sum >= 1 << (id - vocab_size);
        }
        if (UNLIKELY(is_doubtful) && settle_stretch(k, &r)) {
            return NULL;
        }
    }
    return r.to;
}
