# A column of values, unboxed where they fit in a word.
#
# The word of an OBJECT is an index into `objects`; or, if negative, the complement of the place of a text
# in `texts`. That text gets no object until one is asked for.

@cython.final
cdef class Texts:
    """UTF-8 texts, each after eight bytes that hold its size."""

    cdef Buffer buffer

    def __dealloc__(self):
        sc_free(self.buffer.data)


cdef inline Lane value_lane(int tag, int64_t word, const char* texts) noexcept nogil:
    """An item of Values. The lane of a Python object does not point to it."""
    if tag == OBJECT and word < 0:
        return Lane(TEXT, sc_load64(texts + ~word), texts + ~word + 8)
    return Lane(tag, word, NULL)


@cython.final
cdef class Values:
    cdef Buffer tag_buffer, word_buffer
    cdef Py_ssize_t length
    cdef list objects
    cdef Texts texts

    def __dealloc__(self):
        sc_free(self.tag_buffer.data)
        sc_free(self.word_buffer.data)

    cdef inline uint8_t* tags(self) noexcept nogil:
        return <uint8_t*>self.tag_buffer.data

    cdef inline int64_t* words(self) noexcept nogil:
        return <int64_t*>self.word_buffer.data

    cdef int make_room(self, Py_ssize_t length) except -1 nogil:
        reserve(&self.tag_buffer, length)
        return reserve(&self.word_buffer, 8 * length)

    cdef inline int put_object(self, Py_ssize_t at, object value) except -1:
        self.tags()[at] = OBJECT
        self.words()[at] = len(self.objects)
        self.objects.append(value)
        return 0

    cdef inline int put(self, Py_ssize_t at, object value) except -1:
        self.tags()[at] = unbox_number(value, &self.words()[at])
        return self.put_object(at, value) if self.tags()[at] == OBJECT else 0

    cdef inline int put_lane(self, Py_ssize_t at, Lane value) except -1 nogil:
        """For a word or a text."""
        self.tags()[at], self.words()[at] = value.tag, value.word
        if value.tag == TEXT:
            self.tags()[at], self.words()[at] = OBJECT, ~<int64_t>self.texts.buffer.size
            extend(&self.texts.buffer, &value.word, 8)
            extend(&self.texts.buffer, value.text, value.word)
        return 0

    cdef inline void move(self, Py_ssize_t source, Py_ssize_t target) noexcept nogil:
        self.tags()[target], self.words()[target] = self.tags()[source], self.words()[source]

    cdef inline object get(self, Py_ssize_t at):
        if self.tags()[at] == OBJECT and self.words()[at] >= 0:
            return self.objects[self.words()[at]]
        return object_of(value_lane(self.tags()[at], self.words()[at], self.texts.buffer.data))

    @staticmethod
    def of(items):
        cdef list listed = list(items)
        cdef Values made = new_values(len(listed))
        cdef Py_ssize_t at
        for at in range(made.length):
            made.put(at, listed[at])
        return made

    @staticmethod
    def load(stored):
        buffers, objects = stored
        if not buffers:
            return Values.of(objects)
        tags, words = buffers
        cdef Values made = new_values(0)
        cdef Py_ssize_t at
        made.objects = list(objects)
        made.length = fill(&made.tag_buffer, tags, 1)
        if fill(&made.word_buffer, words, 8) != made.length:
            raise ValueError("stored values differ in length from their tags")
        for at in range(made.length):
            if made.tags()[at] != OBJECT and not is_word(made.tags()[at]):
                raise ValueError(f"unknown tag {made.tags()[at]}")
            if made.tags()[at] == OBJECT and not 0 <= made.words()[at] < len(made.objects):
                raise ValueError("a stored value refers to an object that is not there")
        return made

    def store(self):
        cdef Values compact = new_values(self.length)
        cdef Py_ssize_t at
        for at in range(self.length):
            if self.tags()[at] == OBJECT:
                compact.put_object(at, self.get(at))
            else:
                compact.tags()[at], compact.words()[at] = self.tags()[at], self.words()[at]
        return list(compact.numbers()), compact.objects

    def present(self, Py_ssize_t start, Py_ssize_t stop):
        check_range(start, stop, self.length)
        cdef Ints places = new_ints(stop - start)
        cdef Py_ssize_t at
        places.length = 0
        for at in range(stop - start):
            places.items()[places.length] = at
            places.length += self.tags()[start + at] != NONE
        return places

    def numbers(self):
        return to_bytes(self.tags(), self.length), to_bytes(self.words(), 8 * self.length)

    def __len__(self):
        return self.length

    def tolist(self):
        return [self.get(at) for at in range(self.length)]

    def nbytes(self):
        cdef Py_ssize_t at, held = len(self.objects), size = 9 * self.length
        for at in range(self.length if self.texts.buffer.size else 0):
            if self.tags()[at] == OBJECT and self.words()[at] < 0:
                size += 8 + value_lane(OBJECT, self.words()[at], self.texts.buffer.data).word
        return size + sampled_size(self.objects) * min(self.length, held) // held if held else size

    def take(self, Ints picks not None):
        picks.check_rows(self.length)
        cdef Values taken = new_values(picks.length)
        cdef const uint8_t* tags = self.tags()
        cdef uint8_t* taken_tags = taken.tags()
        cdef const int64_t* rows = picks.items()
        cdef Py_ssize_t at
        taken.objects, taken.texts = self.objects, self.texts
        gather(taken.words(), self.words(), picks)
        for at in range(picks.length):
            taken_tags[at] = tags[rows[at]]
        return taken

    def arrow(self):
        return arrow_of_values(self)

    @staticmethod
    def joined(parts):
        cdef list listed = list(parts)
        cdef Values made = new_values(sum(map(len, listed))), part
        cdef Py_ssize_t at, done = 0
        cdef Lane value
        for part in listed:
            for at in range(part.length):
                value = value_lane(part.tags()[at], part.words()[at], part.texts.buffer.data)
                if value.tag == OBJECT:
                    made.put_object(done + at, part.get(at))
                else:
                    made.put_lane(done + at, value)
            done += part.length
        return made


cdef Values new_values(Py_ssize_t length):
    cdef Values made = Values.__new__(Values)
    made.make_room(length)
    made.length = length
    made.objects, made.texts = [], Texts.__new__(Texts)
    return made
