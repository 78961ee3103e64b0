/* The loops that take most of the time. vector.c includes this once for each kind of CPU. */

TARGET INLINE V NAMED(load)(const u8 *at) {
    V v;
    memcpy(&v, at, SIZE);
    return v;
}

#include "cache_loop.h"
#include "cut_loops.h"
#include "json_loops.h"
#include "merge_loop.h"
#include "words_loops.h"

#include "quality_loops.h"

#define STRING_(name) #name
#define STRING_OF(name) STRING_(name)
static const Vector NAMED(loops) = {STRING_OF(PATH),      NAMED(read_string), NAMED(pattern_cuts),
                                    NAMED(pair_cuts),     NAMED(emit),        NAMED(merge_batch),
                                    NAMED(fold_text),     NAMED(sum_words),   NAMED(find_runs),
                                    NAMED(next_unstable), NAMED(next_link),   NAMED(pack_bins),
                                    NAMED(mark_ascii),    NAMED(mark_gaps),   NAMED(add_rows)};
#undef PATH
#undef TARGET
#undef SIZE
