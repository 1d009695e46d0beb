# Keys as 16-byte cells, with what does not fit in an arena. core/encoding.py reads the same layout.
#
# Equal cells mean equal keys. Unequal cells mean unequal keys as long as no position holds two of
# int, float and bool (1 == 1.0 == True); `kinds` has a bit for each position and type to tell.

cpdef enum:  # from core/encoding.py: the top byte of `high`, which below SCALAR is the length of a text
    SCALAR = 16
    PACKED = 32
    LONG_TEXT = 64
    LONG_PACKED = 65
    MAX_KEY_DEPTH = 8

cdef enum:
    MAX_KEY_BYTES = 1 << 30

cdef struct Cell:
    uint64_t low  # the first 8 bytes, a scalar's word, or an offset into the arena
    uint64_t high  # 7 more bytes or the size in the arena; then the form

cdef struct KeyRun:
    const Cell* cells
    const char* arena  # NULL if no key is long
    Py_ssize_t count

cdef struct WordRun:  # scalar keys of one type, which need no cells to be found
    const int64_t* words
    uint64_t form  # the `high` of their cells
    Py_ssize_t count

cdef struct Kinds:
    uint64_t seen
    int position

cdef int64_t NAN_WORD = <int64_t>0x7FF8 << 48


cdef inline KeyRun run_from(KeyRun keys, Py_ssize_t start, Py_ssize_t most) noexcept nogil:
    return KeyRun(keys.cells + start, keys.arena, min(keys.count - start, most))


cdef inline int form_of(const Cell* cell) noexcept nogil:
    return cell.high >> 56


cdef inline const char* cell_bytes(const Cell* cell, const char* arena, size_t* size) noexcept nogil:
    """The text or packed items of a cell that is not a scalar."""
    if form_of(cell) >= LONG_TEXT:
        size[0] = <uint32_t>cell.high
        return arena + cell.low
    size[0] = form_of(cell) & 15
    return <const char*>cell


cdef inline bint holds_text(const Cell* cell) noexcept nogil:
    return form_of(cell) < SCALAR or form_of(cell) == LONG_TEXT


cdef inline bint holds_scalar(const Cell* cell) noexcept nogil:
    return SCALAR <= form_of(cell) < PACKED


cdef inline void note_kind(Kinds* kinds, int tag) noexcept nogil:
    if tag in (INT, FLOAT, BOOL):
        kinds.seen |= <uint64_t>1 << 3 * (kinds.position % 21) + tag - INT
    kinds.position += 1


cdef inline uint64_t kinds_at(Py_ssize_t position, uint32_t tags) noexcept nogil:
    """`tags` has a bit for each tag that stands at this position."""
    return <uint64_t>(tags >> INT & 7) << 3 * (position % 21)


cdef inline bint kinds_clash(uint64_t seen) noexcept nogil:
    return (seen & seen >> 1 | seen & seen >> 2 | seen >> 1 & seen >> 2) & 0x1249249249249249ULL != 0


cdef inline int64_t key_word(int tag, int64_t word) noexcept nogil:
    """One word for both zeros, and one for all NaNs."""
    if tag != FLOAT:
        return word
    return NAN_WORD if sc_real(word) != sc_real(word) else 0 if sc_real(word) == 0 else word


cdef inline void set_scalar(Cell* cell, int tag, int64_t word) noexcept nogil:
    cell.low = key_word(tag, word)
    cell.high = <uint64_t>(SCALAR + tag) << 56


cdef void set_words(Cell* cells, WordRun run) noexcept nogil:
    cdef Py_ssize_t at
    for at in range(run.count):
        cells[at] = Cell(run.words[at], run.form)


cdef inline void set_short(Cell* cell, const char* data, size_t size, int form) noexcept nogil:
    """Overlapping loads stay within the `size` bytes without a loop."""
    cdef const uint8_t* raw = <const uint8_t*>data
    cdef uint64_t low = 0, high = 0
    if size >= 8:
        low = sc_load64(raw)
        high = sc_load64(raw + size - 8) >> 8 >> 8 * (15 - size)
    elif size >= 4:
        low = sc_load32(raw) | sc_load32(raw + size - 4) << 8 * (size - 4)
    elif size:
        low = raw[0] | raw[size >> 1] << 8 * (size >> 1) | raw[size - 1] << 8 * (size - 1)
    cell.low = low
    cell.high = high | <uint64_t>(form + size) << 56


cdef inline int set_text(Cell* cell, Buffer* arena, const char* text, size_t size) except -1 nogil:
    if size < 16:
        set_short(cell, text, size, 0)
        return 0
    cell.low = arena.size
    cell.high = <uint64_t>LONG_TEXT << 56 | size
    return extend_long(arena, text, size)


cdef inline void set_packed(Cell* cell, Buffer* arena, size_t start) noexcept nogil:
    """Make a cell of the items packed into the arena from `start` on."""
    cdef size_t size = arena.size - start
    if size < 16:
        set_short(cell, arena.data + start, size, PACKED)
        arena.size = start
    else:
        cell.low = start
        cell.high = <uint64_t>LONG_PACKED << 56 | size


cdef inline int pack_head(Buffer* arena, int tag, size_t size) except -1 nogil:
    """Start a tuple of fewer than 255 items, or text or bytes of any size."""
    cdef uint64_t head = tag | size << 8 if size < 255 else tag | 255 << 8 | <uint64_t>size << 16
    return extend(arena, &head, 2 if size < 255 else 6)


cdef inline int pack_item(
    Buffer* arena, Kinds* kinds, int tag, int64_t word, const char* text
) except -1 nogil:
    cdef uint8_t head = tag
    note_kind(kinds, tag)
    if tag == TEXT or tag == BYTES:
        pack_head(arena, tag, word)
        return extend(arena, text, word)
    word = key_word(tag, word)
    extend(arena, &head, 1)
    return extend(arena, &word, 8)


cdef inline int unbox_key(object key, int64_t* word, const char** text) except -9:
    """The tag of a key that is no tuple; OBJECT unless a cell gives back the same value and type."""
    cdef Py_ssize_t size = 0
    cdef int tag = TEXT
    if type(key) is str:
        text[0] = sc_utf8(key, &size)
    elif type(key) is bytes:
        text[0], size, tag = PyBytes_AS_STRING(key), PyBytes_GET_SIZE(key), BYTES
    elif key is True or key is False:
        word[0] = key is True
        return BOOL
    elif type(key) is DATE_TYPE:
        word[0] = timedelta_days(key - EPOCH_DATE)
        return DATE
    else:
        return unbox_number(key, word)
    word[0] = size
    return tag if text[0] != NULL and size < MAX_KEY_BYTES else OBJECT


cdef bint pack_object(Buffer* arena, Kinds* kinds, object key, int depth, size_t start) except -1:
    cdef int64_t word = 0
    cdef const char* text = NULL
    cdef int tag
    if arena.size - start >= MAX_KEY_BYTES:
        return False
    if type(key) is not tuple:
        tag = unbox_key(key, &word, &text)
        if tag == OBJECT:
            return False
        pack_item(arena, kinds, tag, word, text)
        return True
    if depth >= MAX_KEY_DEPTH or len(<tuple>key) >= 255:
        return False
    pack_head(arena, TUPLE, len(<tuple>key))
    for item in <tuple>key:
        if not pack_object(arena, kinds, item, depth + 1, start):
            return False
    return True


cdef inline int read_item(const char** cursor, int64_t* word) noexcept nogil:
    """The tag of the next packed item. For text and bytes, `word` bytes follow the cursor."""
    cdef const uint8_t* raw = <const uint8_t*>cursor[0]
    if is_word(raw[0]):
        word[0], cursor[0] = <int64_t>sc_load64(raw + 1), cursor[0] + 9
    elif raw[1] < 255:
        word[0], cursor[0] = raw[1], cursor[0] + 2
    else:
        word[0], cursor[0] = <int64_t>sc_load32(raw + 2), cursor[0] + 6
    return raw[0]


cdef object unpack_object(const char** cursor):
    cdef int64_t word
    cdef int tag = read_item(cursor, &word)
    if tag == TUPLE:
        return tuple([unpack_object(cursor) for _ in range(word)])
    if is_word(tag):
        return box(tag, word)
    cursor[0] += word
    if tag == TEXT:
        return PyUnicode_DecodeUTF8(cursor[0] - word, word, NULL)
    return to_bytes(cursor[0] - word, word)


cdef bint is_well_packed(const char** cursor, const char* end, Kinds* kinds, int depth) noexcept nogil:
    cdef const uint8_t* raw = <const uint8_t*>cursor[0]
    cdef int64_t word, left = end - cursor[0]
    if left < 2 or not (is_word(raw[0]) or raw[0] in (TEXT, BYTES, TUPLE)):
        return False
    if left < (9 if is_word(raw[0]) else 2 + 4 * (raw[1] == 255)):
        return False
    cdef int tag = read_item(cursor, &word)
    if tag == TUPLE:
        if depth >= MAX_KEY_DEPTH or word >= 255:
            return False
        while word and is_well_packed(cursor, end, kinds, depth + 1):
            word -= 1
        return word == 0
    note_kind(kinds, tag)
    if tag in (TEXT, BYTES):
        if word > end - cursor[0]:
            return False
        cursor[0] += word
    return True
