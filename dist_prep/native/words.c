/* Runs of words: their hashes, and a filter for them. See words.h. */
#include "words.h"

int words_prepare(Words *w, const u32 *table, size_t size) {
    w->table = table;
    w->folded = malloc(2 * size + 2 * PADDING);
    w->sums = malloc((size + 2) * sizeof(u64));
    return w->folded && w->sums ? 0 : -1;
}

void words_release(Words *w) {
    free(w->folded);
    free(w->sums);
}

size_t find_unstable(const u32 *table, const u8 *data, int64_t start, int64_t stop,
                     int64_t *spans) {
    size_t count = 0;
    for (int64_t at = start;
         (at = vector->next_unstable(table, data + at, data + stop) - data) < stop; count++) {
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

size_t fold_without_links(Words *w, const u8 *text, size_t size) {
    const u8 *const end = text + size;
    u8 *to = w->folded;
    for (const u8 *colon; (colon = vector->next_link(text, end)) < end;) {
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

void fill_filter(Filter filter, const u64 *samples, size_t count) {
    for (size_t n = 0; n < count; n++) {
        for (int bit = 0; bit < FILTER_BITS; bit++) {
            *word_of(filter, samples[n]) |= (u64)1 << bit_of(samples[n], bit);
        }
    }
}

/* How many of the table's hashes are less; or with `or_equal`, not more. The searches go in step,
 * so that their waits for memory overlap. */
static void count_before(const u64 *table, size_t size, const u64 *hashes, size_t count,
                         int or_equal, int64_t *found) {
    for (size_t left = size; left; left /= 2) {
        for (size_t n = 0; n < count; n++) {
            const u64 middle = table[found[2 * n] + (left - 1) / 2];
            found[2 * n] += -(int64_t)((middle < hashes[n]) | (or_equal & (middle == hashes[n]))) &
                            (left + 1) / 2;
        }
    }
}

void find_equals(const u64 *table, size_t size, const u64 *hashes, size_t count, int64_t *spans) {
    enum { AT_ONCE = 64 }; /* so few that the second search finds its lines in the CPU's cache */
    memset(spans, 0, 2 * count * sizeof *spans);
    for (size_t first = 0; first < count; first += AT_ONCE) {
        const size_t some = count - first < AT_ONCE ? count - first : AT_ONCE;
        count_before(table, size, hashes + first, some, 0, spans + 2 * first);
        count_before(table, size, hashes + first, some, 1, spans + 2 * first + 1);
    }
}
