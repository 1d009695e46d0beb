/* Searching text many bytes at a time: with SSE2, and in plain C where there is none. */
#include <stdint.h>
#include <string.h>

#define SC_PADDING 64 /* so many bytes after a text must be readable */

/* Loops of a fixed length with no branch, which compilers turn into vector instructions on any processor. */
#if defined(SC_CLONED)
#define SC_WIDENED SC_CLONED
#else
#define SC_WIDENED static
#endif

#if defined(__SSE2__)
#define sc_sixteen(at) _mm_loadu_si128((const __m128i *)(at))
#define sc_equal(bytes, wanted) _mm_cmpeq_epi8(bytes, _mm_set1_epi8(wanted))

/* A bit for each of 64 bytes that is a delimiter, a quote or a line end. */
static inline uint64_t sc_cell_marks(const char *text, char delimiter) {
    uint64_t marks = 0;
    for (int at = 0; at < 64; at += 16) {
        __m128i bytes = sc_sixteen(text + at);
        __m128i ends = _mm_or_si128(sc_equal(bytes, '\n'), sc_equal(bytes, '\r'));
        __m128i others = _mm_or_si128(sc_equal(bytes, delimiter), sc_equal(bytes, '"'));
        marks |= (uint64_t)_mm_movemask_epi8(_mm_or_si128(ends, others)) << at;
    }
    return marks;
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
static inline uint64_t sc_cell_marks(const char *text, char delimiter) {
    uint8_t flags[64];
    uint64_t marks = 0;
    for (int at = 0; at < 64; at++)
        flags[at] = (text[at] == delimiter) | (text[at] == '"') | (text[at] == '\n') | (text[at] == '\r');
    for (int at = 0; at < 64; at += 8) marks |= sc_load64(flags + at) * 0x0102040810204080 >> 56 << at;
    return marks;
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

static inline int sc_count_bits(uint64_t bits) {
    bits -= bits >> 1 & 0x5555555555555555;
    bits = (bits & 0x3333333333333333) + (bits >> 2 & 0x3333333333333333);
    return (int)(((bits + (bits >> 4)) & 0x0F0F0F0F0F0F0F0F) * 0x0101010101010101 >> 56);
}

/* Lists the offsets of the marks from `start` to `stop`, rounded up to 64 bytes, and gives their number. It
   writes them eight at a time, since a branch for each would be mispredicted. */
SC_WIDENED size_t sc_list_marks(const char *text, size_t start, size_t stop, char delimiter, uint32_t *offsets) {
    size_t count = 0;
    for (; start < stop; start += 64) {
        uint64_t marks = sc_cell_marks(text + start, delimiter);
        uint32_t *next = offsets + count;
        count += sc_count_bits(marks);
        do {
            for (int at = 0; at < 8; at++, marks &= marks - 1)
                *next++ = (uint32_t)start + sc_trailing_zeros(marks | (uint64_t)1 << 63);
        } while (marks);
    }
    return count;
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

/* For a text whose last byte is ASCII. */
SC_WIDENED int sc_is_utf8(const char *text, size_t size) {
    const uint8_t *bytes = (const uint8_t *)text;
    uint8_t first[6] = {0}, wrong = 0;
    size_t at = 0;
    for (; at < 3 && at < size; at++) {
        first[3 + at] = bytes[at];
        wrong |= sc_is_misplaced(first + 3 + at);
    }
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
