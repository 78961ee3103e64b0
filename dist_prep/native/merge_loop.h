/* BPE on a batch. In each round every piece makes one merge, and then all the new pairs are looked
 * up at once. */

TARGET static void NAMED(merge_batch)(const Merges *merges, Batch *b) {
    const Merges *restrict m = merges;
    Lookup *restrict lookups = b->lookups;
    u32 busy[BATCH_ROOM / 16];
    u32 left = 0;
    u32 count = b->lookup_count;
    for (u32 n = 0; n < b->count; n++) {
        busy[left] = n;
        left += b->pieces[n].size > 1;
    }
    while (left) {
        for (u32 i = 0; i < count; i++) {
            lookups[i].slot = slot_of(m, lookups[i].pair, m->salts[bucket_of(m, lookups[i].pair)]);
            __builtin_prefetch(m->pairs + lookups[i].slot);
        }
        for (u32 i = 0; i < count; i++) {
            u64 rank = m->pairs[lookups[i].slot].key ^ lookups[i].pair << RANK_BITS;
            u32 found = -(u32)(rank < NO_MERGE); /* with no branch */
            b->results[lookups[i].at] = m->pairs[lookups[i].slot].result;
            b->candidates[lookups[i].at] = ((rank | ~found) & NO_MERGE) << 8 | lookups[i].position;
        }
        u32 still = count = 0;
        for (u32 i = 0; i < left; i++) {
            const u32 first = b->pieces[busy[i]].first;
            const u32 size = b->pieces[busy[i]].size;
            int32_t *candidates = b->candidates + first;
            int32_t best = NAMED(least16)(candidates);
            for (u32 done = 16; !LIKELY(done >= size); done += 16) {
                int32_t other = NAMED(least16)(candidates + done);
                best = other < best ? other : best;
            }
            if (best >= NO_CANDIDATE) {
                continue;
            }
            const u32 at = best & 255;
            u64 *alive = &b->pieces[busy[i]].alive;
            u64 after = *alive & ~(u64)1 << at;
            const u64 before = *alive & (((u64)1 << at) - 1);
            candidates[at] = candidates[__builtin_ctzll(after)] = NO_CANDIDATE;
            *alive ^= after & -after;
            after &= after - 1;
            b->symbols[first + at] = b->results[first + at];
            const u32 next = __builtin_ctzll(after ? after : 1);
            const u32 previous = 63 - __builtin_clzll(before | 1);
            lookups[count] = lookup_of(b, first, at, next);
            count += after != 0;
            lookups[count] = lookup_of(b, first, previous, at);
            count += before != 0;
            busy[still++] = busy[i];
        }
        left = still;
    }
}
