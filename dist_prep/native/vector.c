/* Builds vector_loops.h once for each kind of CPU, from six operations, and chooses at run time.
 *
 *   bits(v)            a bit for each byte of a comparison's result
 *   lookup16(t, v)     t[byte], for bytes below 16
 *   lookup128(t, v)    t[byte], for bytes below 128; anything for others
 *   pick8(b, places)   the eight bytes of b at eight places
 *   same(a, b)         whether two keys are equal
 *   least16(n)         the least of 16 numbers
 */
#include "cache.h"
#include "pairs.h"
#include "sketch.h"
#include "spans.h"

#define JOIN_(a, b) a##_##b
#define JOIN(a, b) JOIN_(a, b)
#define NAMED(name) JOIN(name, PATH)
#define V NAMED(Bytes)

static int hex4(const u8 *at) {
    int value = 0;
    for (int i = 0; i < 4; i++) {
        int digit = at[i] - '0';
        int letter = (at[i] | 32) - 'a';
        if ((unsigned)digit > 9 && (unsigned)letter > 5) {
            return -1;
        }
        value = value << 4 | ((unsigned)digit > 9 ? letter + 10 : digit);
    }
    return value;
}

/* The character of the \u escape at `*at`, or -1 for a wrong one or a lone surrogate. */
static int take_escaped(const u8 **at, const u8 *end) {
    const u8 *p = *at;
    int code = end - p >= 6 ? hex4(p + 2) : -1;
    *at += code >= 0 ? 6 : 0;
    if ((code & ~0x7ff) != 0xd800) {
        return code;
    }
    int low = code < 0xdc00 && end - p >= 12 && p[6] == '\\' && p[7] == 'u' ? hex4(p + 8) : -1;
    if ((low & ~0x3ff) != 0xdc00) {
        return -1;
    }
    *at += 6;
    return 0x10000 + ((code & 0x3ff) << 10 | (low & 0x3ff));
}

static const u8 UNESCAPED[256] = {['"'] = '"',  ['\\'] = '\\', ['/'] = '/',  ['b'] = '\b',
                                  ['f'] = '\f', ['n'] = '\n',  ['r'] = '\r', ['t'] = '\t'};
static const u8 GROUP_BITS[16] = {1, 2, 4, 8, 16, 32, 64, 128};
typedef Edge Eight __attribute__((vector_size(16)));
static Eight places_of_bits[256];
static u64 byte_places_of_bits[256]; /* the same, with a byte for each */

#define PATH portable
#define TARGET
#define SIZE 16
typedef u8 V __attribute__((vector_size(SIZE)));
INLINE u32 NAMED(bits)(V v) {
    u32 bits = 0;
    for (int i = 0; i < SIZE; i++) {
        bits |= (u32)(v[i] >> 7) << i;
    }
    return bits;
}
INLINE V NAMED(lookup128)(const u8 *table, V v) {
    for (int i = 0; i < SIZE; i++) {
        v[i] = table[v[i] & 127];
    }
    return v;
}
INLINE V NAMED(lookup16)(const u8 *table, V v) {
    return NAMED(lookup128)(table, v & 15);
}
INLINE u64 NAMED(pick8)(u64 bytes, u64 places) {
    u64 picked = 0;
    for (int shift = 0; shift < 64; shift += 8) {
        picked |= (bytes >> 8 * (places >> shift & 7) & 255) << shift;
    }
    return picked;
}
INLINE int NAMED(same)(Key a, Key b) {
    return same(a, b);
}
INLINE int32_t NAMED(least16)(const int32_t *some) {
    int32_t least = *some;
    for (int i = 1; i < 16; i++) {
        least = some[i] < least ? some[i] : least;
    }
    return least;
}
#include "vector_loops.h"

#if defined(__x86_64__)
#include <immintrin.h>
#define PATH avx2
#define TARGET __attribute__((target("avx2,bmi,bmi2,popcnt")))
#define SIZE 32
typedef u8 V __attribute__((vector_size(SIZE)));
TARGET INLINE u32 NAMED(bits)(V v) {
    return _mm256_movemask_epi8((__m256i)v);
}
TARGET INLINE V NAMED(lookup16)(const u8 *table, V v) {
    __m256i row = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)table));
    return (V)_mm256_shuffle_epi8(row, (__m256i)v);
}
TARGET INLINE V NAMED(lookup128)(const u8 *table, V v) {
    V found = {0}, rows = v & 0x70;
    for (int row = 0; row < 128; row += 16) {
        found |= NAMED(lookup16)(table + row, v) & (V)(rows == (u8)row);
    }
    return found;
}
TARGET INLINE u64 NAMED(pick8)(u64 bytes, u64 places) {
    return _mm_cvtsi128_si64(_mm_shuffle_epi8(_mm_cvtsi64_si128(bytes), _mm_cvtsi64_si128(places)));
}
TARGET INLINE int NAMED(same)(Key a, Key b) {
    return _mm_movemask_epi8(_mm_cmpeq_epi8((__m128i)a, (__m128i)b)) == 0xffff;
}
TARGET INLINE int32_t NAMED(least16)(const int32_t *some) {
    __m256i eight = _mm256_min_epi32(_mm256_loadu_si256((const __m256i *)some),
                                     _mm256_loadu_si256((const __m256i *)some + 1));
    __m128i four = _mm_min_epi32(_mm256_castsi256_si128(eight), _mm256_extracti128_si256(eight, 1));
    four = _mm_min_epi32(four, _mm_shuffle_epi32(four, 0x4e));
    return _mm_cvtsi128_si32(_mm_min_epi32(four, _mm_shuffle_epi32(four, 0xb1)));
}
#include "vector_loops.h"
#elif defined(__aarch64__)
#include <arm_neon.h>
#define PATH neon
#define TARGET
#define SIZE 16
typedef u8 V __attribute__((vector_size(SIZE)));
INLINE u32 NAMED(bits)(V v) {
    uint8x8_t weights = vld1_u8(GROUP_BITS);
    uint8x16_t set = vandq_u8((uint8x16_t)v, vcombine_u8(weights, weights));
    return vaddv_u8(vget_low_u8(set)) | (u32)vaddv_u8(vget_high_u8(set)) << 8;
}
INLINE V NAMED(lookup16)(const u8 *table, V v) {
    return (V)vqtbl1q_u8(vld1q_u8(table), (uint8x16_t)v);
}
INLINE V NAMED(lookup128)(const u8 *table, V v) {
    uint8x16_t low = vqtbl4q_u8(vld1q_u8_x4(table), (uint8x16_t)v);
    return (V)vqtbx4q_u8(low, vld1q_u8_x4(table + 64), (uint8x16_t)(v - 64));
}
INLINE u64 NAMED(pick8)(u64 bytes, u64 places) {
    return vget_lane_u64(vreinterpret_u64_u8(vtbl1_u8(vcreate_u8(bytes), vcreate_u8(places))), 0);
}
INLINE int NAMED(same)(Key a, Key b) {
    return !vmaxvq_u32((uint32x4_t)(a ^ b));
}
INLINE int32_t NAMED(least16)(const int32_t *some) {
    return vminvq_s32(vminq_s32(vminq_s32(vld1q_s32(some), vld1q_s32(some + 4)),
                                vminq_s32(vld1q_s32(some + 8), vld1q_s32(some + 12))));
}
#include "vector_loops.h"
#endif

const Vector *vector = &loops_portable;

void choose_vector(int portable) {
    for (int bits = 0; bits < 256; bits++) {
        for (int place = 0, count = 0; place < 8; place++) {
            if (bits >> place & 1) {
                byte_places_of_bits[bits] |= (u64)place << 8 * count;
                places_of_bits[bits][count++] = place;
            }
        }
    }
    vector = &loops_portable;
#if defined(__x86_64__)
    if (!portable && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2")) {
        vector = &loops_avx2;
    }
#elif defined(__aarch64__)
    if (!portable) {
        vector = &loops_neon;
    }
#endif
}
