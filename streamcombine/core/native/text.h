/* Searching text many bytes at a time: with AVX2 where the processor has it, with SSE2, and in plain C. */
#include <stdint.h>
#include <string.h>

#define SC_PADDING 64 /* so many bytes after a text must be readable */

/* For loops of a fixed length with no branch, which compilers turn into vector instructions on any processor. */
#if defined(SC_CLONED)
#define SC_WIDENED SC_CLONED
#else
#define SC_WIDENED static
#endif

#if defined(__SSE2__) && defined(__GNUC__) && !defined(SC_NO_AVX2)
#include <immintrin.h>
#define SC_AVX2 __attribute__((target("avx2,bmi,popcnt")))
#define SC_INLINED inline __attribute__((always_inline))
#define sc_has_avx2() (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi"))
#define sc_thirty_two(at) _mm256_loadu_si256((const __m256i *)(at))
#else
#define SC_INLINED inline
#endif

/* A bit for each of 64 bytes that is the wanted one. */
typedef uint64_t sc_finder(const char *text, char wanted);

#if defined(SC_AVX2)
SC_AVX2 static SC_INLINED uint64_t sc_find_avx2(const char *text, char wanted) {
    uint64_t low = (uint32_t)_mm256_movemask_epi8(_mm256_cmpeq_epi8(sc_thirty_two(text), _mm256_set1_epi8(wanted)));
    uint64_t high = (uint32_t)_mm256_movemask_epi8(_mm256_cmpeq_epi8(sc_thirty_two(text + 32), _mm256_set1_epi8(wanted)));
    return low | high << 32;
}
#endif

#if defined(__SSE2__)
#define sc_sixteen(at) _mm_loadu_si128((const __m128i *)(at))
#define sc_equal(bytes, wanted) _mm_cmpeq_epi8(bytes, _mm_set1_epi8(wanted))

static SC_INLINED uint64_t sc_find(const char *text, char wanted) {
    uint64_t found = 0;
    for (int at = 0; at < 64; at += 16) found |= (uint64_t)_mm_movemask_epi8(sc_equal(sc_sixteen(text + at), wanted)) << at;
    return found;
}

/* The next quote, backslash, or byte up to `highest`. The text must have one. */
static inline const char *sc_next_stop(const char *text, char highest) {
    for (;; text += 16) {
        __m128i bytes = sc_sixteen(text);
        __m128i low = _mm_cmpeq_epi8(_mm_min_epu8(bytes, _mm_set1_epi8(highest)), bytes);
        int stops = _mm_movemask_epi8(_mm_or_si128(low, _mm_or_si128(sc_equal(bytes, '"'), sc_equal(bytes, '\\'))));
        if (stops) return text + sc_trailing_zeros(stops);
    }
}
#else
static inline uint64_t sc_find(const char *text, char wanted) {
    uint8_t flags[64];
    uint64_t found = 0;
    for (int at = 0; at < 64; at++) flags[at] = text[at] == wanted;
    for (int at = 0; at < 64; at += 8) found |= sc_load64(flags + at) * 0x0102040810204080 >> 56 << at;
    return found;
}

static inline const char *sc_next_stop(const char *text, char highest) {
    const uint64_t ones = 0x0101010101010101;
    for (;; text += 8) {
        uint64_t bytes = sc_load64(text); /* A subtraction sets the top bit of the first byte that it borrows for. */
        uint64_t stops = (bytes - ones * (highest + 1)) | ((bytes ^ ones * '"') - ones) | ((bytes ^ ones * '\\') - ones);
        if ((stops &= ~bytes & ones * 0x80)) return text + (sc_trailing_zeros(stops) >> 3);
    }
}
#endif

#if defined(__SSE2__)
static inline void sc_hold(uint64_t *held, const char *text, const uint8_t *mask) {
    for (int at = 0; at < 2; at++)
        _mm_storeu_si128((__m128i *)held + at, _mm_and_si128(sc_sixteen(text + 16 * at), sc_sixteen(mask + 16 * at)));
}

static inline int sc_holds_the_same(const uint64_t *held, const uint64_t *other) {
    __m128i low = _mm_cmpeq_epi8(sc_sixteen(held), sc_sixteen(other));
    return _mm_movemask_epi8(_mm_and_si128(low, _mm_cmpeq_epi8(sc_sixteen(held + 2), sc_sixteen(other + 2)))) == 0xFFFF;
}
#else
/* 32 bytes of text, under a mask. */
static inline void sc_hold(uint64_t *held, const char *text, const uint8_t *mask) {
    for (int at = 0; at < 4; at++) held[at] = sc_load64(text + 8 * at) & sc_load64(mask + 8 * at);
}

static inline int sc_holds_the_same(const uint64_t *held, const uint64_t *other) { return !memcmp(held, other, 32); }
#endif

static inline int sc_count_bits(uint64_t bits) {
    bits -= bits >> 1 & 0x5555555555555555;
    bits = (bits & 0x3333333333333333) + (bits >> 2 & 0x3333333333333333);
    return (int)(((bits + (bits >> 4)) & 0x0F0F0F0F0F0F0F0F) * 0x0101010101010101 >> 56);
}

/* How far delimited text has been searched for the ends of its cells. It begins at the start of a row. */
struct sc_search {
    size_t at;
    uint64_t is_quoted; /* all ones or none */
    uint64_t may_open, has_closed, has_return; /* of the last byte: one bit each */
    int is_stuck; /* at a quote that neither opens nor closes a whole cell */
    int usual_count; /* the most ends in 64 bytes so far, rounded up */
};

static SC_INLINED size_t sc_list_ends_by(sc_finder find, const char *text, struct sc_search *given, size_t stop,
                                         size_t limit, char delimiter, uint32_t *offsets) {
    struct sc_search search = *given;
    uint32_t *next = offsets;
    for (; search.at < stop && !search.is_stuck; search.at += 64) {
        const char *part = text + search.at;
        uint64_t quotes = find(part, '"'), feeds = find(part, '\n'), returns = find(part, '\r'), quoted = quotes;
        for (int shift = 1; shift < 64; shift *= 2) quoted ^= quoted << shift; /* from an opening quote to its pair */
        quoted ^= search.is_quoted;
        uint64_t opening = quotes & quoted, closing = quotes & ~quoted;
        uint64_t ends = (find(part, delimiter) | feeds | returns) & ~quoted;
        uint64_t stray = opening & ~((ends | closing) << 1 | search.may_open);
        stray |= (closing << 1 | search.has_closed) & ~(ends | opening);
        search.is_quoted = -(quoted >> 63);
        search.may_open = (ends | closing) >> 63;
        search.has_closed = closing >> 63;
        ends &= ~(feeds & (returns << 1 | search.has_return));
        search.has_return = returns >> 63;
        if (sc_unlikely(limit - search.at < 64)) stray |= (uint64_t)1 << (limit - search.at);
        if (sc_unlikely(stray)) {
            ends &= (stray & -stray) - 1;
            search.is_stuck = 1;
        }
        /* The same number is written each time, since a branch on how many there are would be mispredicted. */
        int count = sc_count_bits(ends);
        if (sc_unlikely(count > search.usual_count)) search.usual_count = (count + 3) & ~3;
        for (int at = 0; at < search.usual_count; at += 4)
            for (int i = 0; i < 4; i++, ends &= ends - 1)
                next[at + i] = (uint32_t)search.at + sc_trailing_zeros(ends | (uint64_t)1 << 63);
        next += count;
    }
    *given = search;
    return next - offsets;
}

#if defined(SC_AVX2)
SC_AVX2 static size_t sc_list_ends_avx2(const char *text, struct sc_search *search, size_t stop, size_t limit,
                                        char delimiter, uint32_t *offsets) {
    return sc_list_ends_by(sc_find_avx2, text, search, stop, limit, delimiter, offsets);
}
#endif

/* Lists the delimiters and line ends outside quotes, up to `stop` rounded up to 64 bytes, and gives their number.
   `offsets` has room for one for each byte. A line feed after a carriage return is left out. */
static size_t sc_list_ends(const char *text, struct sc_search *search, size_t stop, size_t limit, char delimiter,
                           uint32_t *offsets) {
#if defined(SC_AVX2)
    if (sc_has_avx2()) return sc_list_ends_avx2(text, search, stop, limit, delimiter, offsets);
#endif
    return sc_list_ends_by(sc_find, text, search, stop, limit, delimiter, offsets);
}

SC_WIDENED size_t sc_count_line_ends(const char *text, size_t size) {
    size_t count = 0, at = 0;
    for (; at + 128 < size; at += 128) {
        const char *part = text + at;
        uint8_t ends = 0;
        for (int i = 0; i < 128; i++) ends += (part[i] == '\n') | ((part[i] == '\r') & (part[i + 1] != '\n'));
        count += ends;
    }
    for (; at < size; at++) count += text[at] == '\n' || (text[at] == '\r' && (at + 1 == size || text[at + 1] != '\n'));
    return count;
}

/* Whether a byte cannot follow the three before it in UTF-8. */
static inline uint8_t sc_is_misplaced(const uint8_t *at) {
    uint8_t byte = at[0], last = at[-1];
    uint8_t must_continue = (last >= 0xC0) | (at[-2] >= 0xE0) | (at[-3] >= 0xF0);
    uint8_t is_overlong = ((byte & 0xFE) == 0xC0) | ((last == 0xE0) & (byte < 0xA0)) | ((last == 0xF0) & (byte < 0x90));
    uint8_t is_no_character = (byte > 0xF4) | ((last == 0xED) & (byte > 0x9F)) | ((last == 0xF4) & (byte > 0x8F));
    return (must_continue ^ ((byte & 0xC0) == 0x80)) | is_overlong | is_no_character;
}

#if defined(SC_AVX2)
/* The same test of 32 bytes, by the method of Keiser and Lemire. Each fault of two neighbours has a bit, which
   three tables must all set: by the high and the low half of the first byte, and the high half of the second. */
SC_AVX2 static int sc_has_misplaced_avx2(const uint8_t *at, const uint8_t *stop) {
    enum { CUT = 1, LOOSE = 2, LONG_3 = 4, HIGH = 8, HALF = 16, LONG_2 = 32, FOUR = 64, BOTH_CONTINUE = -128 };
    enum { ANY = CUT | LOOSE | BOTH_CONTINUE, PAST = ANY | HIGH | FOUR, CONTINUES = LOOSE | LONG_2 | BOTH_CONTINUE };
    const __m256i by_first_high = _mm256_broadcastsi128_si256(_mm_setr_epi8(
        LOOSE, LOOSE, LOOSE, LOOSE, LOOSE, LOOSE, LOOSE, LOOSE, BOTH_CONTINUE, BOTH_CONTINUE, BOTH_CONTINUE,
        BOTH_CONTINUE, CUT | LONG_2, CUT, CUT | LONG_3 | HALF, CUT | HIGH | FOUR));
    const __m256i by_first_low = _mm256_broadcastsi128_si256(_mm_setr_epi8(
        ANY | LONG_2 | LONG_3 | FOUR, ANY | LONG_2, ANY, ANY, ANY | HIGH, PAST, PAST, PAST, PAST, PAST, PAST, PAST,
        PAST, PAST | HALF, PAST, PAST));
    const __m256i by_second_high = _mm256_broadcastsi128_si256(_mm_setr_epi8(
        CUT, CUT, CUT, CUT, CUT, CUT, CUT, CUT, CONTINUES | LONG_3 | FOUR, CONTINUES | LONG_3 | HIGH,
        CONTINUES | HALF | HIGH, CONTINUES | HALF | HIGH, CUT, CUT, CUT, CUT));
    const __m256i half = _mm256_set1_epi8(15);
    __m256i wrong = _mm256_setzero_si256();
    for (; at < stop; at += 32) {
        __m256i first = sc_thirty_two(at - 1), second_high = _mm256_srli_epi16(sc_thirty_two(at), 4) & half;
        __m256i faults = _mm256_shuffle_epi8(by_first_high, _mm256_srli_epi16(first, 4) & half)
            & _mm256_shuffle_epi8(by_first_low, first & half) & _mm256_shuffle_epi8(by_second_high, second_high);
        /* Two continuation bytes must stand together just where a long character began before them. */
        __m256i is_due = _mm256_subs_epu8(sc_thirty_two(at - 2), _mm256_set1_epi8(0xE0 - 0x80))
            | _mm256_subs_epu8(sc_thirty_two(at - 3), _mm256_set1_epi8(0xF0 - 0x80));
        wrong |= faults ^ (is_due & _mm256_set1_epi8(BOTH_CONTINUE));
    }
    return !_mm256_testz_si256(wrong, wrong);
}
#endif

/* For a text whose last byte is ASCII. */
static int sc_is_utf8(const char *text, size_t size) {
    const uint8_t *bytes = (const uint8_t *)text;
    uint8_t first[6] = {0}, wrong = 0;
    size_t at = 0;
    for (; at < 3 && at < size; at++) {
        first[3 + at] = bytes[at];
        wrong |= sc_is_misplaced(first + 3 + at);
    }
#if defined(SC_AVX2)
    if (size >= 3 + 32 && sc_has_avx2())
        return !(wrong || sc_has_misplaced_avx2(bytes + 3, bytes + size - 31)
                 || sc_has_misplaced_avx2(bytes + size - 32, bytes + size));
#endif
    for (; at + 256 <= size; at += 256) {
        const uint8_t *part = bytes + at;
        uint8_t seen = part[-1] | part[-2] | part[-3];
        for (int i = 0; i < 256; i++) seen |= part[i];
        if (seen & 0x80)
            for (int i = 0; i < 256; i++) wrong |= sc_is_misplaced(part + i);
    }
    for (; at < size; at++) wrong |= sc_is_misplaced(bytes + at);
    return !wrong;
}

/* The high half of a 128-bit product. */
static inline uint64_t sc_high_product(uint64_t a, uint64_t b) { return sc_fold(a, b) ^ a * b; }

#if defined(__GNUC__)
#define sc_leading_zeros __builtin_clzll
#else
static inline int sc_leading_zeros(uint64_t bits) {
    int count = 0;
    while (!(bits << count >> 63)) count++;
    return count;
}
#endif
