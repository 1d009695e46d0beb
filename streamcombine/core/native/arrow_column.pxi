# Reading single cells of an Arrow array that core/arrow_column.py has opened.

cdef enum:  # mirrors arrow_types.Form
    NULLS, BITS, SIGNED, UNSIGNED, REALS, OFFSETS, VIEWS

cdef struct Array:
    int form
    int width  # bytes of one number or offset
    int tag
    int64_t multiply, divide  # from the stored unit to days or microseconds
    int64_t offset, length
    const uint8_t* validity  # NULL if there are no nulls
    const char* data  # numbers, offsets or views
    const char** text  # the buffers that hold characters
    Array* dictionary


cdef inline int64_t signed_at(const Array* array, int64_t at) noexcept nogil:
    cdef const char* item = array.data + at * array.width
    if array.width == 8:
        return <int64_t>sc_load64(item)
    if array.width == 4:
        return <int32_t>sc_load32(item)
    return <int16_t>sc_load16(item) if array.width == 2 else <int8_t>item[0]


cdef int array_cell(const Array* array, int64_t row, int64_t* word, const char** text) noexcept nogil:
    """The tag of a cell, or UNFIT. For TEXT, `word` is its size."""
    cdef int64_t at = array.offset + row
    cdef const char* view
    cdef float single
    word[0] = 0
    if array.form == NULLS or (array.validity and not array.validity[at >> 3] >> (at & 7) & 1):
        return NONE
    if array.form == OFFSETS:
        text[0] = array.text[0] + signed_at(array, at)
        word[0] = signed_at(array, at + 1) - signed_at(array, at)
    elif array.form == VIEWS:
        view = array.data + 16 * at
        word[0] = sc_load32(view)
        text[0] = view + 4 if word[0] <= 12 else array.text[sc_load32(view + 8)] + sc_load32(view + 12)
    elif array.form == BITS:
        word[0] = array.data[at >> 3] >> (at & 7) & 1
    elif array.form == REALS and array.width == 4:
        memcpy(&single, array.data + 4 * at, 4)
        word[0] = sc_word(single)
    else:
        word[0] = signed_at(array, at)
        if array.form == UNSIGNED and word[0] < 0:
            if array.width == 8:
                return UNFIT
            word[0] += <int64_t>1 << 8 * array.width
        if array.dictionary:
            if not 0 <= word[0] < array.dictionary.length:
                return UNFIT
            return array_cell(array.dictionary, word[0], word, text)
        if array.tag >= DATE:
            return rescale(array, word)
    return array.tag


cdef inline int rescale(const Array* array, int64_t* word) noexcept nogil:
    cdef int64_t unit = DAY if array.tag == DATE else array.multiply
    if array.divide > 1:
        word[0] = floor_div(word[0], array.divide)
    if not <double>EARLIEST <= <double>word[0] * unit <= <double>LATEST:
        return UNFIT
    word[0] *= array.multiply
    return array.tag


cdef inline bint is_plain(const Array* array, int tag) noexcept nogil:
    """Whether the cells are already words of this tag, without nulls."""
    return (
        array.tag == tag and array.width == 8 and array.form != UNSIGNED
        and not array.validity and not array.dictionary
    )


@cython.final
cdef class ArrowColumn:
    """Also the lazy `objects` of text values: indexing it makes the str."""

    cdef Array array
    cdef Ints addresses
    cdef ArrowColumn dictionary
    cdef object column  # keeps the memory alive

    def __cinit__(self, column):
        self.column = column
        self.addresses = Ints.of([*column.buffers, 0, 0, 0])
        self.array.form, self.array.width, self.array.tag = column.form, column.width, column.tag
        self.array.multiply, self.array.divide = column.multiply, column.divide
        self.array.offset, self.array.length = column.offset, column.length
        self.array.validity = <const uint8_t*><uintptr_t>self.addresses.items()[0]
        self.array.data = <const char*><uintptr_t>self.addresses.items()[1]
        self.array.text = <const char**>(self.addresses.items() + 2)
        if column.dictionary is not None:
            self.dictionary = ArrowColumn(column.dictionary)
            self.array.dictionary = &self.dictionary.array

    def __getitem__(self, Py_ssize_t row):
        cdef int64_t size
        cdef const char* text = NULL
        check_range(row, row + 1, self.array.length)
        if array_cell(&self.array, row, &size, &text) != TEXT:
            raise TypeError("not a text cell")
        return PyUnicode_DecodeUTF8(text, size, NULL)
