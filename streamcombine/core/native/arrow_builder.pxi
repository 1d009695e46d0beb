# Arrow arrays from keys and values, with no object for any.

cdef dict ARROW_FORMATS = {
    NONE: "n", INT: "l", FLOAT: "g", BOOL: "b", DATE: "tdD", NAIVE: "tsu:", UTC: "tsu:UTC", TEXT: "u"
}


@cython.final
cdef class Memory:
    """An Arrow buffer. Exporting it moves it out, and leaves this empty."""

    cdef Buffer buffer

    def __dealloc__(self):
        sc_free(self.buffer.data)

    def __bytes__(self):
        return to_bytes(self.buffer.data, self.buffer.size)


cdef Memory moved(Buffer* buffer):
    cdef Memory memory = Memory.__new__(Memory)
    reserve(buffer, 1)  # consumers may refuse a null pointer
    memory.buffer, buffer[0] = buffer[0], Buffer(NULL, 0, 0)
    return memory


cdef struct Built:  # an array of `length` items
    int tag  # NONE until an item is not None
    Py_ssize_t length, nulls
    Buffer validity, data, characters  # `data` has the words, days, bits or offsets


cdef inline int add_lane(Built* array, Py_ssize_t at, Lane item) except -1 nogil:
    """Items are added in order. False if no one flat type holds this with the earlier ones."""
    if sc_unlikely(item.tag != array.tag or item.tag == NONE):
        if item.tag == NONE:
            return add_null(array, at)
        if not begin_items(array, at, item):
            return False
    if item.tag == TEXT:
        if sc_unlikely(array.characters.size + item.word >> 31):
            return False
        reserve(&array.characters, array.characters.size + item.word)
        copy_text(array.characters.data + array.characters.size, item.text, item.word)
        array.characters.size += item.word
        (<int32_t*>array.data.data)[at + 1] = array.characters.size
    elif item.tag == DATE:
        (<int32_t*>array.data.data)[at] = item.word
    elif item.tag == BOOL:
        array.data.data[at >> 3] |= (item.word != 0) << (at & 7)
    else:
        (<int64_t*>array.data.data)[at] = item.word
    return True


cdef inline void copy_text(char* target, const char* text, size_t size) noexcept nogil:
    if size >= 16:
        copy_long(target, text, size)
    elif size >= 8:
        memcpy(target, text, 8)
        memcpy(target + size - 8, text + size - 8, 8)
    elif size >= 4:
        memcpy(target, text, 4)
        memcpy(target + size - 4, text + size - 4, 4)
    elif size:
        target[0], target[size >> 1], target[size - 1] = text[0], text[size >> 1], text[size - 1]


cdef int begin_items(Built* array, Py_ssize_t at, Lane first) except -1 nogil:
    if array.tag != NONE or not (is_word(first.tag) or first.tag == TEXT):
        return False
    cdef size_t width = 4 if first.tag == TEXT or first.tag == DATE else 8
    array.tag, array.data.size = first.tag, width * (array.length + 1)
    if first.tag == BOOL:
        array.data.size = array.length // 8 + 1
    reserve(&array.data, array.data.size)
    memset(array.data.data, 0, array.data.size if first.tag == BOOL else width * (at + 1))
    if first.tag == TEXT:
        reserve(&array.characters, min(first.word + 4, 64) * array.length)  # a guess, which spares copying
    return True


cdef int add_null(Built* array, Py_ssize_t at) except -1 nogil:
    if array.nulls == 0:
        array.validity.size = array.length // 8 + 1
        reserve(&array.validity, array.validity.size)
        memset(array.validity.data, 0xFF, array.validity.size)
    array.nulls += 1
    array.validity.data[at >> 3] &= ~(1 << (at & 7))
    if array.tag == TEXT:
        (<int32_t*>array.data.data)[at + 1] = array.characters.size
    elif array.tag == DATE:
        (<int32_t*>array.data.data)[at] = 0
    elif array.tag != NONE and array.tag != BOOL:
        (<int64_t*>array.data.data)[at] = 0
    return True


@cython.final
cdef class Builder:
    """Some arrays of one length."""

    cdef Built* arrays
    cdef Py_ssize_t count

    def __cinit__(self, Py_ssize_t count, Py_ssize_t length):
        cdef Py_ssize_t number
        self.arrays = <Built*>zeroed(sizeof(Built) * count + 1)
        self.count = count
        for number in range(count):
            self.arrays[number].length = length

    def __dealloc__(self):
        cdef Py_ssize_t number
        for number in range(self.count):
            sc_free(self.arrays[number].validity.data)
            sc_free(self.arrays[number].data.data)
            sc_free(self.arrays[number].characters.data)
        sc_free(self.arrays)

    cdef tuple take(self, Py_ssize_t number):
        """The format, null count and buffers."""
        cdef Built* array = self.arrays + number
        buffers = [moved(&array.validity) if array.nulls else None, moved(&array.data)]
        if array.tag == TEXT:
            buffers.append(moved(&array.characters))
        return ARROW_FORMATS[array.tag], array.nulls, [] if array.tag == NONE else buffers


cdef object arrow_of_values(Values values):
    cdef Builder builder = Builder(1, values.length)
    cdef const uint8_t* tags = values.tags()
    cdef const int64_t* words = values.words()
    cdef const char* texts = values.texts.buffer.data
    cdef Py_ssize_t at = 0, length = values.length
    with nogil:
        while at < length and add_lane(builder.arrays, at, value_lane(tags[at], words[at], texts)):
            at += 1
    return builder.take(0) if at == length else None


cdef inline Lane cell_lane(const Cell* cell, const char* arena) noexcept nogil:
    """For a packed key, the tag is TUPLE."""
    cdef size_t size
    if holds_scalar(cell):
        return Lane(form_of(cell) - SCALAR, cell.low, NULL)
    cdef const char* data = cell_bytes(cell, arena, &size)
    return Lane(TEXT if holds_text(cell) else TUPLE, size, data)


cdef object arrow_of_keys(KeyRun keys):
    cdef Builder builder = Builder(1, keys.count)
    cdef Py_ssize_t at = 0
    with nogil:
        while at < keys.count and add_lane(builder.arrays, at, cell_lane(keys.cells + at, keys.arena)):
            at += 1
    return builder.take(0) if at == keys.count else None


cdef inline int add_parts(Built* arrays, Py_ssize_t width, Py_ssize_t at, Lane key) except -1 nogil:
    cdef const char* cursor = key.text
    cdef Py_ssize_t part
    cdef Lane item
    if key.tag != TUPLE or read_item(&cursor, &item.word) != TUPLE or item.word != width:
        return False
    for part in range(width):
        item.tag = read_item(&cursor, &item.word)
        item.text = cursor
        if not add_lane(arrays + part, at, item):
            return False
        cursor += item.word if item.tag == TEXT else 0
    return True


cdef object arrow_of_key_parts(KeyRun keys, Py_ssize_t width):
    cdef Builder builder = Builder(width, keys.count)
    cdef Py_ssize_t at = 0
    with nogil:
        while at < keys.count:
            if not add_parts(builder.arrays, width, at, cell_lane(keys.cells + at, keys.arena)):
                break
            at += 1
    return [builder.take(part) for part in range(width)] if at == keys.count else None
