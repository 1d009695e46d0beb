# The stable hash of unboxed keys. core/hashing.py is its specification, and hashes all other keys.

cdef inline uint64_t mix(uint64_t word) noexcept nogil:
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9ULL
    word = (word ^ word >> 27) * 0x94D049BB133111EBULL
    return word ^ word >> 31


cdef inline uint64_t hash_word(uint64_t tag, uint64_t word) noexcept nogil:
    return mix(word + 0x9E3779B97F4A7C15ULL * (tag + 1))


cdef inline uint64_t hash_item(int tag, int64_t word, const char* text) noexcept nogil:
    cdef uint64_t state
    cdef Cell rest
    cdef double real = sc_real(word)
    if tag == TEXT or tag == BYTES:
        state = hash_word(tag, word)
        while word >= 8:
            state = mix(state ^ sc_load64(text))
            text += 8
            word -= 8
        set_short(&rest, text, word, 0)
        return mix(state ^ rest.low) if word else state
    if tag == FLOAT and -9223372036854775808.0 <= real < 9223372036854775808.0 and real == <int64_t>real:
        return hash_word(INT, <int64_t>real)
    return hash_word(INT if tag == BOOL else tag, key_word(tag, word))


cdef uint64_t hash_packed(const char** cursor) noexcept nogil:
    cdef int64_t word
    cdef int tag = read_item(cursor, &word)
    cdef const char* text = cursor[0]
    cdef uint64_t state
    if tag != TUPLE:
        if tag in (TEXT, BYTES):
            cursor[0] += word
        return hash_item(tag, word, text)
    state = hash_word(TUPLE, word)
    while word:
        state = mix(state ^ hash_packed(cursor))
        word -= 1
    return state


cdef inline uint64_t hash_cell(const Cell* cell, const char* arena) noexcept nogil:
    cdef size_t size
    if holds_scalar(cell):
        return hash_item(form_of(cell) - SCALAR, cell.low, NULL)
    cdef const char* data = cell_bytes(cell, arena, &size)
    return hash_item(TEXT, size, data) if holds_text(cell) else hash_packed(&data)


cdef uint64_t hash_object(object key, object unknown) except? 0:
    cdef int64_t word = 0
    cdef const char* text = NULL
    cdef int tag = unbox_key(key, &word, &text)
    return hashing.stable_hash(key, unknown) if tag == OBJECT else hash_item(tag, word, text)


cdef inline int64_t place(uint64_t hashed, uint64_t count, uint64_t salt) noexcept nogil:
    return (hash_word(salt, hashed) >> 32) * count >> 32
