# A vector holds one value for each of many records. It can be loaded from an Arrow column.

cdef struct Vector:
    int tag  # of all its lanes, or MIXED
    uint8_t* tags
    int64_t* words
    const char** texts  # set only for TEXT and OBJECT
    uintptr_t padded_start, padded_size  # 16 bytes can be read from a text that begins in this range


cdef inline Lane lane_at(const Vector* vector, Py_ssize_t at) noexcept nogil:
    return Lane(vector.tags[at], vector.words[at], vector.texts[at])


cdef inline void set_lane(Vector* vector, Py_ssize_t at, Lane value) noexcept nogil:
    vector.tags[at], vector.words[at], vector.texts[at] = value.tag, value.word, value.text


cdef inline void set_tag(Vector* vector, int tag, Py_ssize_t count) noexcept nogil:
    vector.tag = tag
    memset(vector.tags, tag, max(count, 0))


cdef inline void find_tag(Vector* vector, Py_ssize_t count) noexcept nogil:
    vector.tag = <int>vector.tags[0] if memcmp(vector.tags, vector.tags + 1, count - 1) == 0 else MIXED


cdef inline bint may_hold(const Vector* vector, int tag, Py_ssize_t count) noexcept nogil:
    return vector.tag == tag or vector.tag == MIXED and memchr(vector.tags, tag, max(count, 0)) != NULL


cdef void load_numbers(
    const ArrayView* array, int64_t first, int64_t* words, Py_ssize_t count
) noexcept nogil:
    """For a width of 8, or a signed integer."""
    cdef const char* data = array.data + first * array.width
    cdef Py_ssize_t at
    if array.width == 8:
        memcpy(words, data, 8 * count)
    elif array.width == 4:
        for at in range(count):
            words[at] = <int32_t>sc_load32(data + 4 * at)
    else:
        for at in range(count):
            words[at] = signed_at(array, first + at)


cdef inline void note_padding(const ArrayView* array, Vector* out) noexcept nogil:
    cdef int64_t size = array.offset + array.length
    size = 16 * size if array.form == VIEWS else signed_at(array, size)
    out.padded_start = <uintptr_t>(array.data if array.form == VIEWS else array.text[0])
    out.padded_size = max(size - 15, 0)


cdef void load_texts(const ArrayView* array, int64_t first, Vector* out, Py_ssize_t count) noexcept nogil:
    cdef const char* text = array.text[0]
    cdef const char** texts = out.texts
    cdef int64_t* words = out.words
    cdef int64_t begin = signed_at(array, first), end
    cdef Py_ssize_t at
    load_numbers(array, first + 1, words, count)
    for at in range(count):
        end = words[at]
        words[at], texts[at], begin = end - begin, text + begin, end


cdef void load_views(const ArrayView* array, int64_t first, Vector* out, Py_ssize_t count) noexcept nogil:
    """A view holds up to 12 bytes itself, after its size."""
    cdef const char* view = array.data + 16 * first
    cdef Py_ssize_t at
    cdef int64_t size
    for at in range(count):
        size = out.words[at] = sc_load32(view)
        out.texts[at] = view + 4 if size <= 12 else array.text[sc_load32(view + 8)] + sc_load32(view + 12)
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
    load_numbers(array, first, words, count)
    for at in range(count):
        if <uint64_t>words[at] >= <uint64_t>entries.length:
            return False
        code = entries.offset + words[at]
        begin = signed_at(&entries, code)
        words[at], texts[at] = signed_at(&entries, code + 1) - begin, entries.text[0] + begin
    return True


cdef void mark_nulls(const uint8_t* validity, int64_t first, Vector* out, Py_ssize_t count) noexcept nogil:
    cdef uint8_t* tags = out.tags
    cdef int64_t* words = out.words
    cdef Py_ssize_t at
    cdef int64_t mask
    for at in range(count):
        mask = -(validity[first + at >> 3] >> (first + at & 7) & 1)
        tags[at], words[at] = tags[at] & mask, words[at] & mask  # NONE is 0
    find_tag(out, count)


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
    elif array.form == OFFSETS:
        load_texts(array, first, out, count)
    elif array.form == VIEWS and not array.validity:
        load_views(array, first, out, count)
    elif not entries and (array.form == SIGNED and tag == INT or array.form == REALS and array.width == 8):
        load_numbers(array, first, out.words, count)
    elif not (
        entries and entries.form == OFFSETS and not entries.validity
        and load_coded_texts(array, first, out, count)
    ):
        for at in range(count):
            tag = array_cell(array, start + at, out.words + at, out.texts + at)
            out.tags[at] = FAILED if tag == UNFIT else tag
        find_tag(out, count)
        return
    if tag == TEXT:
        note_padding(entries if entries else array, out)
    set_tag(out, tag, count)
    if array.validity:
        mark_nulls(array.validity, first, out, count)
