/* From a text to the hashes of its runs of words. See words.h. */

TARGET INLINE V NAMED(between)(V bytes, u8 first, u8 last) {
    return (V)((V)(bytes - first) <= (u8)(last - first));
}

TARGET INLINE V NAMED(operators)(V bytes) {
    return NAMED(between)(bytes, '%', '&') | NAMED(between)(bytes, '(', '+') | (V)(bytes == '-') |
           (V)(bytes == '/') | NAMED(between)(bytes, '<', '>') | (V)(bytes == '[') |
           NAMED(between)(bytes, ']', '^') | NAMED(between)(bytes, '{', '~');
}

/* Blocks of ASCII go at once. They get the same as from the table, which a test checks. */
TARGET static size_t NAMED(fold_text)(const u32 *table, const u8 *at, const u8 *end, u8 *folded) {
    const int keeps_operators = (table['+'] & CODE) == '+';
    u8 *to = folded;
    while (at < end) {
        if (end - at >= SIZE) {
            const V bytes = NAMED(load)(at);
            const V lower = bytes | 32;
            const V letters = NAMED(between)(lower, 'a', 'z');
            V kept = NAMED(between)(bytes, '0', '9');
            if (keeps_operators) {
                kept |= NAMED(operators)(bytes);
            }
            const V block = (lower & letters) | (bytes & kept) | (' ' & ~(letters | kept));
            const u32 beyond_ascii = NAMED(bits)((V)(bytes >= 128));
            memcpy(to, &block, SIZE);
            if (LIKELY(!beyond_ascii)) {
                at += SIZE;
                to += SIZE;
                continue;
            }
            at += __builtin_ctz(beyond_ascii);
            to += __builtin_ctz(beyond_ascii);
        }
        do {
            to = put_folded(table[take_utf8(&at)], to);
        } while (at < end && *at >= 128);
    }
    memset(to, ' ', PADDING);
    return to - folded;
}

TARGET static size_t NAMED(sum_words)(const u8 *folded, size_t size, u64 *sums) {
    size_t count = 0;
    u64 sum = sums[0] = 0;
    u32 last_was_letter = 0, last_was_operator = 0; /* the byte before this block */
    const u8 *open = NULL;                          /* a word that began in an earlier window */
    for (const u8 *window = folded; window <= folded + size; window += WINDOW) {
        Edge starts[WINDOW + 8], ends[WINDOW + 8];
        Edge *last_start = starts, *last_end = ends;
        for (Edge at = 0; at < WINDOW && window + at <= folded + size; at += SIZE) {
            const V bytes = NAMED(load)(window + at);
            const u32 letters = NAMED(bits)(NAMED(between)(bytes, 'a', 'z') |
                                            NAMED(between)(bytes, '0', '9') | (V)(bytes >= 128));
            const u32 operators = NAMED(bits)((V)(bytes != ' ')) & ~letters;
            const u32 after_letters = letters << 1 | last_was_letter;
            const u32 after_operators = operators << 1 | last_was_operator;
            last_start = NAMED(put_edges)(last_start, at, operators | (letters & ~after_letters));
            last_end = NAMED(put_edges)(last_end, at, after_operators | (after_letters & ~letters));
            last_was_letter = letters >> (SIZE - 1);
            last_was_operator = operators >> (SIZE - 1);
        }
        const Edge *start = starts, *end = ends;
        if (open && end < last_end) {
            sums[++count] = sum = sum * RUN_BASE + word_hash(open, window + *end++ - open);
            open = NULL;
        }
        for (; end < last_end; start++, end++) {
            sums[++count] = sum = sum * RUN_BASE + word_hash(window + *start, *end - *start);
        }
        open = start < last_start ? window + *start : open;
    }
    return count;
}

TARGET static size_t NAMED(find_runs)(const u64 *sums, size_t words, size_t length, Filter filter,
                                      u64 *runs) {
    enum { AT_ONCE = 128, FITS_THE_CACHE = 1 << 15 }; /* samples; words of a filter */
    if (words < length) {
        return 0;
    }
    const size_t sampled = length < SAMPLE ? length : SAMPLE;
    const size_t step = length - sampled + 1; /* so many runs have each sample */
    const u64 sample_weight = weight_of(sampled), run_weight = weight_of(length);
    const u64 *const last_sample = sums + words - sampled, *const last_run = sums + words - length;
    size_t found = 0;
    for (const u64 *at = sums + step - 1; at <= last_sample;) {
        const u64 *const stop =
            last_sample - at < AT_ONCE * (ptrdiff_t)step ? last_sample + 1 : at + AT_ONCE * step;
        for (const u64 *ahead = at; filter.count > FITS_THE_CACHE && ahead < stop; ahead += step) {
            __builtin_prefetch(word_of(filter, run_hash(ahead, sampled, sample_weight)));
        }
        for (; at < stop; at += step) {
            if (LIKELY(!passes(filter, run_hash(at, sampled, sample_weight)))) {
                continue;
            }
            for (const u64 *run = at - (step - 1); run <= at && run <= last_run; run++) {
                runs[found++] = run_hash(run, length, run_weight);
            }
        }
    }
    return found;
}

TARGET static const u8 *NAMED(next_unstable)(const u32 *table, const u8 *at, const u8 *end) {
    const u8 *const start = at;
    while (at < end) {
        if (end - at >= SIZE) {
            const u32 beyond_ascii = NAMED(bits)((V)(NAMED(load)(at) >= 128));
            if (LIKELY(!beyond_ascii)) {
                at += SIZE;
                continue;
            }
            at += __builtin_ctz(beyond_ascii);
        }
        do {
            const u8 *const first = at;
            const u32 entry = table[take_utf8(&at)];
            if (!LIKELY(entry < NEEDS_NFKC) &&
                (entry & NEEDS_NFKC || (first > start && is_in_a_link(first[-1])) ||
                 (at < end && is_in_a_link(*at)))) {
                return first;
            }
        } while (at < end && *at >= 128);
    }
    return end;
}

TARGET static const u8 *NAMED(next_link)(const u8 *at, const u8 *end) {
    for (; end - at >= SIZE + 2; at += SIZE) {
        const V found = (V)(NAMED(load)(at) == ':') & (V)(NAMED(load)(at + 1) == '/') &
                        (V)(NAMED(load)(at + 2) == '/');
        if (NAMED(bits)(found)) {
            return at + __builtin_ctz(NAMED(bits)(found));
        }
    }
    while (end - at >= 3 && memcmp(at, "://", 3)) {
        at++;
    }
    return end - at >= 3 ? at : end;
}

TARGET static void NAMED(pack_bins)(const u64 *least, size_t bins, u8 *restrict packed) {
    u32 digits[FINE_WORDS * BINS_A_WORD];
    for (size_t n = 0; n < bins; n++) {
        const u64 one_to_15 = 1 + ((u64)scrambled(least[n]) * 15 >> 32);
        digits[n] = least[n] == EMPTY_BIN ? 0 : one_to_15;
    }
    for (size_t n = 0; n < bins / 2; n++) {
        packed[n] = digits[2 * n] | digits[2 * n + 1] << 4;
    }
}
