# A vector holds one value for each of many records. It can be loaded from an Arrow column.

cdef Cell SHORT_MASKS[16]  # the bytes of a cell that text of each size fills
memset(SHORT_MASKS, 0, sizeof(SHORT_MASKS))
for _size in range(16):
    memset(&SHORT_MASKS[<int>_size], 0xFF, _size)

cdef struct Vector:
    int tag  # of all its lanes, or MIXED
    uint8_t* tags
    int64_t* words  # those of a loaded column may be Arrow's own, which are only read
    const char** texts  # set only for TEXT and OBJECT
    uintptr_t padded_start, padded_size  # 16 bytes can be read from a text that begins in this range
    # Dictionary codes, or NULL. In a batch, lanes of text with the same code, unless `no_code`, are equal.
    const uint32_t* codes
    uint32_t code_count, no_code
    const ArrayView* unloaded  # if so far it has only codes: its column, from `first_row`
    int64_t first_row


cdef inline Lane lane_at(const Vector* vector, Py_ssize_t at) noexcept nogil:
    return Lane(vector.tags[at], vector.words[at], vector.texts[at])


cdef inline void set_lane(Vector* vector, Py_ssize_t at, Lane value) noexcept nogil:
    vector.tags[at], vector.words[at], vector.texts[at] = value.tag, value.word, value.text


cdef inline bint is_padded(const Vector* vector, const char* text) noexcept nogil:
    return <uintptr_t>text - vector.padded_start < vector.padded_size


cdef inline bint is_short_text(const Vector* vector, Py_ssize_t at) noexcept nogil:
    """Whether a lane is a text that fits a cell, and from which 16 bytes can be read."""
    return not sc_unlikely(
        vector.tags[at] != TEXT or <uint64_t>vector.words[at] >= 16 or not is_padded(vector, vector.texts[at])
    )


cdef inline Cell short_text_cell(const Vector* vector, Py_ssize_t at) noexcept nogil:
    """Masking needs no branch on the size."""
    cdef uint64_t size = vector.words[at]
    cdef const char* text = vector.texts[at]
    sc_prefetch_after(text, 16 * COLUMN_LANES)  # the next run's texts lie about there
    return Cell(
        sc_load64(text) & SHORT_MASKS[size].low, sc_load64(text + 8) & SHORT_MASKS[size].high | size << 56
    )


cdef inline void set_tag(Vector* vector, int tag, Py_ssize_t count) noexcept nogil:
    vector.tag = tag
    memset(vector.tags, tag, max(count, 0))


cdef inline void find_tag(Vector* vector, Py_ssize_t count) noexcept nogil:
    vector.tag = <int>vector.tags[0] if memcmp(vector.tags, vector.tags + 1, count - 1) == 0 else MIXED


cdef uint32_t tags_in(const Vector* vector, Py_ssize_t count) noexcept nogil:
    """A bit for each tag that the lanes may have."""
    cdef const uint8_t* tags = vector.tags
    cdef uint8_t highest = 0
    cdef uint32_t seen = 0
    cdef Py_ssize_t at
    if vector.tag != MIXED:
        return 1 << vector.tag
    if (highest := only_tag(vector, count)) != FAILED:
        return 1 << NONE | 1 << highest
    for at in range(count):
        seen |= 1 << tags[at]
    return seen


cdef uint8_t only_tag(const Vector* vector, Py_ssize_t count) noexcept nogil:
    """The one tag of the lanes that are not None, or FAILED."""
    cdef const uint8_t* tags = vector.tags
    cdef uint8_t highest = 0, lowest = 0xFF
    cdef Py_ssize_t at
    for at in range(count):
        highest, lowest = max(highest, tags[at]), min(lowest, <uint8_t>(tags[at] - 1))  # NONE wraps around
    return highest if <uint8_t>(lowest + 1) == highest else FAILED


cdef inline bint may_hold(const Vector* vector, int tag, Py_ssize_t count) noexcept nogil:
    return vector.tag == tag or vector.tag == MIXED and memchr(vector.tags, tag, max(count, 0)) != NULL


cdef const int64_t* words_of(
    const ArrayView* array, int64_t first, int64_t* words, Py_ssize_t count
) noexcept nogil:
    """The numbers as words: in place if they are stored so, and else in `words`."""
    cdef const char* data = array.data + first * array.width
    cdef int64_t mask = -1 if array.form != UNSIGNED or array.width == 8 else (1LL << 8 * array.width) - 1
    cdef Py_ssize_t at
    cdef float single
    if array.width == 8:
        return <const int64_t*>(memcpy(words, data, 8 * count) if <uintptr_t>data & 7 else <void*>data)
    if array.form == REALS:
        for at in range(count):
            memcpy(&single, data + 4 * at, 4)
            words[at] = sc_word(single)
    elif array.width == 4:
        for at in range(count):
            words[at] = <int32_t>sc_load32(data + 4 * at) & mask
    elif array.width == 2:
        for at in range(count):
            words[at] = <int16_t>sc_load16(data + 2 * at) & mask
    else:
        for at in range(count):
            words[at] = <int8_t>data[at] & mask
    return words


cdef bint load_numbers(const ArrayView* array, int64_t first, Vector* out, Py_ssize_t count) noexcept nogil:
    """False leaves them to `array_cell`: a number is out of range, or its type is unusual."""
    cdef const int64_t* given = words_of(array, first, out.words, count)
    cdef int64_t* words = out.words
    cdef bint is_time = array.tag in (DATE, NAIVE, UTC)
    cdef int64_t unit = DAY if array.tag == DATE else array.multiply, outside = 0
    cdef Py_ssize_t at
    if array.tag == BOOL or array.tag == DATE and array.divide > 1:
        return False
    if is_time and array.divide > 1:
        return load_nanos(given, words, count) or not array.refuses_nanos
    if is_time or array.form == UNSIGNED and array.width == 8:
        outside = (
            any_outside(given, count, EARLIEST // unit, LATEST // unit) if is_time
            else any_outside(given, count, 0, ~INT64_MIN)
        )
    if is_time and array.multiply != 1:
        for at in range(count):
            words[at] = <uint64_t>given[at] * <uint64_t>unit
    elif given != words and array.validity:  # nulls are about to be cleared
        memcpy(words, given, 8 * count)
    elif not outside:
        out.words = <int64_t*>given
    return not outside


cdef bint any_outside(const int64_t* words, Py_ssize_t count, uint64_t least, uint64_t most) noexcept nogil:
    cdef uint64_t signs = 0
    cdef Py_ssize_t at
    for at in range(count):
        signs |= <uint64_t>words[at] - least | most - <uint64_t>words[at]
    return signs >> 63


cdef bint load_nanos(const int64_t* nanos, int64_t* words, Py_ssize_t count) noexcept nogil:
    """Whether all are whole microseconds. No such time is out of range."""
    cdef int64_t rest = 0
    cdef Py_ssize_t at
    for at in range(count):
        rest |= nanos[at] % 1000
        words[at] = floor_div(nanos[at], 1000)
    return rest == 0


cdef inline void note_padding(const ArrayView* array, Vector* out) noexcept nogil:
    cdef int64_t size = array.offset + array.length
    size = 16 * size if array.form == VIEWS else signed_at(array, size)
    out.padded_start = <uintptr_t>(array.data if array.form == VIEWS else array.text[0])
    out.padded_size = max(size - 15, 0)


cdef void load_texts(const ArrayView* array, int64_t first, Vector* out, Py_ssize_t count) noexcept nogil:
    cdef const char* text = array.text[0]
    cdef const char** texts = out.texts
    cdef int64_t* words = out.words
    cdef const char* offsets = array.data + first * array.width
    cdef Py_ssize_t at
    for at in range(count if array.width == 4 else 0):
        words[at] = <uint32_t>(sc_load32(offsets + 4 * at + 4) - sc_load32(offsets + 4 * at))
        texts[at] = text + sc_load32(offsets + 4 * at)
    for at in range(count if array.width == 8 else 0):
        words[at] = sc_load64(offsets + 8 * at + 8) - sc_load64(offsets + 8 * at)
        texts[at] = text + sc_load64(offsets + 8 * at)


cdef void load_views(const ArrayView* array, int64_t first, Vector* out, Py_ssize_t count) noexcept nogil:
    """A view holds up to 12 bytes itself, after its size. That of a null may hold anything."""
    cdef const char* view = array.data + 16 * first
    cdef const char** texts = out.texts
    cdef int64_t* words = out.words
    cdef Py_ssize_t at
    for at in range(count):
        words[at], texts[at] = sc_load32(view), view + 4
        if sc_load32(view) > 12 and not is_null(array, first + at):
            texts[at] = array.text[sc_load32(view + 8)] + sc_load32(view + 12)
        view += 16


cdef bint load_coded_texts(
    const ArrayView* array, int64_t first, Vector* out, Py_ssize_t count
) noexcept nogil:
    """False if a code is not in the dictionary, which is so for a null's code too, at times."""
    cdef ArrayView entries = array.dictionary[0]
    cdef const char** texts = out.texts
    cdef int64_t* words = out.words
    cdef int64_t code, begin
    cdef Py_ssize_t at
    cdef const int64_t* codes = words_of(array, first, words, count)
    cdef const char* offsets = entries.data + 4 * entries.offset
    cdef const char* text = entries.text[0]
    if entries.width == 4 and entries.length and not any_outside(codes, count, 0, entries.length - 1):
        for at in range(count):
            begin = sc_load64(offsets + 4 * codes[at])  # with the next offset
            words[at], texts[at] = <uint32_t>((begin >> 32) - begin), text + <uint32_t>begin
        return True
    for at in range(count):
        if <uint64_t>codes[at] >= <uint64_t>entries.length:
            return False
        code = entries.offset + codes[at]
        begin = signed_at(&entries, code)
        words[at], texts[at] = signed_at(&entries, code + 1) - begin, entries.text[0] + begin
    return True


cdef void mark_nulls(const uint8_t* validity, int64_t first, Vector* out, Py_ssize_t count) noexcept nogil:
    """This takes 56 bits at a time, and visits only the nulls."""
    cdef Py_ssize_t start = 0, size, at
    cdef uint64_t bits
    cdef int shift = first & 7
    while start < count:
        size, bits = min(count - start, 56), 0
        if count - start >= 64:
            bits = sc_load64(validity + (first + start >> 3))
        else:
            memcpy(&bits, validity + (first + start >> 3), shift + size + 7 >> 3)
        bits = ~bits >> shift & (<uint64_t>1 << size) - 1
        while bits:
            at = start + sc_trailing_zeros(bits)
            out.tags[at], out.words[at] = NONE, 0
            bits &= bits - 1
        start += size
    find_tag(out, count)


cdef void load_bits(const ArrayView* array, int64_t first, int64_t* words, Py_ssize_t count) noexcept nogil:
    cdef const char* data = array.data
    cdef Py_ssize_t at
    for at in range(count):
        words[at] = data[first + at >> 3] >> (first + at & 7) & 1


cdef bint load_uniform(const ArrayView* array, int64_t first, Vector* out, Py_ssize_t count) noexcept nogil:
    """Load the cells as if none were null. False leaves them to `array_cell`."""
    cdef const ArrayView* entries = array.dictionary
    if entries:
        return entries.form == OFFSETS and not entries.validity and load_coded_texts(array, first, out, count)
    if array.form in (SIGNED, UNSIGNED, REALS):
        return load_numbers(array, first, out, count)
    if array.form == OFFSETS:
        load_texts(array, first, out, count)
    elif array.form == VIEWS:
        load_views(array, first, out, count)
    elif array.form == BITS:
        load_bits(array, first, out.words, count)
    return array.form != NULLS


cdef inline void prefetch_between(const char* start, const char* end) noexcept nogil:
    while start < end:
        sc_prefetch(start)
        start += CACHE_LINE


cdef void prefetch_rows(const ArrayView* array, int64_t start, int64_t count) noexcept nogil:
    """The processor stops fetching ahead in a column whenever the work turns to another."""
    cdef int64_t first = array.offset + start, width = 16 if array.form == VIEWS else array.width
    if start + count <= array.length and array.form in (SIGNED, UNSIGNED, REALS, OFFSETS, VIEWS):
        prefetch_between(array.data + first * width, array.data + (first + count) * width)


cdef inline bint note_codes(const ArrayView* array, int64_t first, Vector* out) noexcept nogil:
    cdef const ArrayView* entries = array.dictionary
    if not (entries and entries.is_checked and array.width == 4) or <uintptr_t>array.data & 3:
        return False
    out.codes, out.code_count = <const uint32_t*>array.data + first, min(entries.length, 1 << 30)
    out.no_code = out.code_count
    return True


cdef bint load_codes(const ArrayView* array, int64_t start, Vector* out, Py_ssize_t count) noexcept nogil:
    """Only the codes of a dictionary of text. Whoever needs more calls `load_column`."""
    cdef const ArrayView* entries = array.dictionary
    if not entries or entries.tag != TEXT or entries.validity or array.validity:
        return False
    if not note_codes(array, array.offset + start, out):
        return False
    set_tag(out, TEXT, count)
    out.unloaded, out.first_row = array, start
    return True


cdef void load_column(const ArrayView* array, int64_t start, Vector* out, Py_ssize_t count) noexcept nogil:
    cdef const ArrayView* entries = array.dictionary
    cdef int64_t first = array.offset + start
    cdef int tag = entries.tag if entries else array.tag
    cdef Py_ssize_t at
    if tag == TEXT and not has_valid_text(array, start, count):
        set_tag(out, FAILED, count)
        return
    if array.form == STRUCTS:
        tag = STRUCT
    elif not load_uniform(array, first, out, count):
        for at in range(count):
            tag = array_cell(array, start + at, out.words + at, out.texts + at)
            out.tags[at] = FAILED if tag == UNFIT else tag
        find_tag(out, count)
        return
    if tag == TEXT:
        note_padding(entries if entries else array, out)
        note_codes(array, first, out)
    set_tag(out, tag, count)
    if array.validity:
        mark_nulls(array.validity, first, out, count)


cdef void load_scanned(
    const ArrayView* column, int64_t start, Vector* out, Py_ssize_t count, bint needs_value
) noexcept nogil:
    """With `needs_value`, a field that a row lacks is a failure."""
    cdef const int64_t* given = <const int64_t*>column.data + start
    cdef const char* text = column.text[0]
    cdef const char** texts = out.texts
    cdef int64_t* words = out.words
    cdef uint8_t* tags = out.tags
    cdef Py_ssize_t at
    memcpy(tags, column.tags + start, count)
    for at in range(count if needs_value and memchr(tags, ABSENT, max(count, 0)) else 0):
        tags[at] = FAILED if tags[at] == ABSENT else tags[at]
    find_tag(out, count)
    if not may_hold(out, TEXT, count):
        out.words = <int64_t*>given
        return
    out.padded_start, out.padded_size = <uintptr_t>text, column.text_size
    if column.codes:
        out.codes, out.code_count, out.no_code = column.codes + start, column.code_count, 0
    for at in range(count if out.tag == TEXT else 0):
        words[at], texts[at] = <uint32_t>given[at], text + (<uint64_t>given[at] >> 32)
    for at in range(0 if out.tag == TEXT else count):
        words[at] = <uint32_t>given[at] if tags[at] == TEXT else given[at]
        texts[at] = text + (<uint64_t>given[at] >> 32 if tags[at] == TEXT else 0)
