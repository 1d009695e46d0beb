# States that keep values. A row holds numbers and text as items in C memory. From the first value that
# only Python can hold or compare, the row is boxed, and is a state of ObjectStates.

cdef enum:
    MOST_ITEMS = 2147483647  # in one row

cdef struct Items:
    int64_t* words  # `capacity` words, then as many tags; the word of a TEXT points to its size and bytes
    uint32_t count, capacity
    bint is_boxed


cdef inline uint8_t* item_tags(const Items* items) noexcept nogil:
    return <uint8_t*>(items.words + items.capacity)


cdef inline Lane item_lane(const Items* items, size_t at) noexcept nogil:
    cdef const char* text = <const char*><uintptr_t>items.words[at]
    if item_tags(items)[at] == TEXT:
        return Lane(TEXT, sc_load64(text), text + 8)
    return Lane(item_tags(items)[at], items.words[at], NULL)


cdef inline int64_t owned_word(Lane value) except? -1 nogil:
    """The word of an item. A text is copied."""
    if value.tag != TEXT:
        return value.word
    cdef char* text = <char*>malloc(8 + value.word)
    if text == NULL:
        out_of_memory()
    memcpy(text, &value.word, 8)
    if value.word:
        memcpy(text + 8, value.text, value.word)
    return <int64_t><uintptr_t>text


cdef void free_texts(Items* items, size_t start, size_t stop) noexcept nogil:
    cdef size_t at
    if start < stop and memchr(item_tags(items) + start, TEXT, stop - start):
        for at in range(start, stop):
            if item_tags(items)[at] == TEXT:
                free(<void*><uintptr_t>items.words[at])


cdef inline bint is_item(int tag) noexcept nogil:
    return is_word(tag) or tag == TEXT


cdef class ItemStates(ObjectStates):
    cdef Buffer buffer  # the Items of each row
    cdef Py_ssize_t item_rows  # how many of those there are

    def __dealloc__(self):
        self.drop_rows()
        PyMem_RawFree(self.buffer.data)

    @cython.final
    cdef inline Items* items(self, int64_t row) noexcept nogil:
        return <Items*>self.buffer.data + row

    # What each kernel supplies.
    cdef object state_of(self, const Items* items):
        raise NotImplementedError

    cdef bint merge_items(self, Items* items, const Items* incoming) except -1 nogil:
        """False leaves `items` as it was, for the kernel's Python function."""
        return False

    @cython.final
    cdef void clear(self, Items* items) noexcept nogil:
        free_texts(items, 0, items.count)
        free(items.words)
        items[0] = Items(NULL, 0, 0, False)

    @cython.final
    cdef void drop_rows(self) noexcept nogil:
        while self.item_rows:
            self.item_rows -= 1
            self.clear(self.items(self.item_rows))

    cdef int grow(self, Py_ssize_t length) except -1 nogil:
        reserve(&self.buffer, sizeof(Items) * length)
        memset(self.items(self.item_rows), 0, sizeof(Items) * (length - self.item_rows))
        self.length = self.item_rows = length
        return 0

    def nbytes(self):
        cdef size_t size = sizeof(Items) * self.length + 8 * len(self.states)
        cdef const Items* items
        cdef Lane sample
        cdef Py_ssize_t row
        for row in range(self.length):
            items = self.items(row)
            if items.count:
                sample = item_lane(items, items.count - 1)
                size += (
                    16 + 9 * <size_t>items.capacity + (24 + sample.word) * items.count * (sample.tag == TEXT)
                )
        return size + sampled_size(self.states)

    cdef object state(self, int64_t row):
        return self.states[row] if self.items(row).is_boxed else self.state_of(self.items(row))

    @cython.final
    cdef int set_boxed(self, int64_t row, object state) except -1:
        self.pad()
        self.states[row] = state
        self.clear(self.items(row))
        self.items(row).is_boxed = True
        return 0

    cdef int fold(self, const BlockPart* part, object key_at) except -1:
        return States.fold(self, part, key_at)

    cdef int fold_boxed(self, const BlockPart* part, Py_ssize_t at, object key_at) except -1:
        if not self.items(part.rows[at]).is_boxed:
            self.set_boxed(part.rows[at], self.state(part.rows[at]))
        return self.fold_object(part, at, key_at)

    cdef int absorb(self, Ints rows, States other, Ints picks, object key_at) except -1:
        cdef ItemStates source = <ItemStates?>other
        cdef Py_ssize_t at
        cdef int64_t row, pick
        cdef Items* items
        for at in range(rows.length):
            row, pick = rows.items()[at], picks.items()[at]
            items = self.items(row)
            if items == source.items(pick):
                raise ValueError("a row cannot be merged into itself")
            is_boxed = items.is_boxed or source.items(pick).is_boxed
            if is_boxed or not self.merge_items(items, source.items(pick)):
                state = self.state(row) if items.is_boxed or items.count else EMPTY
                self.set_boxed(row, self.merged(state, source.state(pick), row, key_at))
        return 0

    def load(self, stored):
        cdef Py_ssize_t row
        states = list(stored[1])
        self.drop_rows()
        self.length, self.states = 0, states
        self.resize(len(states))
        for row in range(self.length):
            self.items(row).is_boxed = True
