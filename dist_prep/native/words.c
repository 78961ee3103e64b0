/* Runs of words: their hashes, and a filter for them. See words.h. */
#include "words.h"

#define AT_ONCE 128 /* samples, whose reads from the filter overlap */
#define HIGH_BITS 0x8080808080808080u

int words_prepare(Words *w, const u32 *table, size_t size) {
    w->table = table;
    w->folded = malloc(2 * size + 2 * PADDING);
    w->hashes = malloc((size + 2) * sizeof(u64));
    return w->folded && w->hashes ? 0 : -1;
}

void words_release(Words *w) {
    free(w->folded);
    free(w->hashes);
}

static int is_ascii_block(const u8 *at) {
    return !((load64(at) | load64(at + 8) | load64(at + 16) | load64(at + 24)) & HIGH_BITS);
}

static int is_in_a_link(u8 byte) {
    return byte > ' ' && byte < 127 && byte != '"' && byte != '<' && byte != '>';
}

/* The first character that needs NFKC, or `end`. */
static const u8 *next_unstable(const u32 *table, const u8 *at, const u8 *end) {
    const u8 *const start = at;
    while (at < end) {
        const u8 *const stop = end - at < 32 ? end : at + 32;
        if (stop - at == 32 && is_ascii_block(at)) {
            at = stop;
        }
        for (const u8 *first = at; at < stop; first = at) {
            const u32 entry = table[take_utf8(&at)];
            if (LIKELY(entry < NEEDS_NFKC)) {
                continue;
            }
            if (entry & NEEDS_NFKC || (first > start && is_in_a_link(first[-1])) ||
                (at < end && is_in_a_link(*at))) {
                return first;
            }
        }
    }
    return end;
}

size_t find_unstable(const u32 *table, const u8 *data, int64_t start, int64_t stop,
                     int64_t *spans) {
    size_t count = 0;
    for (int64_t at = start; (at = next_unstable(table, data + at, data + stop) - data) < stop;
         count++) {
        int64_t first = at;
        while (first > start && data[first] >= 128 && data[first - 1] > ' ') {
            first--;
        }
        while (at < stop && data[at] >= 128) {
            at++;
        }
        spans[2 * count] = first;
        spans[2 * count + 1] = at;
    }
    return count;
}

/* The "://" of the next link, or NULL. */
static const u8 *next_link(const u8 *at, const u8 *end) {
    while ((at = memchr(at, ':', end - at)) && end - at >= 3) {
        if (at[1] == '/' && at[2] == '/') {
            return at;
        }
        at++;
    }
    return NULL;
}

size_t fold_without_links(Words *w, const u8 *text, size_t size) {
    const u8 *const end = text + size;
    u8 *to = w->folded;
    for (const u8 *colon; (colon = next_link(text, end));) {
        const u8 *scheme = colon;
        while (scheme > text && (u8)((scheme[-1] | 32) - 'a') < 26) {
            scheme--;
        }
        to += vector->fold_text(w->table, text, scheme, to);
        *to++ = ' ';
        for (text = colon; text < end && is_in_a_link(*text);) {
            text++;
        }
    }
    return to - w->folded + vector->fold_text(w->table, text, end, to);
}

size_t with_single_spaces(u8 *folded, size_t size) {
    size_t kept = 0;
    u8 last = ' ';
    for (size_t at = 0; at < size; at++) {
        const u8 byte = folded[kept] = folded[at];
        kept += (byte != ' ') | (last != ' ');
        last = byte;
    }
    return kept - (kept && last == ' ');
}

void sum_up(u64 *hashes, size_t count) {
    u64 before = 0;
    for (size_t n = 0; n < count; n++) {
        const u64 word = hashes[n];
        hashes[n] = before;
        before = before * RUN_BASE + word;
    }
    hashes[count] = before;
}

static u64 weight_of(size_t words) {
    u64 weight = 1;
    while (words--) {
        weight *= RUN_BASE;
    }
    return weight;
}

/* A hash's top bits pick a word of the filter, and its low bits pick four bits there. */
INLINE size_t place_in(Filter filter, u64 hash) {
    return hash >> __builtin_clzll(filter.count - 1);
}

INLINE u64 bits_of(u64 hash) {
    return 1ull << (hash & 63) | 1ull << (hash >> 6 & 63) | 1ull << (hash >> 12 & 63) |
           1ull << (hash >> 18 & 63);
}

void fill_filter(Filter filter, const u64 *samples, size_t count) {
    for (size_t n = 0; n < count; n++) {
        filter.words[place_in(filter, samples[n])] |= bits_of(samples[n]);
    }
}

size_t find_runs(const u64 *sums, size_t count, size_t length, Filter filter, u64 *runs) {
    if (count < length) {
        return 0;
    }
    const size_t sampled = length < SAMPLE ? length : SAMPLE;
    const size_t step = length - sampled + 1; /* so many runs have each sample */
    const u64 sample_weight = weight_of(sampled), run_weight = weight_of(length);
    size_t found = 0;
    for (size_t first = 0; first + length <= count; first += AT_ONCE * step) {
        u64 samples[AT_ONCE];
        size_t some = 0;
        for (size_t at = first + step - 1; at + sampled <= count && some < AT_ONCE; at += step) {
            samples[some] = sums[at + sampled] - sums[at] * sample_weight;
            __builtin_prefetch(filter.words + place_in(filter, samples[some++]));
        }
        for (size_t n = 0; n < some; n++) {
            if (LIKELY(bits_of(samples[n]) & ~filter.words[place_in(filter, samples[n])])) {
                continue;
            }
            const size_t start = first + n * step;
            for (size_t at = start; at < start + step && at + length <= count; at++) {
                runs[found++] = sums[at + length] - sums[at] * run_weight;
            }
        }
    }
    return found;
}
