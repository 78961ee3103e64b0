/* Cutting a window of text into units. */

TARGET INLINE u32 NAMED(first_bits)(size_t count) {
    return LIKELY(count >= SIZE) ? ~0u : (1u << count) - 1;
}

/* Adds `base` + the place of each bit, eight bits at a time and with no branch. */
TARGET INLINE Edge *NAMED(put_edges)(Edge *next, Edge base, u32 bits) {
    for (int shift = 0; shift < SIZE; shift += 8) {
        const Eight places = places_of_bits[bits >> shift & 255] + (Edge)shift + base;
        memcpy(next, &places, sizeof places);
        next += __builtin_popcount(bits >> shift & 255);
    }
    return next;
}

/* Each character belongs to one of eight groups, or to none. A cut before a character is sure if
 * its group is in `cuts_after` of the one before it, or if the next one's is in its `cuts_ahead`.
 * Those tables hold only cuts that no context can undo, so a unit splits alone as it does in place.
 */
TARGET static size_t NAMED(pattern_cuts)(Kernel *k, const u8 *text, size_t from, size_t stop,
                                         size_t size, Edge *edges) {
    u8 memory[8 + WINDOW + 3 * 64];
    u8 *groups = memory + 8;
    const u8 *window = text + from;
    const size_t length = stop - from;
    V seen = {0};
    for (size_t at = 0; at <= (length + 63) / 64 * 64; at += SIZE) {
        V v = NAMED(load)(window + at), found = NAMED(lookup128)(k->ascii_groups, v);
        memcpy(groups + at, &found, SIZE);
        seen |= v;
    }
    const u8 *at = window - 1; /* the window may begin inside a character */
    while ((*at & 0xc0) == 0x80) {
        at--;
    }
    memset(memory, k->ascii_groups[*at & 127], 8);
    const int wide = *at > 0x7f || NAMED(bits)((V)(seen > 0x7f));
    for (const u8 *last = window + length; wide && at <= last; at += SIZE) {
        for (u32 leads = NAMED(bits)((V)(NAMED(load)(at) > 0xbf)); leads; leads &= leads - 1) {
            const u8 *lead = at + __builtin_ctz(leads);
            const u8 *next = lead;
            if (lead >= text + size) {
                break;
            }
            u8 group = class_of(k, take_utf8(&next)) >> GROUP_SHIFT & 15;
            u8 *place = groups + (lead - window);
            place[0] = place[1] = place[next - lead - 1] = group; /* only its ends are looked at */
        }
    }
    if (stop == size) {
        groups[length] = NO_GROUP;
    }

    Edge *next = edges;
    for (size_t i = 0; i < length; i += SIZE) {
        V before = NAMED(load)(groups + i - 1), here = NAMED(load)(groups + i);
        V sure = NAMED(lookup16)(k->cuts_after, before) & NAMED(lookup16)(GROUP_BITS, here);
        sure |= NAMED(lookup16)(k->cuts_ahead, here) &
                NAMED(lookup16)(GROUP_BITS, NAMED(load)(groups + i + 1));
        const u32 cuts = NAMED(bits)((V)((sure != 0) & ((NAMED(load)(window + i) & 0xc0) != 0x80)));
        next = NAMED(put_edges)(next, i, cuts & NAMED(first_bits)(length - i));
    }
    return next - edges;
}

TARGET static size_t NAMED(pair_cuts)(Kernel *k, const u8 *text, size_t from, size_t stop,
                                      size_t size, Edge *edges) {
    const u8 *window = text + from;
    const u8 *table = k->pair_cuts;
    const size_t length = stop - from;
    u8 found[WINDOW];
    for (size_t block = 0; block < length; block += SIZE)
#pragma GCC unroll 32
        for (int i = 0; i < SIZE; i++) {
            uint16_t two;
            memcpy(&two, window + block + i - 1, 2);
            found[block + i] = table[two];
        }
    Edge *next = edges;
    for (size_t i = 0; i < length; i += SIZE) {
        const V some = NAMED(load)(found + i);
        const u32 inside = NAMED(first_bits)(length - i);
        u32 cuts = NAMED(bits)((V)(some == 1)) & inside;
        for (u32 open = NAMED(bits)((V)(some == BY_CHARACTERS)) & inside; open; open &= open - 1) {
            cuts |= is_spanned(k, window + i + __builtin_ctz(open), text, text + size)
                        ? 0
                        : open & -open;
        }
        next = NAMED(put_edges)(next, i, cuts);
    }
    return next - edges;
}
