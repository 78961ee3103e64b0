/* The two loops that see every byte. vector.c includes this once for each kind of CPU. */

TARGET INLINE V NAMED(load)(const u8 *at) {
    V v;
    memcpy(&v, at, SIZE);
    return v;
}

TARGET static const u8 *NAMED(read_string)(const u8 *at, const u8 *end, const u8 *limit, u8 **out) {
    const u8 *start = at;
    u8 *to = *out, unwanted[SIZE + 4];
    const int wanted = to != NULL;
    V seen = {0};
    for (;;) {
        V v = {0};
        if (LIKELY(limit - at >= SIZE)) v = NAMED(load)(at);
        else memcpy(&v, at, limit - at);
        to = wanted ? to : unwanted;
        memcpy(to, &v, SIZE);
        seen |= v;
        u32 stops = NAMED(bits)((V)((v == '"') | (v == '\\') | (v < 0x20)));
        if (!stops) {
            at += SIZE, to += SIZE;
            continue;
        }
        at += __builtin_ctz(stops), to += __builtin_ctz(stops);
        if (end - at < 2) return NULL; /* a string is followed by something */
        if (*at != '\\') break;
        if (LIKELY(*to = UNESCAPED[at[1]])) {
            at += 2, to++;
            continue;
        }
        int code = at[1] == 'u' ? take_escaped(&at, end) : -1;
        if (code < 0) return NULL;
        to = put_utf8(to, code);
    }
    if (*at != '"' || (NAMED(bits)((V)(seen > 0x7f)) && !is_utf8(start, at - start))) return NULL;
    *out = wanted ? to : NULL;
    return at + 1;
}

/* Each character belongs to one of eight groups, or to none. A cut before a character is sure if
 * its group is in `cuts_after` of the one before it, or if the next one's is in its `cuts_ahead`.
 * Those tables hold only cuts that no context can undo, so a unit splits alone as it does in place.
 */
TARGET static size_t NAMED(find_cuts)(Kernel *k, const u8 *text, size_t from, size_t stop,
                                      size_t size, size_t *edges) {
    u8 memory[8 + WINDOW + 3 * 64], *groups = memory + 8;
    const u8 *window = text + from;
    const size_t length = stop - from;
    V seen = {0};
    for (size_t at = 0; at <= (length + 63) / 64 * 64; at += SIZE) {
        V v = NAMED(load)(window + at), found = NAMED(lookup128)(k->ascii_groups, v);
        memcpy(groups + at, &found, SIZE);
        seen |= v;
    }
    const u8 *at = window - 1; /* the window may begin inside a character */
    while ((*at & 0xc0) == 0x80) at--;
    memset(memory, k->ascii_groups[*at & 127], 8);
    const int wide = *at > 0x7f || NAMED(bits)((V)(seen > 0x7f));
    for (const u8 *last = window + length; wide && at <= last; at += SIZE)
        for (u32 leads = NAMED(bits)((V)(NAMED(load)(at) > 0xbf)); leads; leads &= leads - 1) {
            const u8 *lead = at + __builtin_ctz(leads), *next = lead;
            if (lead >= text + size) break;
            u8 group = class_of(k, take_utf8(&next)) >> GROUP_SHIFT & 15, *place = groups + (lead - window);
            place[0] = place[1] = place[next - lead - 1] = group; /* only its ends are looked at */
        }
    if (stop == size) groups[length] = NO_GROUP;

    size_t count = 0;
    for (size_t block = 0; block < length; block += 64) {
        u64 cuts = 0;
        for (size_t i = block; i < block + 64; i += SIZE) {
            V before = NAMED(load)(groups + i - 1), here = NAMED(load)(groups + i);
            V sure = NAMED(lookup16)(k->cuts_after, before) & NAMED(lookup16)(GROUP_BITS, here);
            sure |= NAMED(lookup16)(k->cuts_ahead, here) & NAMED(lookup16)(GROUP_BITS, NAMED(load)(groups + i + 1));
            cuts |= (u64)NAMED(bits)((V)((sure != 0) & ((NAMED(load)(window + i) & 0xc0) != 0x80))) << (i - block);
        }
        if (length - block < 64) cuts &= ((u64)1 << (length - block)) - 1;
        size_t *next = edges + count;
        count += __builtin_popcountll(cuts);
        do { /* in steps of twenty, so that the branch is easy to foresee */
#pragma GCC unroll 20
            for (int i = 0; i < 20; i++, cuts &= cuts - 1) *next++ = from + block + __builtin_ctzll(cuts | (u64)1 << 63);
        } while (cuts);
    }
    return count;
}

#define STRING_(name) #name
#define STRING_OF(name) STRING_(name)
static const Vector NAMED(loops) = {STRING_OF(PATH), NAMED(read_string), NAMED(find_cuts)};
#undef PATH
#undef TARGET
#undef SIZE
