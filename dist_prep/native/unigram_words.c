/* Unigram as `tokenizers` has it. Each word's scores are added up on their own, in doubles, so the
 * best split of a word never depends on the text around it.
 */
#include "trie.h"

/* The best split of the word up to some place. */
typedef struct {
    double score;
    u32 id, size; /* of its last piece; the size is 0 if no split ends here */
} Ending;

/* Of two splits with the same score, the one that was offered first stays. */
INLINE void offer(Ending *start, u32 size, double score, u32 id) {
    const double total = score + start->score;
    if (!start[size].size || total > start[size].score) {
        start[size] = (Ending){total, id, size};
    }
}

static void find_best(const Kernel *k, const u8 *word, size_t size, Ending *best) {
    memset(best, 0, (size + 1) * sizeof *best);
    for (size_t at = 0, step; at < size; at += step) {
        step = 1 + (word[at] >= 0xc0) + (word[at] >= 0xe0) + (word[at] >= 0xf0);
        assert(at + step <= size);
        int is_a_piece = 0; /* the character alone */
        Walk walk = FROM_ROOT;
        for (size_t end = at + 1; end <= size && step_down(&k->trie, &walk, word[end - 1]); end++) {
            const int32_t id = k->trie.nodes[walk.node].id;
            if (id >= 0) {
                offer(best + at, end - at, k->word_scores[id], id);
                is_a_piece |= end - at == step;
            }
        }
        if (!is_a_piece) {
            offer(best + at, step, k->word_scores[k->merges.unknown], k->merges.unknown);
        }
    }
}

/* A run of unknown characters gives one token. */
INLINE int gives_a_token(const Merges *m, const Ending *best, size_t at) {
    const size_t start = at - best[at].size;
    return best[at].id != m->unknown || !start || best[start].id != m->unknown;
}

u8 *unigram_word(const Kernel *k, const u8 *word, size_t size, u8 *to) {
    const Merges *m = &k->merges;
    Ending few[FEW + 1];
    Ending *const best = size <= FEW ? few : malloc((size + 1) * sizeof *best);
    if (!best) {
        return NULL;
    }
    fetch_walks(&k->trie, word, size);
    find_best(k, word, size, best);
    for (size_t at = size; at; at -= best[at].size) {
        to += gives_a_token(m, best, at) * m->width;
    }
    u8 *const end = to;
    for (size_t at = size; at; at -= best[at].size) {
        if (gives_a_token(m, best, at)) {
            put_token(to -= m->width, best[at].id, m->width);
        }
    }
    if (best != few) {
        free(best);
    }
    return end;
}
